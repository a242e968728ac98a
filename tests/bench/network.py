#!/usr/bin/python3
"""The gateway beside HAProxy and nginx, one worker each, in a namespace with no route out."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.dont_write_bytecode = True
sys.path[:0] = [str(ROOT / "tests/e2e/network"), str(ROOT / "tests/e2e")]

from world import World  # noqa: E402

ROUNDS = 5
GIB = 1 << 30
HOST = "app.example.test"
SECRET = ("--secret", f"TOKEN@{HOST}")

NGINX = """
daemon off; master_process off; user root; pid {folder}/{name}.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off; sendfile on; keepalive_requests 100000000;
    ssl_certificate {folder}/good.pem; ssl_certificate_key {folder}/good.pem;
    ssl_protocols TLSv1.3;
    {rest}
}}
"""
ORIGIN = """
    server {{
        listen 192.0.2.11:80; listen 192.0.2.11:443 ssl; root {folder};
        location = /small {{
            if ($http_authorization != "Bearer the-real-token") {{ return 401; }}
            return 200 "ok";
        }}
    }}
"""
PEER = """
    upstream origin {{ server 192.0.2.11:443; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:8443 ssl;
        location / {{
            proxy_pass https://origin; proxy_http_version 1.1; proxy_ssl_protocols TLSv1.3;
            proxy_ssl_verify on; proxy_ssl_trusted_certificate {folder}/ca.pem;
            proxy_ssl_name app.example.test;
            proxy_set_header Connection ""; proxy_set_header Authorization "Bearer the-real-token";
        }}
    }}
"""
HAPROXY = """
global
    nbthread 1
    maxconn 100
listen tunnel
    mode tcp
    option splice-request
    option splice-response
    timeout connect 10s
    timeout client 60s
    timeout server 60s
    bind 127.0.0.1:8080
    server origin 192.0.2.11:80
"""

# A request in HTTP/0.9 names no host, so the gateway tunnels the stream without parsing it.
BULK = """
import socket, sys, time
buffer, total = bytearray(1 << 20), 0
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as stream:
    start = time.perf_counter()
    stream.sendall(b"GET /large\\r\\n")
    while size := stream.recv_into(buffer):
        total += size
assert total == 1 << 30
print(total / (time.perf_counter() - start) / 1e9)
"""


class Bench:
    def __init__(self, world: World) -> None:
        self.world = world
        self.env = {"SSL_CERT_FILE": str(world.folder / "ca.pem"), "TOKEN": "the-real-token"}
        folder = world.folder
        with (folder / "large").open("wb") as large:
            large.truncate(GIB)
        (folder / "hosts").write_text(f"192.0.2.11 {HOST}\n")
        world.call("mount", "--bind", folder / "hosts", "/etc/hosts")
        for name, port, rest in (("origin", 443, ORIGIN), ("peer", 8443, PEER)):
            text = NGINX.format(folder=folder, name=name, rest=rest.format(folder=folder))
            (folder / f"{name}.conf").write_text(text)
            world.serve(port, "nginx", "-e", "stderr", "-c", folder / f"{name}.conf")
        (folder / "haproxy.conf").write_text(HAPROXY)
        world.serve(8080, "haproxy", "-q", "-db", "-f", folder / "haproxy.conf")

    def run(self, flags: tuple[str, ...], *command: str) -> str:
        inside = (ROOT / "build/bailey", "run", *flags, "--") if flags else ()
        return str(self.world.call(*inside, *command, env=self.env))

    def bulk(self, host: str, port: int, *flags: str) -> float:
        return float(self.run(flags, "python3", "-c", BULK, host, str(port)))

    def requests(self, url: str, *flags: str) -> float:
        load = f'wrk -t1 -c16 -d2s -H "Authorization: Bearer $TOKEN" {url}/small'
        report = self.run(flags, "sh", "-c", load)
        assert "Non-2xx" not in report and "Socket errors" not in report, report
        return float(re.findall(r"Requests/sec: +(\S+)", report)[0])

    def resident(self, *flags: str) -> float:
        """The gateway's peak, in MiB, once 1 GiB has passed over HTTPS."""
        script = f"curl -sSf -o /dev/null -w '%{{size_download}}\\n' https://{HOST}/large; read x"
        command = (ROOT / "build/bailey", "run", *flags, "--", "sh", "-c", script)
        pipe = subprocess.PIPE
        run = self.world.start(*command, env=self.env, stdin=pipe, stdout=pipe)
        assert int(run.stdout.readline()) == GIB
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        statuses = [Path(f"/proc/{child}/status").read_text() for child in children]
        (status,) = (text for text in statuses if "bailey-gateway" in text)
        run.communicate(b"\n")
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def compare(
    work: str, unit: str, peer: str, ours: Callable[[], float], theirs: Callable[[], float]
) -> None:
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    mine, other = (statistics.median(figures) for figures in zip(*rounds))
    shown = "{:,.0f}" if mine > 100 else "{:.2f}"
    figures = f"bailey {shown.format(mine)} {unit}, {peer} {shown.format(other)} {unit}"
    print(f"{work}: {figures}, ratio {mine / other:.2f}", flush=True)


def measure(bench: Bench) -> None:
    compare(
        "One stream through a tunnel",
        "GB/s",
        "HAProxy",
        lambda: bench.bulk(HOST, 80, "--allow", HOST),
        lambda: bench.bulk("127.0.0.1", 8080),
    )
    compare(
        "HTTPS with a secret, 16 connections",
        "requests/s",
        "nginx",
        lambda: bench.requests(f"https://{HOST}", *SECRET),
        lambda: bench.requests("https://127.0.0.1:8443"),
    )
    tunnelled, opened = bench.resident("--allow", HOST), bench.resident(*SECRET)
    print(f"Gateway's peak resident over 1 GiB: {tunnelled:.1f} MiB tunnelled, {opened:.1f} opened")


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("the network benchmark needs root, to make its namespace")
    with tempfile.TemporaryDirectory(prefix="bailey-bench-") as folder:
        world = World(Path(folder))
        try:
            measure(Bench(world))
        finally:
            world.close()


if __name__ == "__main__":
    main()
