"""Names, addresses and ports through tunnels: what gets out, and what does not."""

import json
import subprocess

import pytest

import services
from box import CONNECT
from harness import differs, wait_until

pytestmark = pytest.mark.host


def test_ordinary_clients_reach_a_listed_host(box, ssh_folder):
    done = box.sh(
        f"""
        env -i /usr/bin/curl -sS http://api.example.test/hello
        curl -sS https://api.example.test/hello
        curl -sS -4 https://api.example.test/hello
        curl -sS -6 https://api.example.test/hello
        python3 -c 'from urllib.request import *
print(urlopen("https://api.example.test/hello").read().decode(), end="")'
        node -e 'fetch("https://api.example.test/hello").then(r => r.text())
            .then(t => process.stdout.write(t))'
        git clone -q https://api.example.test/public/public.git clone && cat clone/README
        install -m 600 {ssh_folder}/key key
        env -i /usr/bin/ssh -qTi key -o StrictHostKeyChecking=no root@api.example.test </dev/null
        """,
        *("--allow", "api.example.test", "--allow", "api.example.test:22", "--read", ssh_folder),
    )
    assert done.lines == ["hello from api.example.test"] * 6 + ["hello", "hello from sshd"]
    assert not done.denials()
    reached = {host["host"] for host in done.receipt["hosts_reached"]}
    assert reached == {f"api.example.test:{port}" for port in (22, 80, 443)}


def test_an_inner_server_shares_a_port_with_a_rule_and_is_private_unless_published(box, world):
    server = """
        import http.server, socketserver, sys, threading, urllib.request
        class Inner(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\ninner")
        inner = socketserver.TCPServer(("0.0.0.0", 7000), Inner)
        threading.Thread(target=inner.serve_forever, daemon=True).start()
        print(urllib.request.urlopen("http://localhost:7000").read().decode(),
              attempt("app.example.test", 7000), flush=True)
        sys.stdin.read()
    """
    fetch = ("curl", "-s", "http://127.0.0.1:17000/")
    with box.live(server, "--allow", "app.example.test:7000", prelude=CONNECT) as private:
        assert private.read() == "inner ping"
        assert world.call(*fetch, check=False) == ""
    flags = ("--allow", "app.example.test:7000", "--publish", "17000:7000")
    with box.live(server, *flags, prelude=CONNECT) as published:
        assert published.read() == "inner ping"
        assert world.call(*fetch) == "inner"
        assert world.call("curl", "-s", "http://192.0.2.11:17000/", check=False) == ""
    assert published.done.find(operation="accept", target="localhost:7000")
    assert not world.is_listening(17000)


def test_a_published_port_that_is_taken_stops_the_run(box):
    done = box.sh("echo ran", "--publish", "7000:80", status=125)
    assert "cannot listen on 127.0.0.1:7000" in done.stderr and not done.stdout


@pytest.mark.parametrize("name", ["only4", "only6", "six"])
def test_one_working_family_is_enough(box, name):
    # An address that never answers would hold the dial for its 20 seconds, and then fail it.
    done = box.sh(f"curl -sSf http://{name}.example.test/", "--allow", "*.example.test")
    assert json.loads(done.stdout)["headers"]["host"] == f"{name}.example.test"


def test_an_unlisted_port_and_a_closed_one_are_told_apart(box, seen):
    done = box.python(
        "for port in 7000, 7002, 80: print(attempt('app.example.test', port))",
        *("--allow", "app.example.test:7000", "--allow", "app.example.test:7002"),
        prelude=CONNECT,
    )
    assert done.lines == ["ping", "reset", "reset"] and not seen("web")
    closed = done.find(kind="connect", target="app.example.test:7002")[0]
    unlisted = done.find(kind="connect", target="app.example.test:80")[0]
    assert closed["verdict"] == "allow" and "refused" in closed["error"]
    assert (unlisted["verdict"], unlisted["rule"]) == ("deny", "default-deny")
    assert unlisted["remedy"] == "add --allow app.example.test:80"


def test_every_spelling_of_a_name_gets_one_answer(box, seen):
    done = box.python(
        """
        import dnslib
        def ask(*labels):
            query = dnslib.DNSRecord(q=dnslib.DNSQuestion(dnslib.DNSLabel(labels)))
            reply = dnslib.DNSRecord.parse(query.send(SERVER, timeout=20))
            return str(reply.a.rdata) if reply.rr else dnslib.RCODE[reply.header.rcode]
        SERVER = open("/etc/resolv.conf").read().split()[1]
        names = "app.example.test", "APP.Example.TEST", "app.example.test."
        print(len({socket.gethostbyname(name) for name in names}),
              *(attempt(n, 7000) for n in names))
        print(attempt("ADS.example.test.", 7000))
        for first in b"evil.test\\0", b"[app]", b"a b", b"app.evil":
            print(ask(first, b"example", b"test"))
        """,
        policy={"net": {"allow": ["*.Example.test.:7000"], "deny": ["ads.example.test"]}},
        prelude=CONNECT,
    )
    assert done.lines == ["1 ping ping ping", "gaierror"] + ["NXDOMAIN"] * 4
    assert {note["name"] for note in seen("dns")} == {"app.example.test"}
    assert len(done.find(rule="malformed-name")) == 4


def test_no_query_for_an_unlisted_name_leaves(box, seen):
    done = box.sh(
        """
        for how in +notcp +tcp; do
            dig $how secret.evil.test | grep -o 'status: [A-Z]*'
            dig $how TXT secret.evil.test | grep -o 'status: [A-Z]*'
            dig $how +short app.example.test
            dig $how +tries=1 @192.0.2.11 secret.evil.test >/dev/null 2>&1 || echo refused
        done
        """,
        *("--allow", "app.example.test"),
    )
    assert done.lines == (["status: NXDOMAIN"] * 2 + ["198.18.0.3", "refused"]) * 2
    assert not seen("dns")
    assert done.denials()[0]["remedy"] == "add --allow secret.evil.test"


def test_without_a_net_rule_a_name_fails_and_no_gateway_runs(box, seen):
    code = "print(attempt('app.example.test', 80), flush=True); import sys; sys.stdin.read()"
    with box.live(code, prelude=CONNECT) as live:
        assert live.read() == "gaierror"
        assert live.helper("bailey-gateway") is None
    assert not seen("dns")


def test_a_host_that_shares_the_address_is_refused(box, seen):
    done = box.python(
        """
        import http.client, ssl
        connection = http.client.HTTPConnection("api.example.test")
        for host in "api.example.test", "other.example.test", "API.example.test.:80":
            connection.request("GET", "/hello", headers={"Host": host})
            reply = connection.getresponse()
            print(reply.status, connection.sock.getsockname()[1], reply.read()[:5])
        for name in "api.example.test", "other.example.test", None:
            context = ssl.create_default_context()
            context.check_hostname = False
            try:
                plain = socket.create_connection(("api.example.test", 443))
                print(bool(context.wrap_socket(plain, server_hostname=name).version()))
            except OSError:
                print("refused")
        print(attempt("192.0.2.10", 80))
        """,
        *("--allow", "api.example.test"),
        prelude=CONNECT,
    )
    statuses, ports, _ = zip(*(line.split(maxsplit=2) for line in done.lines[:3]))
    assert statuses == ("200", "403", "200") and len(set(ports)) == 1
    assert done.lines[3:6] == ["True", "refused", "refused"]
    assert done.lines[6] in ("reset", "PermissionError")
    assert {note["host"] for note in seen("nginx")} == {"api.example.test"}
    assert len(done.find(rule="name-mismatch")) == 3


def test_a_request_sent_in_pieces_is_judged_like_any_other(box, seen):
    done = box.python(
        """
        import time
        for host in b"app.example.test", b"other.example.test":
            connection = socket.create_connection(("app.example.test", 80))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for piece in b"G", b"ET /", b" HT", b"TP/1.1\\r\\nHost: " + host + b"\\r\\n\\r\\n":
                connection.sendall(piece)
                time.sleep(0.02)
            print(connection.recv(12).decode())
        print(attempt("app.example.test", 7000, b"no newline"))
        """,
        *("--allow", "app.example.test", "--allow", "app.example.test:7000"),
        prelude=CONNECT,
    )
    assert done.lines == ["HTTP/1.1 200", "HTTP/1.1 403", "no newline"]
    assert {note["headers"].get("host") for note in seen("web")} == {"app.example.test"}


def test_a_wildcard_covers_every_depth_but_not_its_own_name(box):
    done = box.python(
        """
        for name in "a.deep.example.test", "deep.example.test", "xdeep.example.test":
            print(attempt(name, 80, b"GET /hello HTTP/1.0\\r\\n\\r\\n")[:12])
        """,
        *("--allow", "*.deep.example.test"),
        prelude=CONNECT,
    )
    assert done.lines == ["HTTP/1.1 200", "gaierror", "gaierror"]


def test_address_rules_hold_for_tcp_and_udp_in_both_families(box, seen):
    rules = ["192.0.2.0/24:7000", "[2001:db8::11]:7000", "udp://192.0.2.11:7001"]
    rules += ["udp://[2001:db8::11]:7001", "udp://app.example.test:7001"]
    done = box.python(
        """
        def datagram(host, port, size=5):
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, socket.SOCK_DGRAM) as udp:
                udp.settimeout(20)
                try:
                    udp.connect(address)
                    return [udp.send(b"x" * size) == len(udp.recv(65536)) for _ in range(2)]
                except (ConnectionRefusedError, PermissionError):
                    return "refused"
        for host in "192.0.2.11", "2001:db8::11":
            print(attempt(host, 7000), attempt(host, 80) in ("reset", "PermissionError"))
            print(datagram(host, 7001), datagram(host, 7001, 9001), datagram(host, 7000))
        print(datagram("app.example.test", 7001), datagram("app.example.test", 7002))
        """,
        policy={"net": {"allow": rules}},
        prelude=CONNECT,
    )
    both = "[True, True]"
    assert done.lines == ["ping True", f"{both} {both} refused"] * 2 + [f"{both} refused"]
    assert len(seen("udp")) == 10 and not seen("web")
    assert {event["target"] for event in done.denials()} == {
        *("192.0.2.11:80", "[2001:db8::11]:80", "udp://app.example.test:7002"),
        *("udp://192.0.2.11:7000", "udp://[2001:db8::11]:7000"),
    }


def test_with_root_the_kernel_refuses_an_address_before_the_gateway_sees_it(box):
    done = box.python("print(attempt('10.9.0.1', 7000))", "--allow", "192.0.2.11", prelude=CONNECT)
    assert done.lines == ["PermissionError" if box.is_root and not differs("Refused addresses")
                          else "reset"]
    assert [event["target"] for event in done.denials()] == ["10.9.0.1:7000"]


@pytest.mark.parametrize("name, address", [("private", "10.9.0.1"), ("loop", "127.0.0.1")])
def test_a_private_address_behind_a_name_needs_an_address_rule(box, name, address):
    code = f"print(attempt('{name}.example.test', 7000))"
    refused = box.python(code, "--allow", "*.example.test:7000", prelude=CONNECT)
    assert refused.lines == ["reset"]
    assert refused.find(rule="private-address", remedy=f"add --allow {address}:7000")
    flags = ("--allow", "*.example.test:7000", "--allow", f"{address}:7000")
    assert box.python(code, *flags, prelude=CONNECT).lines == ["ping"]


def test_a_denied_address_stays_denied_behind_a_listed_name(box, seen):
    policy = {"net": {"allow": ["*.example.test:7000"], "deny": ["192.0.2.0/24"]}}
    code = "for name in 'app', 'six': print(attempt(name + '.example.test', 7000))"
    assert box.python(code, policy=policy, prelude=CONNECT).lines == ["reset", "ping"]
    assert len(seen("tcp")) == 1


def test_the_hosts_loopback_opens_only_by_its_name_and_port(box):
    code = """
        print(attempt("host.bailey.internal", 7000), attempt("host.bailey.internal", 80),
              attempt("127.0.0.1", 7000))
    """
    listed = box.python(code, "--allow", "host.bailey.internal:7000", prelude=CONNECT)
    assert listed.lines == ["ping reset reset"]
    wild = box.python(code, "--allow", "*.internal:7000", "--allow", "0.0.0.0/0", prelude=CONNECT)
    assert wild.lines == ["gaierror gaierror reset"]


def test_a_tunnel_carries_bulk_both_ways_and_a_half_close(box):
    done = box.python(
        """
        import hashlib, os, threading
        data = b"\\0" + os.urandom(20 << 20)
        connection = socket.create_connection(("app.example.test", 7000))
        def send():
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
        threading.Thread(target=send).start()
        print(connection.makefile("rb").read() == data)
        """,
        *("--allow", "app.example.test:7000"),
        prelude=CONNECT,
    )
    assert done.lines == ["True"]


@pytest.mark.parametrize("way", ["http", "https", "https --secret=TOKEN@app.example.test"])
def test_the_upload_budget_ends_sending_but_does_not_count_downloads(box, seen, way):
    scheme, *flags = way.split()
    done = box.sh(
        f"""
        url={scheme}://app.example.test
        curl -sS "$url/big?blocks=64" | wc -c
        head -c 500000 /dev/zero | curl -sS -o /dev/null -T - $url/echo && echo sent
        head -c 900000 /dev/zero | curl -sf -o /dev/null -T - $url/echo || echo cut
        curl -sf $url/echo || echo spent
        """,
        *flags,
        policy={"net": {"allow": ["app.example.test"]}, "limits": {"upload": "1M"}},
    )
    assert done.lines == [str(64 << 16), "sent", "cut", "spent"]
    assert sum(note["size"] for note in seen("web")) <= 1 << 20
    assert {event["remedy"] for event in done.denials()} == {"raise limits.upload"}


def test_the_hosts_proxy_is_used_except_for_no_proxy(box, proxy_log, seen):
    env = {"HTTPS_PROXY": "http://name:pass%2Dword@127.0.0.1:3128"}
    env["NO_PROXY"] = "x, .six.example.test"
    script = """
        env | grep -ci proxy || true
        for name in api app six; do curl -sSf -o /dev/null https://$name.example.test/echo; done
        curl -s https://private.example.test/ || echo refused
    """
    flags = ("--allow", "*.example.test", "--secret", "TOKEN@app.example.test")
    offset = len(proxy_log.read_text())
    assert box.sh(script, *flags, env=env).lines == ["0", "refused"]
    log = proxy_log.read_text()[offset:]
    assert "CONNECT api.example.test:443" in log and "CONNECT app.example.test:443" in log
    assert "six." not in log and "private." not in log and len(seen("web")) == 3

    env["HTTPS_PROXY"] = "name:wrong-password@localhost:3128"
    refused = box.sh("curl -s https://api.example.test/ || echo failed", *flags, env=env)
    assert refused.lines == ["failed"] and "wrong-password" not in refused.everything
    assert "the host's proxy refused" in refused.find(kind="connect")[0]["error"]
    socks = box.sh("true", *flags, env={"HTTPS_PROXY": "socks5://127.0.0.1:1"}, status=125)
    assert "http:// proxy" in socks.stderr


@pytest.mark.parametrize(
    "descriptors, count",
    [(2048, 1024), pytest.param(200, 194, marks=pytest.mark.differs("Descriptors"))],
)
def test_past_its_limit_the_gateway_refuses_and_then_recovers(box, descriptors, count):
    done = box.python(
        """
        import sys, time
        address = socket.gethostbyname("app.example.test")
        held = [socket.socket() for _ in range(int(sys.argv[1]))]
        for connection in held:
            connection.connect_ex((address, 443))
        print(attempt(address, 7000))
        for connection in held:
            connection.close()
        while attempt(address, 7000) != "ping":
            time.sleep(0.05)
        """,
        *("--secret", "TOKEN@app.example.test", "--allow", "app.example.test:7000"),
        prelude=CONNECT,
        program=("prlimit", f"--nofile={descriptors}"),
        arguments=[count],
    )
    assert done.lines == ["reset"] and done.find(rule="gateway-limit")


def test_the_gateway_has_no_privilege_and_without_it_there_is_no_network(box):
    code = """
        import sys
        for line in sys.stdin:
            print(attempt("app.example.test", 7000), attempt("192.0.2.11", 7000), flush=True)
    """
    flags = ("--allow", "app.example.test:7000", "--allow", "192.0.2.11")
    with box.live(code, *flags, prelude=CONNECT) as live:
        assert live.ask() == "ping ping"
        gateway = live.helper("bailey-gateway")
        status = dict(line.split(":\t") for line in (gateway / "status").read_text().splitlines())
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        assert int(status["CapPrm"], 16) == int(status["CapEff"], 16) == 0
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert (gateway / "mem").stat().st_uid == 0, "it can be dumped"
        assert (gateway / "environ").read_bytes() == b""
        subprocess.run(["kill", "-KILL", gateway.name], check=True)
        wait_until(lambda: live.helper("bailey-gateway") is None)
        assert live.ask() == "gaierror reset"
    assert "gateway" in live.done.stderr and services.TOKEN not in live.done.everything


def test_what_a_command_sends_just_before_it_exits_still_arrives(box, seen):
    code = """
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"last", ("app.example.test", 7001))
        import os; os._exit(0)
    """
    box.python(code, "--allow", "udp://app.example.test:7001", prelude=CONNECT)
    wait_until(lambda: seen("udp"))
    assert seen("udp") == [{"server": "udp", "size": 4}]


@pytest.mark.parametrize("grant", ["/etc", "/"])
def test_names_and_trust_work_where_the_hosts_etc_is_granted(box, grant):
    script = "env -i curl -sS https://api.example.test/hello"
    done = box.sh(script, "--read", grant, "--secret", "TOKEN@api.example.test")
    assert done.lines == ["hello from api.example.test"]


def test_policy_why_answers_for_names_and_requests(box):
    rules = ("--allow", "*.example.test:22", "--allow", "GET https://api.example.test/v1/**")
    rules += ("--block", "ads.example.test")
    for target, status, words in [
        ("Git.Example.test.:22", 0, "--allow *.example.test:22"),
        ("git.example.test:443", 1, "add --allow git.example.test:443"),
        ("ads.example.test:22", 1, "--block ads.example.test"),
        ("https://api.example.test/v1/a?b", 0, "GET https://api.example.test/v1/**"),
        ("POST https://api.example.test/v1/a", 1, "'POST https://api.example.test/v1/a'"),
        ("https://api.example.test/v1/%2e%2e/a", 1, "ambiguous-path"),
        ("a[b]:1", 125, "host name"),
    ]:
        assert words in box.call("policy", "why", *rules, "connect", target, status=status)
