"""What bailey-http does with requests, ports and clients that are not as an SDK has them."""

import concurrent.futures
import contextlib
import gzip
import hashlib
import http.client
import os
import shutil
import signal
import socket
import ssl

import pytest

from harness import SANITIZED, wait_until
from served import DOMAIN, envelope, input_data, input_start, read_envelope, read_to_end

pytestmark = [pytest.mark.host, pytest.mark.once]


@pytest.fixture
def tenant(service):
    made = service.caller("app")
    service.serve()
    return made


def test_what_is_not_offered_says_so(tenant):
    box = tenant.create()
    for members in ({"autoPause": True}, {"autoResume": {"enabled": True}}, {"mcp": {}},
                    {"volumeMounts": [{"name": "a", "path": "/a"}]}, {"iam": {"tokens": {}}},
                    {"network": {"maskRequestHost": "a"}}, {"fromTheFuture": 1}):
        assert tenant.refusal(**members).startswith("501 not implemented: ")
    assert tenant.create(autoPause=False, mcp=None, volumeMounts=[])
    answers = [
        tenant.api("POST", "/v3/templates"), tenant.api("GET", f"{box.path}/logs"),
        tenant.api("POST", f"{box.path}/pause", {"memory": False}),
        tenant.api("GET", f"{box.path}/metrics?end=1"), tenant.api("GET", "/volumes"),
        box.envd("GET", "/files?path=a&signature=b"), box.envd("GET", "/files?username=root"),
        box.envd("POST", "/filesystem.Filesystem/CreateWatcher", {}),
        box.envd("POST", "/process.Process/List", b"", {"Content-Type": "application/proto"}),
        box.envd("POST", "/files?path=a", b"", {"X-Metadata-a": "b"}),
        box.port(49999, "/execute", box.headers, "POST", {"code": "1", "language": "r"})]
    assert [status for status, _ in answers] == [501] * len(answers)
    assert all(body["message"].startswith("not implemented: ") for _, body in answers)


def test_bad_values_are_refused_by_name(tenant):
    for members, cause in [({"timeout": "1"}, "timeout"), ({"timeout": -1}, "timeout"),
                           ({"timeout": 86401}, "--lifetime"), ({"metadata": {"a": 1}}, "metadata"),
                           ({"envVars": {"a=": ""}}, "envVars"), ({"network": []}, "network"),
                           ({"network": {"allowOut": "a"}}, "allowOut")]:
        refusal = tenant.refusal(**members)
        assert refusal.startswith("400") and cause in refusal
    assert tenant.api("POST", "/sandboxes", b"{")[0] == 400
    assert tenant.api("POST", "/sandboxes", b" " * (4 << 20))[0] == 413
    assert tenant.api("GET", "/v2/sandboxes?limit=0")[0] == 400 and tenant.ids() == set()
    metadata = {"plain": "a&b=%41", "with space:é": "", "bailey/public-ports": "yes"}
    assert tenant.api("GET", tenant.create(metadata=metadata).path)[1]["metadata"] == metadata


def test_a_timeout_ends_a_sandbox_unless_it_is_paused(service):
    tenant = service.caller("app")
    service.serve("--idle-timeout", "1ms")
    paused, brief, kept = tenant.create(timeout=2), tenant.create(timeout=2), tenant.create()
    assert tenant.api("POST", f"{paused.path}/pause")[0] == 204
    assert paused.envd("GET", "/health")[0] == 502 and "paused" in paused.sh("true")
    wait_until(lambda: tenant.ids() == {paused.id, kept.id})
    assert brief.envd("GET", "/health")[0] == 502
    assert tenant.api("POST", f"{paused.path}/connect", {"timeout": 1})[0] == 201
    wait_until(lambda: tenant.ids() == {kept.id})


def test_a_command_keeps_its_children_unless_a_timeout_holds(service):
    service.install("timed", limits={"timeout": "1h"})
    tenant = service.caller("app", "policies=*")
    service.serve()
    for template, left in ("base", "1\n"), ("timed", "0\n"):
        box = tenant.create(template)
        box.sh("sleep 900 >/dev/null 2>&1 &")
        assert "deadline" in box.sh("sleep 900 & wait", {"Connect-Timeout-Ms": "100"})
        assert box.sh("pgrep -c sleep") == left
    assert box.sh("head -c 5000000 /dev/zero") == "\0" * 5000000


def test_a_stream_of_input_is_taken_in_any_pieces_and_never_lost_in_silence(tenant):
    def outlast_the_command():
        yield start + input_data(b"end\n")
        output.read()
        yield from [input_data(b"late" * 10000)] * 100

    box = tenant.create()
    output = box.start("sed /end/q >got", stdin=True)
    start = input_start(output)
    whole = start + input_data(b"one\n") + envelope({"keepalive": {}}) + input_data(b"two\n")
    assert box.feed(bytes([byte]) for byte in whole) is None
    for pieces, cause in [([], "must be start"), ([input_data(b"x")], "must be start"),
                          ([start, start], "not implemented: start"),
                          ([start, input_data(b"x")[:-1]], "middle of an envelope"),
                          ([start, b"\0\0"], "middle of an envelope"),
                          ([start, b"\0\0\x40\0\0"], "the limit is"),
                          ([input_start(box.start("sleep 900"))], "input is closed")]:
        assert cause in box.feed(pieces)
    assert box.feed(outlast_the_command()) == "not_found: the command has ended"
    assert box.sh("cat got") == "one\ntwo\nend\n"


def test_uploads_in_every_form(tenant):
    box, content = tenant.create(), b"\r\n--edg\r\n" + os.urandom(200000) + b"\r\n--edg"
    form = {"Content-Type": 'multipart/form-data; boundary="edge"'}
    parts = b"".join(b'--edge\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
                     % name + content + b"\r\n" for name in (b"a;%22b", b"~/c/../d/e"))
    assert box.envd("POST", "/files", parts + b"--edge--", form)[0] == 200
    packed = gzip.compress(content[:9]) + gzip.compress(content[9:])
    assert box.envd("POST", "/files?path=f", iter([packed]), {"Content-Encoding": "gzip"})[0] == 200
    for path in "a;%22b", "/home/user/d/e", "f":
        assert box.envd("GET", f"/files?path={path}") == (200, content)
    assert box.envd("POST", "/files", parts, form)[0] == 400
    assert box.envd("POST", "/files?path=f", packed[:-1], {"Content-Encoding": "gzip"})[0] == 400
    assert [box.envd("GET", f"/files?path={path}")[0] for path in ("d", "none", "%00")] == [
        400, 404, 400]
    assert box.envd("POST", "/files?path=/usr/made", content)[0] == 403


def test_a_port_gets_the_request_and_no_credential(tenant):
    box, body = tenant.create().run_server(), os.urandom(3 << 20)
    kept = {"Authorization": "Bearer own", "Cookie": "a=b", "X-API-Key": "the server's own"}
    status, seen = box.port(3000, "/a?b=%00", {**kept, **box.visitor}, "POST", body)
    assert status == 200 and seen["path"] == "/a?b=%00" and kept.items() <= seen["headers"].items()
    assert seen["sha256"] == hashlib.sha256(body).hexdigest()
    everything = {**box.headers, **box.visitor, "X-API-Key": tenant.key,
                  "Authorization": f"Bearer {tenant.key}"}
    _, again = box.port(3000, "/", everything, "POST", iter([body[:9], body[9:]]))
    assert again["sha256"] == seen["sha256"]
    assert set(again["headers"]) & set(everything) == {"E2b-Sandbox-Id"}
    assert box.port(3000, "/big", box.visitor) == (200, bytes(50 << 20))
    assert box.port(3000, "/", box.visitor, "HEAD") == (200, b"")
    assert "refused" in box.port(3002, headers=box.visitor)[1]["message"]


def test_a_server_on_a_port_cannot_touch_the_next_request(tenant):
    box, connection = tenant.create().run_server(), tenant.service.connection()
    for path, answer in {"/twice": (200, b"ok"), "/hints": (200, b"ok"),
                         "/until-the-end": (201, b"all of it")}.items():
        assert box.port(3000, path, box.visitor, connection=connection) == answer
        assert tenant.api("GET", box.path, connection=connection)[1]["sandboxID"] == box.id
    upgrade = {**box.visitor, "Connection": "Upgrade", "Upgrade": "h2c"}
    for path in "/switch", "/garbage", "/nothing":
        assert box.port(3000, path, upgrade)[0] == 502
    with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        assert box.port(3000, "/cut", box.visitor)[0] == 502


def test_a_web_socket_goes_both_ways(tenant):
    import asyncio

    from websockets.exceptions import InvalidStatusCode
    from websockets.legacy.client import connect

    async def talk(headers):
        async with connect(f"ws://3001-{box.id}.{DOMAIN}/", extra_headers=headers,
                           sock=tenant.service.connect(), max_size=None) as peer:
            seen = await peer.recv()
            await peer.send(message)
            return seen, await peer.recv()

    box, message = tenant.create().run_server(), os.urandom(5 << 20)
    seen, echo = asyncio.run(talk({"X-API-Key": tenant.key}))
    assert echo == message and "websocket" in seen and tenant.key not in seen
    with pytest.raises(InvalidStatusCode, match="401"):
        asyncio.run(talk({}))


def test_ports_are_public_only_with_the_right_and_unless_the_request_says_no(service):
    public, private = service.caller("public", "public-ports"), service.caller("private")
    service.serve()
    assert "public-ports" in private.refusal(network={"allowPublicTraffic": True})
    forged = private.create(metadata={"bailey/public-ports": "yes"})
    closed, box = public.create(network={"allowPublicTraffic": False}), public.create()
    assert [each.run_server().port(3000)[0] for each in (forged, closed, box)] == [401, 401, 200]
    assert box.port(49983, "/files?path=server.py")[0] == box.port(49999, "/contexts")[0] == 401
    connection = service.connection()
    assert box.port(3000, connection=connection)[0] == 200
    service.keys.write_text(service.keys.read_text().replace("public-ports", ""))
    assert box.port(3000, connection=connection)[0] == 403 and box.port(3000)[0] == 401


MALFORMED = [b"\x16\x03\x01\x02\x00", b"GET\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
             b"GET http://elsewhere/ HTTP/1.1\r\n\r\n", b"GET / HTTP/1.1\r\na : b\r\n\r\n",
             b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
             b"GET / HTTP/1.1\r\na: " + b"b" * 40000]


def test_stalled_and_malformed_clients_get_a_status_and_are_dropped(service):
    service.caller("app")
    service.serve("--client-timeout", "300ms")
    for text, status in [(b"", 408), (b"GET / HT", 408), *zip(MALFORMED, [400] * 6 + [413])]:
        connection = service.connect()
        connection.sendall(text)
        assert read_to_end(connection).startswith(b"HTTP/1.1 %d " % status), text
    connection = service.connect()
    connection.sendall(b"GET /health HTTP/1.1\r\n\r\nGET /health HTTP/1.0\r\n\r\n")
    assert read_to_end(connection).count(b"HTTP/1.1 204") == 2


def test_200_clients_at_once_hold_up_nobody_and_leave_nothing(service):
    """The stalled ones would wait for an hour, so a client that waited for one would not finish."""
    def client(number):
        if number % 4 == 0:
            return box.sh(f"echo {number}") == f"{number}\n"
        if number % 8 == 1:
            stalled.append(box.start("cat /dev/zero"))
            return read_envelope(stalled[-1])
        connection = service.connect()
        stalled.append(connection)
        connection.sendall([b"GET /sand", MALFORMED[number % 7], upload][number % 3])
        return True

    tenant = service.caller("app")
    service.serve("--client-timeout", "1h")
    box, peaks = tenant.create(), []
    upload = "POST /files?path=a HTTP/1.1\r\nContent-Length: 99999\r\n{}\r\na".format(
        "".join(f"{name}: {value}\r\n" for name, value in box.headers.items())).encode()
    for _ in range(3):
        stalled = []
        with concurrent.futures.ThreadPoolExecutor(200) as pool:
            assert all(pool.map(client, range(200)))
        assert tenant.api("DELETE", tenant.create().path)[0] == 204
        peaks.append(service.peak_memory())
        box.sh("pkill cat")
        for connection in stalled:
            connection.close()
        wait_until(lambda: not service.frontends("bailey-visitor"))
    assert SANITIZED or max(peaks) < 32 << 20, peaks


def test_those_who_prove_nothing_give_way(service):
    tenant = service.caller("app")
    service.serve("--client-timeout", "1h")
    known = service.connection()
    assert tenant.api("GET", "/sandboxes", connection=known)[0] == 200
    silent = [service.connect() for _ in range(520)]
    assert read_to_end(silent[0]) == b""
    assert tenant.ids() == set() and tenant.api("GET", "/sandboxes", connection=known)[0] == 200
    for connection in silent:
        connection.close()
    wait_until(lambda: len(service.frontends("bailey-visitor")) <= 1)


def test_tokens_and_commands_outlast_the_listener_and_the_agent(tenant):
    service, box = tenant.service, tenant.create(envVars={"KEPT": "yes"})
    pid = read_envelope(box.start("until [ -e go ]; do sleep 0.1; done; echo late"))
    os.kill(service.frontends("bailey-http")[0], signal.SIGKILL)
    assert box.sh("echo $KEPT") == "yes\n"
    service.restart()
    stream = box.stream("/process.Process/Connect", {"process": pid["event"]["start"]})
    assert read_envelope(stream) == pid and box.sh("touch go; echo $KEPT") == "yes\n"
    assert read_envelope(stream)["event"]["data"] == {"stdout": "bGF0ZQo="}
    assert service.http("POST", "/process.Process/Start", envelope({}) + b"x", {
        "Content-Type": "application/connect+json", **box.headers})[1].count(b"envelope")


def test_a_renewed_certificate_is_taken_up_and_a_broken_one_is_not(service):
    def is_trusted():
        with contextlib.suppress(ssl.SSLCertVerificationError):
            return tenant.ids() == set()

    tenant, pems = service.caller("app"), service.world.folder
    pem = shutil.copy(pems / "expired.pem", service.folder / "tls.pem")
    service.serve(tls=pem)
    assert not is_trusted()
    shutil.copy(pems / "good.pem", pem)
    wait_until(is_trusted)
    pem.write_text("nonsense")
    wait_until(lambda: "no certificate" in service.log.read_text())
    assert is_trusted()
    service.tls = None
    with pytest.raises((http.client.HTTPException, socket.error)):
        tenant.ids()
