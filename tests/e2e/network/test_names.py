"""Records other than addresses, and the host's search domains."""

import json

import pytest

from box import CONNECT
from office import LONG_TEXTS, PROXY, WEB
from services import TOKEN

pytestmark = pytest.mark.host

STATUS = "status() { dig \"$@\" | sed -n 's/.*status: \\([A-Z]*\\).*/\\1/p'; }\n"
FETCH = "fetch() { curl -so /dev/null -w '%{http_code}\\n' \"$@\" || true; }\n"


@pytest.fixture
def world(office):
    return office


def asked(seen):
    return {note["name"] for note in seen("dns")}


@pytest.mark.parametrize("how", ["+notcp", "+tcp"])
def test_records_come_back_and_no_real_address_does(box, seen, how):
    done = box.sh(
        f"""
        for type in MX CAA HTTPS NS; do dig {how} +short c.example.test $type; done
        dig {how} +short alias.example.test TXT
        status {how} none.example.test TXT
        status {how} c.example.test SRV
        status {how} host.bailey.internal TXT
        dig {how} c.example.test MX c.example.test ANY _db._tcp.c.example.test SRV
        """,
        *("--allow", "*.example.test", "--allow", "host.bailey.internal"),
        prelude=STATUS,
    )
    assert done.lines[:3] == ["10 app.example.test.", '0 issue "ca.test"', '"hello"']
    assert done.lines[3:6] == ["NXDOMAIN", "NOERROR", "NOERROR"]
    assert "1 2 80 app.example.test." in done.stdout and WEB not in done.stdout
    assert {note["type"] for note in seen("dns")} == {"MX", "CAA", "NS", "TXT", "SRV"}
    assert all(name.endswith(".example.test") for name in asked(seen))


def test_a_long_answer_is_truncated_over_udp_and_whole_over_tcp(box):
    done = box.sh(
        """
        dig +ignore long.example.test TXT | grep -o 'flags: qr aa tc.*ANSWER: [0-9]*'
        dig +short long.example.test TXT
        """,
        *("--allow", "long.example.test"),
    )
    assert done.lines[0].endswith("ANSWER: 2") and done.lines[1:] == LONG_TEXTS


def test_a_service_name_must_be_listed_itself(box, seen):
    script = "dig +short _db._tcp.c.example.test SRV"
    refused = box.sh(script, "--allow", "c.example.test")
    assert not refused.lines and not seen("dns")
    assert refused.denials()[0]["remedy"] == "add --allow _db._tcp.c.example.test"
    listed = box.sh(script, "--allow", "_db._tcp.c.example.test")
    assert listed.lines == ["1 2 80 app.example.test."]


def test_queries_count_against_the_upload_budget(box, seen):
    done = box.sh(
        "for type in TXT CAA NS; do status c.example.test $type; done",
        policy={"net": {"allow": ["*.example.test"]}, "limits": {"upload": "40"}},
        prelude=STATUS,
    )
    assert done.lines == ["NOERROR", "NOERROR", "SERVFAIL"] and len(seen("dns")) == 2
    assert {event["remedy"] for event in done.denials()} == {"raise limits.upload"}


def test_a_wildcard_completes_one_label_in_the_hosts_order_and_no_other_name(box, seen):
    done = box.python(
        """
        import dnslib, ssl
        context = ssl._create_unverified_context()
        request = b"GET / HTTP/1.0\\r\\nHost: %s\\r\\n\\r\\n"
        for name in "wiki", "both", "none", "evil.test":
            print(attempt(name, 80, request % name.encode())[:12].strip())
        print(attempt("evil.test.example.test", 80, request % b"evil.test")[:12])
        for dialled, name in ("wiki", "wiki"), ("evil.test.example.test", "evil.test"):
            try:
                plain = socket.create_connection((dialled, 443))
                print(bool(context.wrap_socket(plain, server_hostname=name)))
            except OSError:
                print("refused")
        query = dnslib.DNSRecord.question("_db._tcp.c", "SRV")
        print(dnslib.DNSRecord.parse(query.send("198.18.0.1", timeout=20)).a.rdata)
        """,
        *("--allow", "*.example.test", "--allow", "*.first.test"),
        prelude=CONNECT,
    )
    # The first domain's `both` is a server that echoes, which is no valid reply.
    assert done.lines[:4] == ["HTTP/1.1 200", "HTTP/1.1 502", "gaierror", "gaierror"]
    assert done.lines[4:] == ["HTTP/1.1 403", "True", "refused", "1 2 80 app.example.test."]
    assert not {"both.example.test", "evil.test", "wiki"} & asked(seen)
    assert done.find(kind="dns", target="none", remedy="add --allow none")


@pytest.mark.parametrize("rule", ["wiki.deep.example.test", "wiki.deep"])
def test_a_short_name_with_a_dot_works_where_either_form_is_listed(box, rule):
    assert box.sh("fetch http://wiki.deep/", "--allow", rule, prelude=FETCH).lines == ["200"]


def test_a_listed_short_name_is_completed_and_what_it_leads_to_is_judged(box, seen):
    done = box.sh("fetch http://wiki/; fetch http://private/; dig +short c TXT",
                  *("--allow", "wiki", "--allow", "private", "--allow", "c"), prelude=FETCH)
    assert done.lines == ["200", "000", '"hello"']
    assert {event["rule"] for event in done.denials()} == {"private-address"}


@pytest.mark.parametrize("allow, block", [
    ("wiki", "wiki.example.test"), ("wiki", "*.example.test:80"),
    ("wiki", "http://wiki.example.test/a"), ("*.example.test", "wiki.example.test"),
    ("wiki.example.test", "wiki"), ("wiki.example.test", "http://wiki.example.test/a"),
])
def test_a_deny_rule_on_either_form_holds(box, seen, allow, block):
    done = box.sh("fetch http://wiki/a", "--allow", allow, "--block", block, prelude=FETCH)
    assert done.lines in (["000"], ["403"]) and not seen("web")
    assert {event["rule"] for event in done.denials()} == {f"--block {block}"}
    assert block not in asked(seen)


def test_an_update_that_denies_the_completed_name_ends_its_connections(box):
    code = """
        import sys
        connection = socket.create_connection(("echo", 80))
        for line in sys.stdin:
            try:
                connection.sendall(b"\\0ping")
                print(connection.recv(9)[1:].decode(), flush=True)
            except ConnectionError:
                print("reset", flush=True)
    """
    with box.live(code, "--allow", "echo", prelude=CONNECT) as live:
        assert live.ask() == "ping"
        sandbox = json.loads(box.call("ps", "--json"))[0]["sandbox"]
        box.call("update", sandbox, "--block", "echo.example.test")
        assert live.ask() == "reset"


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_secret_goes_only_to_its_own_name(box, seen, version):
    script = f'fetch {version} -H "Authorization: Bearer $TOKEN" https://wiki/'
    assert box.sh(script, "--secret", "TOKEN@wiki.example.test", prelude=FETCH).lines == ["200"]
    (sent,) = (note["headers"] for note in seen("web"))
    assert (sent["host"], sent["authorization"]) == ("wiki.example.test", f"Bearer {TOKEN}")
    short = box.sh(script, "--secret", "TOKEN@wiki", "--allow", "wiki", prelude=FETCH)
    assert short.lines == ["502"] and len(seen("web")) == 1
    assert "cannot resolve" in short.find(kind="connect")[0]["error"]


def test_the_hosts_proxy_is_given_the_listed_name(box, world):
    offset = len(world.proxy_log.read_text())
    done = box.sh("fetch http://wiki/", "--allow", "wiki.example.test", env=PROXY, prelude=FETCH)
    assert done.lines == ["200"]
    assert "GET http://wiki.example.test/" in world.proxy_log.read_text()[offset:]
