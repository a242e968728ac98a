"""The gateway beside HAProxy and nginx, one worker each."""

import re
import subprocess
from pathlib import Path

from figures import Target, report, rounds, take_turns
from stage import GIB, HOST, SECRET, Stage, Words

AT_LEAST_EQUAL = Target(1.0, is_rate=True)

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

# Python's own sockets, like many clients, leave Nagle's algorithm on.
CONNECT = """
import os, socket, ssl, statistics, sys, time
context, times = ssl.create_default_context(), []
request = f"GET /small HTTP/1.0\\r\\nAuthorization: Bearer {os.environ['TOKEN']}\\r\\n\\r\\n"
for _ in range(20):
    start = time.perf_counter()
    plain = socket.create_connection((sys.argv[1], 443))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, int(sys.argv[2]))
    with context.wrap_socket(plain, server_hostname=sys.argv[1]) as stream:
        stream.sendall(request.encode())
        assert stream.recv(12) == b"HTTP/1.1 200"
    times.append(time.perf_counter() - start)
print(statistics.median(times) * 1000)
"""


def make_large_file(stage: Stage) -> None:
    with (stage.folder / "large").open("wb") as large:
        large.truncate(GIB)


def tunnel(stage: Stage) -> None:
    def bulk(before: Words, host: str, port: int) -> float:
        return float(stage.call(*before, "python3", "-c", BULK, host, str(port)))

    make_large_file(stage)
    (stage.folder / "haproxy.conf").write_text(HAPROXY)
    stage.world.serve(8080, "haproxy", "-q", "-db", "-f", stage.folder / "haproxy.conf")
    ours, peer = take_turns(rounds(9), lambda: bulk(stage.run("--allow", HOST), HOST, 80),
                            lambda: bulk((), "127.0.0.1", 8080))
    report("One stream of 1 GiB through a tunnel", "GB/s", ours, "HAProxy", peer, AT_LEAST_EQUAL)


def requests(stage: Stage) -> None:
    def load(before: Words, host: str, options: str) -> float:
        wrk = f'wrk -t1 -c16 {options} -H "Authorization: Bearer $TOKEN" https://{host}/small'
        # nginx keeps its upstream connections between rounds, and a new gateway has none.
        output = stage.call(*before, "sh", "-c", f"{wrk} -d1s >/dev/null; {wrk} -d2s")
        assert "Non-2xx" not in output and "Socket errors" not in output, output
        return float(re.findall(r"Requests/sec: +(\S+)", output)[0])

    stage.serve_nginx("peer", 8443, PEER)
    for work, options in (("Requests", ""), ("New connections", "-H 'Connection: close'")):
        ours, peer = take_turns(rounds(5), lambda: load(stage.run(*SECRET), HOST, options),
                                lambda: load((), "127.0.0.1:8443", options))
        report(f"{work} with a secret injected", "/s", ours, "nginx", peer, AT_LEAST_EQUAL)

    def connect(no_delay: str) -> float:
        return float(stage.call(*stage.run(*SECRET), "python3", "-c", CONNECT, HOST, no_delay))

    ours, peer = take_turns(rounds(5), lambda: connect("0"), lambda: connect("1"))
    report("A new connection without TCP_NODELAY", "ms", ours, "With it", peer, Target(1.1))


def resident(stage: Stage) -> None:
    def peak(*flags: str) -> float:
        script = f"curl -sSf -o /dev/null -w '%{{size_download}}\\n' https://{HOST}/large; read x"
        run = stage.world.start(*stage.run(*flags), "sh", "-c", script, env=stage.env,
                                stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert int(run.stdout.readline()) == GIB
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        statuses = [Path(f"/proc/{child}/status").read_text() for child in children]
        (status,) = (text for text in statuses if "bailey-gateway" in text)
        run.communicate(b"\n")
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024

    make_large_file(stage)
    for how, flags in (("tunnelled", ("--allow", HOST)), ("opened", SECRET)):
        report(f"Gateway's peak resident over 1 GiB, {how}", "MiB", [peak(*flags)], "16 MiB", [16],
               Target(1))
