"""Method and path rules, and HTTP itself through a host that the gateway opens."""

import gzip
import hashlib
import json

import pytest

from harness import SANITIZED

from services import TOKEN

pytestmark = pytest.mark.host

OPEN_APP = ("--secret", "TOKEN@app.example.test")
OPEN_BOTH = (*OPEN_APP, "--secret", "TOKEN@api.example.test")

# HTTP/1.1 to HTTP/1.1, HTTP/2 to HTTP/1.1, and HTTP/2 to HTTP/2.
ROUTES = ["--http1.1 https://app", "--http2 https://app", "--http2 https://api"]

RAW = """
import socket, ssl
def raw(request, host="app.example.test"):
    plain = socket.create_connection((host, 443), timeout=20)
    with ssl.create_default_context().wrap_socket(plain, server_hostname=host) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()
"""


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_refused_request_gets_a_403_that_says_what_to_ask_for(box, seen, version):
    rules = {"allow": ["GET,HEAD https://api.example.test/repos/*/issues/**"]}
    rules["deny"] = ["https://api.example.test/repos/private/**"]
    done = box.sh(
        f"""
        get() {{ curl -s {version} -w '%{{http_code}} %{{num_connects}}\\n' "$@"; }}
        url=https://api.example.test/repos
        get -o /dev/null $url/a/issues/1 -o /dev/null $url/a/b/issues -o /dev/null $url/a/issues
        get -d x "$url/a/issues?key=private"
        get $url/PRIVATE/issues
        get -o /dev/null -H 'X-HTTP-Method-Override: DELETE' $url/a/issues
        curl -s http://api.example.test/repos/a/issues || echo reset
        """,
        policy={"net": rules},
    )
    assert done.lines[:3] == ["200 1", "403 0", "200 0"]
    assert json.loads(done.lines[3]) == {
        "error": "denied",
        "message": "the policy does not allow this request",
        "request": "POST https://api.example.test/repos/a/issues",
        "rule": "default-deny",
        "remedy": "add --allow 'POST https://api.example.test/repos/a/issues'",
    }
    assert json.loads(done.lines[5])["rule"].endswith(".yaml:1")
    assert [done.lines[4], *done.lines[6:]] == ["403 1", "403 1", "200 1", "reset"]
    assert [note["method"] for note in seen("web")] == ["GET"] * 3
    assert "x-http-method-override" not in seen("web")[-1]["headers"]
    assert done.receipt["network"]["requests"] == {"allowed": 3, "denied": 3, "failed": 0}


@pytest.mark.parametrize("route", ["--http1.1 http://app", *ROUTES])
def test_any_method_and_raw_utf8_pass_and_are_judged(box, seen, route):
    host = route.split()[1] + ".example.test"
    done = box.sh(
        f"""
        ask() {{ curl -so /dev/null -w '%{{http_code}} ' -d x {route}.example.test "$@"; }}
        for method in QUERY X_ODD-VERB REPORT; do ask -X $method --request-target '/é?q=é'; done
        ask -X QUERY --request-target /è
        """,
        *("--allow", f"QUERY,X_ODD-VERB {host}/é"),
    )
    assert done.stdout.split() == ["200", "200", "403", "403"]
    assert [(note["method"], note["path"].encode("latin-1").decode()) for note in seen("web")] == [
        ("QUERY", "/é?q=é"), ("X_ODD-VERB", "/é?q=é")]
    assert done.denials()[1]["remedy"] == f"add --allow 'QUERY {host}/%C3%A8'"


def test_an_unknown_method_in_a_tunnel_does_not_escape_the_check_of_its_host(box, seen):
    done = box.sh(
        """
        for host in app other; do
            curl -so /dev/null -w '%{http_code} ' -X 'b$3w' -H "Host: $host.example.test" \\
                http://app.example.test/
        done
        """,
        *("--allow", "app.example.test"),
    )
    assert done.stdout.split() == ["200", "403"]
    assert [note["method"] for note in seen("web")] == ["b$3w"]
    rule = ("--allow", "M.1 https://app.example.test/é")
    assert "allow" in box.call("policy", "why", *rule, "M.1", "https://app.example.test/%C3%A9?é")


def test_a_whole_host_beside_a_method_rule_is_an_error(box):
    flags = ("--allow", "*.example.test", "--allow", "GET https://api.example.test/a")
    assert "would limit nothing" in box.sh("true", *flags, status=125).stderr


def test_a_path_arrives_as_it_was_sent_and_no_spelling_widens_a_rule(box, seen):
    allowed = ["/@scope%2fpkg", "/allowed/a%20b?next=../x", "/%61llowed/x"]
    refused = ["/allowed/%2e%2e/other", "/allowed/../other", "/allowed/..%2fother", "/other"]
    refused += ["/allowed/%252e%252e/other", "/allowed/..;/other", "/allowed/..%5cother"]
    done = box.sh(
        "for path; do curl -s --path-as-is -o /dev/null -w '%{http_code} ' "
        '"https://app.example.test$path"; done',
        *("--allow", "GET https://app.example.test/allowed/**"),
        *("--allow", "GET https://app.example.test/@scope%2Fpkg"),
        arguments=allowed + refused,
    )
    assert done.stdout.split() == ["200"] * len(allowed) + ["403"] * len(refused)
    assert [note["path"] for note in seen("web")] == allowed


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_an_opened_connection_serves_only_its_own_host(box, seen, version):
    done = box.sh(
        f"""
        get="{version} -s -o /dev/null -w %{{http_code}},%{{num_connects}}\\n"
        url=https://api.example.test/hello
        curl $get $url --next $get -H 'Host: other.example.test' $url --next $get $url
        curl -s --connect-to ::api.example.test: https://other.example.test/hello || echo refused
        """,
        *OPEN_BOTH,
    )
    assert done.lines == ["200,1", "403,0", "200,0", "refused"]
    assert [note["host"] for note in seen("nginx")] == ["api.example.test"] * 2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.extra
def test_bodies_arrive_whole_and_the_gateway_stays_small(box, seen, route):
    script = f"""
        url='{route.split()[1]}.example.test'
        send() {{ curl -sSf {route.split()[0]} -o /dev/null "$@"; }}
        head -c 50000000 /dev/zero >big
        printf text | gzip -n | send -H 'Content-Encoding: gzip' --data-binary @- $url/echo
        head -c 300000 big | send -T - $url/echo
        send -T big "$url/echo?pause=0.004"
        curl -sSf {route.split()[0]} "$url/big?blocks=800" | (sleep 0.5; sha256sum)
        read nothing || true
    """
    with box.live(script, *OPEN_BOTH, shell=True) as live:
        downloaded = live.read().split()[0]
        status = (live.helper("bailey-gateway") / "status").read_text()
    assert downloaded == hashlib.sha256(bytes(range(256)) * 256 * 800).hexdigest()
    packed, chunked, big, _ = seen("web")
    assert gzip.decompress(packed["body"].encode("latin-1")) == b"text"
    assert chunked["sha256"] == hashlib.sha256(bytes(300000)).hexdigest()
    assert big["sha256"] == hashlib.sha256(bytes(50000000)).hexdigest()
    assert int(status.split("VmHWM:")[1].split()[0]) < (48 if SANITIZED else 16) * 1024


@pytest.mark.parametrize("route", ROUTES)
def test_each_event_arrives_at_once_and_an_abort_is_an_error(box, route):
    # The server sends an event only once the client has acknowledged the one before.
    done = box.sh(
        f"""
        gate=$(mktemp -u XXXXXXXXXXXXXXXX)
        {{ curl -sN {route}.example.test/events?gate=$gate\\&abort=1 || echo error; }} |
            while read line; do
                [ -z "$line" ] && continue
                echo "$line"
                curl -s https://app.example.test/open?gate=$gate
            done
        curl -sN {route}.example.test/events | wc -l
        """,
        *OPEN_BOTH,
    )
    assert done.lines == [f'data: {{"token": {n}}}' for n in range(3)] + ["error", "6"]


def test_websocket_works_through_an_opened_host(box, seen):
    done = box.python(
        """
        import asyncio, os
        from websockets.legacy.client import connect
        async def main():
            headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
            url = "wss://app.example.test:8443"
            async with connect(url, extra_headers=headers) as ws:
                for message in "ends like a secret: sk-re", os.urandom(500000):
                    await ws.send(message)
                    print(await ws.recv() == message)
                await ws.send("")
                print(await ws.recv())
            print(ws.close_code)
        asyncio.run(main())
        """,
        *("--secret", "TOKEN@app.example.test:8443"),
    )
    assert done.lines[:2] == ["True", "True"] and done.lines[3] == "1000"
    assert done.lines[2].startswith("Bearer bailey_") and TOKEN not in done.everything
    assert seen("websocket")[0]["authorization"] == f"Bearer {TOKEN}"


def test_plain_http2_works_when_the_servers_settings_come_first(box):
    done = box.python(
        """
        import socket, time
        connection = socket.create_connection(("app.example.test", 9080), timeout=20)
        time.sleep(0.3)
        connection.sendall(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n\\0\\0\\0\\4" + bytes(5))
        stream, flags = connection.makefile("rb"), []
        while 1 not in flags:
            head = stream.read(9)
            stream.read(int.from_bytes(head[:3], "big"))
            flags += [head[4]] * (head[3] == 4)
        print(flags)
        """,
        *("--allow", "app.example.test:9080"),
    )
    assert done.lines == ["[0, 1]"], "one SETTINGS frame, and then the answer to ours"


def test_grpc_streams_both_ways_with_trailers(box, seen):
    done = box.python(
        """
        import grpc, os, queue
        token = "Bearer " + os.environ["TOKEN"]
        secure = grpc.secure_channel("app.example.test:9443", grpc.ssl_channel_credentials())
        for channel in secure, grpc.insecure_channel("app.example.test:9080"):
            chat, requests = channel.stream_stream("/test.Echo/Chat"), queue.Queue()
            call = chat(iter(requests.get, None), metadata=[("authorization", token)], timeout=30)
            for message in b"ends like a secret: sk-re", os.urandom(2000000), b"":
                requests.put(message)
                answer = next(call)
                print(answer == message or answer[:14].decode(), end=" ")
            requests.put(None)
            print(list(call), dict(call.trailing_metadata())["x-echo"] == token)
            try:
                list(chat(iter([]), metadata=[("x-fail", "1")], timeout=30))
            except grpc.RpcError as error:
                print(error.code().name, error.details())
        """,
        *("--secret", "TOKEN@app.example.test:9443", "--allow", "app.example.test:9080"),
    )
    assert done.lines == ["True True Bearer bailey_ [] True", "NOT_FOUND no such thing"] * 2
    assert [TOKEN in note["authorization"] for note in seen("grpc")] == [True] + [False] * 3


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_connections_to_the_upstream_are_kept_between_clients(box, seen, version):
    box.sh(f"curl -sSf {version} https://api.example.test/hello;" * 3, *OPEN_BOTH)
    notes = seen("nginx")
    assert len(notes) == 3 and len({note["connection"] for note in notes}) == 1
    assert notes[0]["protocol"] == ("HTTP/2.0" if version == "--http2" else "HTTP/1.1")


@pytest.mark.parametrize("host", ["api", "app"])
def test_many_streams_at_once_all_finish(box, host):
    done = box.sh(f"h2load -n 1200 -c 2 -m 40 https://{host}.example.test/hello", *OPEN_BOTH)
    assert "1200 succeeded" in done.stdout and "1200 2xx" in done.stdout
    assert done.receipt["network"]["requests"]["allowed"] == 1200


def test_pipelining_head_expect_and_old_clients(box, seen):
    done = box.python(
        """
        import re
        host = b" HTTP/1.1\\r\\nHost: app.example.test\\r\\n"
        answer = raw(b"HEAD /a" + host + b"Empty:\\r\\n\\r\\n"
                     b"POST /b" + host + b"Expect: 100-continue\\r\\n"
                     b"Content-Length: 2\\r\\n\\r\\nhi"
                     b"GET /c" + host + b"Connection: close, upgrade\\r\\nUpgrade: h2c\\r\\n\\r\\n")
        print(*re.findall(r"HTTP/1.1 (\\d+)", answer.decode()))
        print(raw(b"GET /events HTTP/1.0\\r\\n\\r\\n").partition(b"\\r\\n\\r\\n")[2][:18].decode())
        """,
        *OPEN_APP,
        prelude=RAW,
    )
    assert done.lines == ["200 100 200 200", 'data: {"token": 0}']
    head, post, get, _ = seen("web")
    assert head["headers"]["empty"] == "" and post["body"] == "hi"
    assert "upgrade" not in get["headers"]


def test_a_request_that_could_be_read_in_two_ways_reaches_no_server(box, seen):
    done = box.python(
        """
        start = b"POST / HTTP/1.1\\r\\nHost: app.example.test\\r\\n"
        for rest in (b"Content-Length: 5\\r\\nTransfer-Encoding: chunked",
                     b"Content-Length: 0\\r\\nContent-Length: 5",
                     b"Transfer-Encoding: xchunked", b"Transfer-Encoding : chunked",
                     b"Host: other.example.test", b"A: b\\0c",
                     b"A: " + b"a" * 70000, b"\\r\\n".join([b"A: b"] * 300)):
            print(raw(start + rest + b"\\r\\n\\r\\n0\\r\\n\\r\\n")[9:12].decode(), end=" ")
        for line in b"CONNECT other.example.test:443", b"GET https://other.example.test/":
            print(raw(line + b" HTTP/1.0\\r\\nHost: app.example.test\\r\\n\\r\\n")[9:12].decode())
        """,
        *OPEN_APP,
        prelude=RAW,
    )
    assert done.stdout.split() == ["400"] * 6 + ["431"] * 2 + ["400", "403"]
    assert not seen("web")


def test_clients_that_leave_at_any_moment_do_the_gateway_no_harm(box):
    done = box.python(
        """
        import random, struct, time
        from concurrent.futures import ThreadPoolExecutor
        def frame(kind, flags, stream, payload=b""):
            return struct.pack(">IBBI", len(payload), kind, flags, stream)[1:] + payload
        def message(dice, host):
            path = dice.choice([b"/echo", b"/big?blocks=40", b"/events?abort=1",
                                b"/gzip?pad=900000"])
            if dice.random() < 0.5:
                return (b"PUT %s HTTP/1.1\\r\\nHost: %s\\r\\n" % (path, host)
                        + b"Content-Length: 2\\r\\n\\r\\nhi") * 2
            head = b"\\x83\\x87\\x04%c%s\\x01%c%s" % (len(path), path, len(host), host)
            frames = [frame(1, 4, n, head) + frame(0, 1, n, b"hi") for n in (1, 3, 5)]
            return b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n" + b"".join(
                [frame(4, 0, 0), *frames, frame(3, 0, 3, bytes(4))])
        context = ssl.create_default_context()
        def leave(seed):
            dice = random.Random(seed)
            host = dice.choice([b"app", b"api", b"wrong", b"none.of"]) + b".example.test"
            connection = socket.create_connection((host, dice.choice([80, 443, 443])), timeout=20)
            if connection.getpeername()[1] == 443:
                connection = context.wrap_socket(connection, server_hostname=host.decode())
            data = message(dice, host)
            connection.sendall(data[:dice.randrange(len(data) * 3)])
            time.sleep(dice.random() ** 3 / 30)
            resets = struct.pack("ii", seed % 2, 0)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, resets)
            connection.close()
        list(ThreadPoolExecutor(8).map(leave, range(400)))
        print(raw(b"GET /echo HTTP/1.0\\r\\n\\r\\n")[:12].decode())
        """,
        *("--secret", "TOKEN@*.example.test"),
        prelude=RAW,
    )
    assert done.lines == ["HTTP/1.1 200"] and not done.find(target="gateway")


def test_past_the_limit_of_requests_in_flight_the_answer_is_503(box):
    # No request ends, so only those past the limit are answered.
    done = box.python(
        """
        import h2.connection, h2.events, select
        clients = {}
        for _ in range(9):
            client = h2.connection.H2Connection()
            client.initiate_connection()
            for stream in range(1, 256, 2):
                client.send_headers(stream, [(":method", "POST"), (":scheme", "https"),
                    (":authority", "api.example.test"), (":path", "/echo")])
            connection = ssl.create_default_context().wrap_socket(
                socket.create_connection(("api.example.test", 443)),
                server_hostname="api.example.test")
            connection.sendall(client.data_to_send())
            clients[connection] = client
        while True:
            for connection in select.select(clients, [], [])[0]:
                for event in clients[connection].receive_data(connection.recv(65536)):
                    if isinstance(event, h2.events.ResponseReceived):
                        raise SystemExit(print(event.headers[0][1].decode()))
        """,
        *("--secret", "TOKEN@api.example.test"),
        prelude=RAW,
    )
    assert done.lines == ["503"] and done.find(rule="gateway-limit")
