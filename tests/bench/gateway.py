"""The gateway beside HAProxy and nginx, one worker each."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from figures import Target, report, rounds, take_turns
from stage import GIB, HOST, SECRET, Stage, Words

AT_LEAST_EQUAL, A_FIFTH_MORE = Target(1.0, is_rate=True), Target(1.2, is_rate=True)

PEER = """
    upstream origin {{ server 192.0.2.11:443; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:8443 ssl; ssl_session_tickets off;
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


def gateway_of(run: int) -> int:
    children = Path(f"/proc/{run}/task/{run}/children").read_text().split()
    (gateway,) = (pid for pid in children if "gateway" in Path(f"/proc/{pid}/comm").read_text())
    return int(gateway)


def cpu_seconds(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


class Load(NamedTuple):
    a_second: float
    a_cpu_second: float  # of the proxy's


def load(stage: Stage, options: str, nginx: int | None = None) -> Load:
    """Through a gateway, or else through the nginx with that process id."""
    # The host's settings could give the client a slow curve, which would be all that is measured.
    wrk = (f'OPENSSL_CONF=/dev/null wrk -t1 -c16 {options} -H "Authorization: Bearer $TOKEN" '
           f'https://{"127.0.0.1:8443" if nginx else HOST}/small')
    # nginx keeps its upstream connections between rounds, and a new gateway has none.
    script = f"{wrk} -d1s >/dev/null; echo; read x; {wrk} -d2s | xargs; read x"
    run = stage.world.start(*(() if nginx else stage.run(*SECRET)), "sh", "-c", script, text=True,
                            env=stage.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    run.stdout.readline()
    proxy = [nginx] if nginx else [run.pid, gateway_of(run.pid)]
    before = cpu_seconds(proxy)
    print(file=run.stdin, flush=True)
    output = run.stdout.readline()
    used = cpu_seconds(proxy) - before
    run.communicate("\n")
    assert "Non-2xx" not in output and "Socket errors" not in output, output
    ((count, rate),) = re.findall(r"(\d+) requests in .*Requests/sec: (\S+)", output)
    return Load(float(rate), int(count) / used)


def requests(stage: Stage) -> None:
    nginx = stage.serve_nginx("peer", 8443, PEER)
    ours, peer = take_turns(rounds(5), lambda: load(stage, "").a_second,
                            lambda: load(stage, "", nginx).a_second)
    report("Requests with a secret", "/s", ours, "nginx", peer, A_FIFTH_MORE)
    # A handshake costs its client more than its server, so one client cannot keep either busy.
    anew = "-H 'Connection: close'"
    ours, peer = take_turns(rounds(5), lambda: load(stage, anew).a_cpu_second,
                            lambda: load(stage, anew, nginx).a_cpu_second)
    report("New connections with a secret", "/CPU s", ours, "nginx", peer, A_FIFTH_MORE)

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
        status = Path(f"/proc/{gateway_of(run.pid)}/status").read_text()
        run.communicate(b"\n")
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024

    make_large_file(stage)
    for how, flags in (("tunnelled", ("--allow", HOST)), ("opened", SECRET)):
        report(f"Gateway's peak resident over 1 GiB, {how}", "MiB", [peak(*flags)], "16 MiB", [16],
               Target(1))
