"""Secrets: the server gets the real value, and the sandbox never does."""

import base64
import json

import pytest

import services
from services import BASIC, TOKEN

pytestmark = pytest.mark.host

API = ("--secret", "TOKEN@api.example.test")
APP = ("--secret", "TOKEN@app.example.test")
BEARER = '-H "Authorization: Bearer $TOKEN"'

# Everything that the sandbox can read of its own, to be searched outside.
DUMP = """
    env
    cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n'
    find . /tmp "$HOME" $SSL_CERT_FILE /dev/shm -type f -size -300k -exec cat {} + |
        tr -cd '[:graph:]'
"""


@pytest.mark.extra
def test_git_pip_npm_and_a_chat_work_and_the_token_is_nowhere_inside(box, world, seen):
    repository = services.make_repository(world, f"{box.name}.git")
    done = box.sh(
        f"""
        git clone -q "https://user:$TOKEN@api.example.test/git/{box.name}.git" clone
        head -c 3000000 /dev/urandom >clone/new
        git -C clone add new
        git -C clone -c user.name=test -c user.email=test@example.test commit -qm pushed
        git -C clone push -q
        python3 -m pip install -q --disable-pip-version-check --target site \\
            --index-url "https://user:$TOKEN@api.example.test/simple/" native
        PYTHONPATH=site python3 -c 'import native; print(native.answer)'
        echo "//api.example.test/npm/:_authToken=$TOKEN" >.npmrc
        npm install --silent --no-audit --no-update-notifier --prefix . \\
            --registry https://api.example.test/npm/ @scope/pkg
        node -p 'require("@scope/pkg").n'
        curl -sSfN {BEARER} -d '{{"stream": true}}' https://api.example.test/events | grep -c data
        curl -sSi {BEARER} https://api.example.test/echo
        {DUMP}
        """,
        *(*API, "--level", "low"),
    )
    assert done.lines[:3] == ["42", "42", "3"]
    assert world.call("git", "-C", repository, "log", "-1", "--format=%s") == "pushed\n"
    sent = {(note["path"].split("/")[1], note["authorization"]) for note in seen("nginx")}
    assert sent >= {("git", f"Basic {BASIC}"), ("simple", f"Basic {BASIC}")}
    assert sent >= {("npm", f"Bearer {TOKEN}"), ("events", f"Bearer {TOKEN}")}
    assert "TOKEN=bailey_" in done.stdout and "_authToken=bailey_" in done.stdout
    for secret in (TOKEN, BASIC, "PRIVATE KEY", "PRIVATEKEY"):
        assert secret not in done.everything
    uses = len(done.find(kind="secret", target="TOKEN"))
    assert uses >= 8 and done.receipt["secrets_used"] == [{"name": "TOKEN", "uses": uses}]


def test_the_gateways_chain_passes_strict_verification(box):
    name = "a" * 60 + ".example.test"
    done = box.sh(
        f"""
        openssl s_client -connect {name}:443 </dev/null 2>/dev/null | openssl x509 >leaf.pem
        openssl verify -x509_strict -purpose sslserver -verify_hostname {name} leaf.pem
        openssl x509 -in leaf.pem -noout -issuer
        """,
        *("--secret", "TOKEN@*.example.test"),
    )
    assert done.lines[0] == "leaf.pem: OK" and "bailey sandbox" in done.lines[1]


@pytest.mark.extra
def test_each_client_verifies_an_opened_and_a_tunnelled_host(box):
    done = box.sh(
        """
        cat >Get.java <<'END'
        import java.net.*; import java.net.http.*;
        class Get { public static void main(String[] urls) throws Exception {
            for (String url : urls)
                System.out.print(HttpClient.newHttpClient().send(HttpRequest.newBuilder(
                    URI.create(url)).build(), HttpResponse.BodyHandlers.ofString()).body());
        } }
        END
        set -- https://api.example.test/hello https://other.example.test/hello
        java Get.java "$@"
        curl -sS "$@"
        python3 -c 'import sys; from urllib.request import *
        for url in sys.argv[1:]: print(urlopen(url).read().decode(), end="")' "$@"
        node -e '(async () => { for (const url of process.argv.slice(1))
            process.stdout.write(await (await fetch(url)).text()) })()' "$@"
        for url; do git ls-remote "${url%hello}public/public.git" main | cut -f 2; done
        for url; do curl -svo /dev/null $url 2>&1 | grep -o 'issuer: CN=[a-z]*'; done
        """,
        *(*API, "--allow", "other.example.test"),
    )
    assert done.lines[:8] == ["hello from api.example.test", "hello from other.example.test"] * 4
    assert done.lines[8:] == ["refs/heads/main"] * 2 + ["issuer: CN=bailey", "issuer: CN=test"]


def test_the_hosts_own_store_is_the_default_and_a_key_in_a_store_stays_outside(box, world, seen):
    script = 'curl -s https://app.example.test/; echo; grep -c -e BEGIN -e KEY "$SSL_CERT_FILE"'
    default = box.sh(script, *APP, env={"SSL_CERT_FILE": ""})
    assert "certificate" in json.loads(default.lines[0])["message"] and not seen("web")
    parts = ["/etc/ssl/certs/ca-certificates.crt", "wrong.pem", "ca.pem"]
    store = box.caller.file("store", "".join((world.folder / part).read_text() for part in parts))
    joined = box.sh(script, *APP, env={"SSL_CERT_FILE": str(store)})
    assert int(joined.lines[-1]) == int(default.lines[-1]) + 2 and len(seen("web")) == 1
    empty = box.sh("true", *APP, env={"SSL_CERT_FILE": "/dev/null"}, status=125)
    assert "/dev/null: it holds no certificate" in empty.stderr


def test_the_placeholder_is_swapped_in_headers_only(box, seen):
    done = box.sh(
        'echo $TOKEN; curl -sSf -H "X-Key: a $TOKEN b" -d "said $TOKEN" '
        '"https://app.example.test/echo/$TOKEN?k=$TOKEN"',
        *APP,
    )
    placeholder, (request,) = done.lines[0], seen("web")
    assert request["headers"]["x-key"] == f"a {TOKEN} b"
    assert request["body"] == f"said {placeholder}"
    assert request["path"] == f"/echo/{placeholder}?k={placeholder}"


@pytest.mark.parametrize("route", ["--http1.1 https://app", "--http2 https://api"])
def test_a_reply_that_echoes_the_value_carries_the_placeholder(box, seen, route):
    done = box.sh(
        f"""
        echo $TOKEN
        get() {{ path=$1; shift; curl -sS "$@" {route}.example.test/$path; echo; }}
        get echo {BEARER} -w '\\n%header{{x-echo}}\\n%header{{content-length}} %{{size_download}}'
        get echo -u "user:$TOKEN"
        get drip {BEARER}
        get gzip {BEARER} --compressed
        get gzip?pad=30000000 {BEARER} | tr -d ' '
        get big?blocks=3 {BEARER} | tail -c $((${{#TOKEN}} + 1))
        get decoded -u "user:$TOKEN"
        get gzip?as=br {BEARER}
        """,
        *(*APP, *API),
    )
    placeholder, body, header, lengths, basic, drip, *rest = done.lines
    packed, bomb, big, decoded, opaque, _ = rest
    bearer = f"Bearer {placeholder}"
    assert json.loads(body)["headers"]["authorization"] == header == drip == bearer
    assert json.loads(packed)["headers"]["authorization"] == bearer
    assert len(set(lengths.split())) == 1 and placeholder in bomb and big == placeholder
    sent = base64.b64encode(f"user:{placeholder}".encode()).decode()
    assert json.loads(basic)["headers"]["authorization"] == f"Basic {sent}"
    assert decoded.count(placeholder) == 3 and json.loads(opaque)["error"] == "failed"
    assert TOKEN not in done.everything and BASIC not in done.everything
    assert {note["headers"]["authorization"] for note in seen("web")} == {
        f"Bearer {TOKEN}",
        f"Basic {BASIC}",
    }


@pytest.mark.parametrize(
    "name, cause",
    [("wrong", "hostname mismatch"), ("expired", "has expired"), ("stranger", "certificate")],
)
def test_an_upstream_with_a_bad_certificate_gets_no_request(box, seen, name, cause):
    done = box.sh(
        f"""
        curl -sk {BEARER} -w '%{{http_code}}\\n' https://{name}.example.test/
        curl -s -H 'X-Forward-To: https://{name}.example.test/' http://host-proxy:9090/
        """,
        *("--secret", f"TOKEN@{name}.example.test"),
    )
    assert cause in json.loads(done.lines[0])["message"] and done.lines[1] == "502"
    assert cause in json.loads(done.lines[2])["message"] and not seen("web")


def test_a_placeholder_yields_nothing_elsewhere(box, seen):
    others = box.sh("echo $TOKEN", *APP).lines[0]
    done = box.sh(
        f"""
        echo $TOKEN
        send() {{ curl -sSfL -o /dev/null "$@"; }}
        send {BEARER} https://six.example.test/tunnelled
        send {BEARER} https://api.example.test/opened-for-another-secret
        send {BEARER} http://app.example.test/without-tls
        send -H 'Authorization: Bearer {others}' https://app.example.test/from-another-sandbox
        send {BEARER} --location-trusted \\
            'https://app.example.test/redirect?to=https://api.example.test/redirected'
        """,
        *(*APP, "--secret", "OTHER@api.example.test", "--allow", "six.example.test"),
        env={"OTHER": "another-value"},
    )
    own = done.lines[0]
    sent = [note["headers"]["authorization"].split()[1] for note in seen("web")]
    assert own != others and sent == [own, own, own, others, TOKEN, own]


def test_a_header_is_added_when_the_client_sends_nothing(box, seen):
    secret = {"from": "env:TOKEN", "to": ["app.example.test"], "header": "X-Api-Key: key {}"}
    done = box.sh(
        """
        get() { curl -s -o /dev/null -w '%{http_code}\\n' "$@"; }
        get https://app.example.test/v1/a
        get -H 'X-Api-Key: its own' https://app.example.test/v1/a
        get https://app.example.test/admin
        """,
        policy={"secrets": {"KEY": secret}, "net": {"allow": ["https://app.example.test/v1/**"]}},
    )
    assert done.lines == ["200", "200", "403"]
    assert [note["headers"]["x-api-key"] for note in seen("web")] == [f"key {TOKEN}"] * 2


def test_the_forwarder_adds_the_secret_for_its_host_alone(box, seen):
    refused = ["https://app.example.test.other.test/", "https://app.example.test@other.test/"]
    refused += ["https://other.test#@app.example.test", "https://app.example.test:7000/"]
    refused += ["https://app.example.test\\@other.test", "https://192.0.2.11/", "app.example.test"]
    allowed = ["https://APP.example.test:443/a?b", "https://app.example.test"]
    allowed += ["http://app.example.test/plain", "https://six.example.test/no-secret"]
    done = box.sh(
        "for url; do curl -s -o /dev/null -w '%{http_code} ' -H \"X-Forward-To: $url\" "
        "http://host-proxy:9090/own; done",
        *(*APP, "--allow", "six.example.test"),
        arguments=refused + allowed,
    )
    assert done.stdout.split() == ["403"] * len(refused) + ["200"] * len(allowed)
    assert [(note["path"], note["headers"].get("authorization")) for note in seen("web")] == [
        ("/a?b", f"Bearer {TOKEN}"),
        ("/own", f"Bearer {TOKEN}"),
        ("/plain", None),
        ("/no-secret", None),
    ]
    assert {note["name"] for note in seen("dns")} == {"app.example.test", "six.example.test"}
    assert not any("x-forward-to" in note["headers"] for note in seen("web"))
