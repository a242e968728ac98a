"""Clients that are malformed, oversized or stalled, each beside one that is served meanwhile."""

import contextlib
import socket
import struct
from urllib.parse import unquote

import pytest

from harness import PATIENCE, wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]


def frame(message, compressed=0):
    return struct.pack(">BI", compressed, len(message)) + message


class Raw:
    """An HTTP/2 connection on which the test writes the bytes of gRPC itself."""

    def __init__(self, agent):
        import h2.connection

        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(agent.socket))
        self.http = h2.connection.H2Connection()
        self.http.initiate_connection()

    def send(self, method, body, end=True, headers=()):
        stream = self.http.get_next_available_stream_id()
        fields = {":method": "POST", ":scheme": "http", ":authority": "localhost",
                  ":path": f"/bailey.v1.Agent/{method}", "content-type": "application/grpc"}
        self.http.send_headers(stream, (fields | dict(headers)).items())
        self.http.send_data(stream, body, end_stream=end)
        self.socket.sendall(self.http.data_to_send())
        return self

    def status(self):
        while data := self.socket.recv(65536):
            for event in self.http.receive_data(data):
                fields = dict(getattr(event, "headers", ()))
                if b"grpc-status" in fields:
                    text = unquote(fields.get(b"grpc-message", ""))
                    return f"{int(fields[b'grpc-status'])} {text}"
        return "hung up"


def read_to_end(connection):
    data = b""
    with connection, contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(65536):
            data += piece
    return data


def test_a_malformed_or_oversized_call_gets_an_error_and_the_connection_goes_on(agent):
    raw = Raw(agent.start())
    for method, body, headers, expected in [
        ("Run", frame(b"\xff\xff\xff"), {}, "3 the message is not a valid RunRequest"),
        ("Run", frame(b"abcdef")[:-2], {}, "3 the request ended before a whole message"),
        ("Run", b"", {}, "3 the request ended"),
        ("Run", struct.pack(">BI", 0, 2 ** 32 - 1), {}, "8 a message has 4294967295 bytes"),
        ("Run", frame(b"", compressed=1), {}, "12 compressed"),
        ("Remove", frame(b"\n\x01\xff"), {}, "3 the sandbox's id is not UTF-8"),
        ("List", frame(b"") * 2, {}, "3 List takes one message"),
        ("List", frame(b""), {"content-type": "text/plain"}, "3 this socket serves only"),
        ("List", frame(b""), {"grpc-timeout": "soon"}, "3 grpc-timeout is malformed"),
        ("Watch", frame(b""), {"grpc-timeout": "1m"}, "4 the call's deadline"),
        ("Nothing", frame(b""), {}, "12 there is no such method"),
        ("List", frame(b""), {}, "0 "),
    ]:
        assert raw.send(method, body, headers=headers).status().startswith(expected)
    other = Raw(agent).socket
    other.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert b"bad client magic" in read_to_end(other)


def test_grpcio_is_told_of_the_size_limit(agent):
    import grpc

    assert agent.start().run("wc -c", stdin=bytes(4000000)).stdout == b"4000000\n"
    with pytest.raises(grpc.RpcError, match="the limit is 4194304"):
        agent.run("wc -c", stdin=bytes(5000000))


def test_stalled_clients_get_an_error(agent):
    agent.start("--client-timeout", "300ms")
    silent, web = Raw(agent).socket, socket.create_connection(("127.0.0.1", agent.port))
    web.sendall(b"GET /metrics HT")
    assert Raw(agent).send("Run", frame(b"abc")[:6], end=False).status().startswith(
        "4 the client stalled")
    assert b"stalled" in read_to_end(silent) and read_to_end(web).startswith(b"HTTP/1.1 408")


def test_stalled_clients_delay_nobody(agent, api):
    """They would be waited for during an hour, so being served at all shows it."""
    box = agent.start("--client-timeout", "1h").create()
    flood = api.ExecInput(sandbox=box, command={"argv": ["yes"]}).SerializeToString()
    stalled = [Raw(agent), Raw(agent).send("Run", b"\0\0", end=False),
               Raw(agent).send("Exec", frame(flood)), Raw(agent).send("Watch", frame(b"")),
               *(socket.create_connection(("127.0.0.1", agent.port)) for _ in range(300))]
    wait_until(lambda: agent.ps()[0]["state"] == "executing")
    assert agent.run("echo served").stdout == b"served\n"
    assert stalled[1].send("List", frame(b"")).status() == "0 "
    assert agent.get("/healthz") == (200, "ok\n")
    agent.call("rm", box)


def test_a_user_has_only_so_many_connections(agent, user):
    agent.start()
    code = f"""import socket
held = [socket.socket(socket.AF_UNIX) for _ in range(128)]
for each in held: each.connect({str(agent.socket)!r})
print(flush=True); input()"""
    with user.start("python3", "-c", code) as holder:
        holder.stdout.readline()
        assert "too many connections" in agent.call("create", by=user, status=125).stderr
        agent.create()
    wait_until(lambda: agent.call("create", by=user, status=None).returncode == 0)


def test_the_metrics_port_answers_bad_requests(agent):
    agent.start()
    for request, status in [(b"\0\1\2\r\n\r\n", 400), (b"GET /other HTTP/1.1\r\n\r\n", 404),
                            (b"POST /metrics HTTP/1.1\r\n\r\n", 405),
                            (b"GET /metrics HTTP/1.1\r\nX: " + b"x" * 20000, 431),
                            (b"HEAD /healthz?x HTTP/1.0\r\n\r\n", 200)]:
        connection = socket.create_connection(("127.0.0.1", agent.port))
        connection.sendall(request)
        assert read_to_end(connection).startswith(b"HTTP/1.1 %d" % status)
