"""What ordinary clients send gives the same result inside as outside."""

import json
import ssl

import pytest

from office import PROXY

BROWSERS = ["/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"]
OPENED = ("--allow", "https://app.example.test/**")


@pytest.fixture
def world(office):
    return office


@pytest.mark.lsm
def test_a_query_in_raw_utf8_arrives_as_it_was_sent(box, seen):
    box.sh("curl -sSf 'http://app.example.test/?q=café'", "--allow", "app.example.test")
    assert [note["path"].encode("latin-1").decode() for note in seen("web")] == ["/?q=café"]


@pytest.mark.lsm
def test_srv_and_txt_records_of_a_listed_name_are_answered(box):
    script = "dig +short +time=20 _db._tcp.c.example.test SRV c.example.test TXT"
    done = box.sh(script, "--allow", "*.example.test")
    assert done.lines == ["1 2 80 app.example.test.", '"hello"']


@pytest.mark.lsm
def test_a_short_name_reaches_the_listed_name_that_the_host_makes_of_it(box, seen):
    done = box.sh("curl -sSf -o /dev/null http://wiki/; cat /etc/resolv.conf",
                  "--allow", "wiki.example.test")
    assert [note["headers"]["host"] for note in seen("web")] == ["wiki"]
    assert {note["name"] for note in seen("dns")} == {"wiki.example.test"}
    assert "nameserver" in done.stdout and ".test" not in done.stdout and not done.denials()


@pytest.mark.lsm
def test_plain_http_passes_a_proxy_that_tunnels_only_to_443(box, world):
    offset = len(world.proxy_log.read_text())
    done = box.sh("curl -sSf http://app.example.test/a?b", "--allow", "app.example.test", env=PROXY)
    assert json.loads(done.stdout)["path"] == "/a?b"
    assert "GET http://app.example.test/a?b" in world.proxy_log.read_text()[offset:]
    assert not [event for event in done.events if "error" in event]


@pytest.mark.lsm
def test_each_browsers_policy_holds_the_certificates_of_the_bundle(box):
    files = " ".join(f"{folder}/policies/managed/bailey.json" for folder in BROWSERS)
    done = box.sh(f"for each in {files}; do tr -d '\\n' <$each; echo; done; cat $SSL_CERT_FILE",
                  *OPENED)
    policies = [json.loads(line) for line in done.lines[:3]]
    bundle = "".join(done.lines[3:]).replace(ssl.PEM_FOOTER, "").split(ssl.PEM_HEADER)[1:]
    assert len(bundle) == 2 and policies == [{"CACertificates": bundle}] * 3
    alone = box.sh(f"cat {files.split()[0]}", *OPENED, env={"SSL_CERT_FILE": ""})
    assert len(json.loads(alone.stdout)["CACertificates"]) == 1


@pytest.mark.host
@pytest.mark.extra
@pytest.mark.parametrize("grant", ["/etc/chromium.d", "/etc"])
def test_chromium_trusts_an_opened_host_and_a_tunnelled_one(box, seen, grant):
    page = box.caller.file("page.html", """
        <iframe src="https://app.example.test/opened"></iframe>
        <iframe src="https://wiki.example.test/tunnelled"></iframe>""")
    box.sh(f"chromium --headless --no-sandbox --disable-gpu --dump-dom file://{page}",
           *OPENED, "--allow", "wiki.example.test", "--read", page, "--read", grant)
    assert {"/opened", "/tunnelled"} <= {note["path"] for note in seen("web")}
