"""Plain HTTP behind a proxy that tunnels only to port 443."""

import base64
import hashlib

import pytest

from box import CONNECT
from office import PROXY

pytestmark = pytest.mark.host

CREDENTIALS = base64.b64encode(b"name:pass-word").decode()

# Refuses every request with a page that quotes it.
QUOTING_PROXY = """
import socket
server = socket.create_server(("127.0.0.1", 3129))
while connection := server.accept()[0]:
    with connection:
        request = connection.recv(65536)
        connection.sendall(b"HTTP/1.1 403 No\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(request)
                           + request)
"""


@pytest.fixture
def world(office):
    return office


@pytest.mark.parametrize("rule", ["app.example.test", "GET,PUT http://app.example.test/**"])
def test_requests_go_to_the_proxy_once_they_are_judged(box, world, seen, rule):
    offset = len(world.proxy_log.read_text())
    done = box.sh(
        """
        url=http://app.example.test
        head -c 300000 /dev/zero >big
        get="-so /dev/null -w %{http_code},%{num_connects}\\n"
        curl $get $url/a --next $get -T big $url/b \\
            --next $get -H 'Host: wiki.example.test' $url/c \\
            --next $get --request-target http://wiki.example.test/d $url
        """,
        *("--allow", rule),
        env=PROXY,
    )
    assert done.lines == ["200,1", "200,0", "403,0", "403,0"]
    first, second = seen("web")
    assert second["sha256"] == hashlib.sha256(bytes(300000)).hexdigest()
    assert "tinyproxy" in first["headers"]["via"] and "proxy-authorization" not in first["headers"]
    assert "wiki" not in world.proxy_log.read_text()[offset:]


def test_what_is_not_http_is_still_refused_and_never_reaches_the_proxy(box, world, seen):
    offset = len(world.proxy_log.read_text())
    done = box.python(
        """
        print(attempt("echo.example.test", 80, b"GET http://wiki.example.test/\\r\\n\\r\\n"))
        print(attempt("private.example.test", 80, b"GET / HTTP/1.0\\r\\n\\r\\n"))
        """,
        *("--allow", "echo.example.test", "--allow", "private.example.test"),
        prelude=CONNECT,
        env=PROXY,
    )
    assert done.lines == ["reset", "reset"] and not seen("tcp") and not seen("web")
    assert "GET" not in world.proxy_log.read_text()[offset:]
    assert "status 403" in done.find(target="echo.example.test:80")[0]["error"]
    assert done.find(target="private.example.test:80", rule="private-address")


def test_the_proxys_password_does_not_come_back_in_its_error_page(box, world):
    proxy = world.serve(3129, "python3", "-c", QUOTING_PROXY)
    try:
        done = box.sh("curl -s -X TRACE -H 'Max-Forwards: 0' -H 'Upgrade: websocket' "
                      "http://app.example.test:8080/a",
                      "--allow", "app.example.test:8080",
                      env={"HTTPS_PROXY": "http://name:pass-word@127.0.0.1:3129"})
    finally:
        proxy.terminate()
        proxy.wait()
    assert done.lines[0] == "TRACE http://app.example.test:8080/a HTTP/1.1"
    assert "Proxy-Authorization: Basic removed-by-bailey" in done.lines
    assert CREDENTIALS not in done.everything
    assert "Max-Forwards" not in done.stdout and "Upgrade" not in done.stdout
