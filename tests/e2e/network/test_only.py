"""A secret with `only`: its hosts are sent no other credential."""

import base64
import json
import shlex

import pytest

from box import CONNECT, Box
from services import TOKEN

pytestmark = pytest.mark.host

THEIRS = "sk-theirs-0123456789abcdef"
OWN = '-H "Authorization: Bearer $TOKEN"'

ALLOWED = [
    "", OWN, '-H "X-Api-Key: $TOKEN"', f'{OWN} -H "X-Api-Key: $SECOND"', '-u "user:$TOKEN"',
    '-u "$TOKEN:"', '-u "$SECOND:$TOKEN"', '-u "someone.else@example.test:$TOKEN"',
    '-H "Authorization: token $TOKEN"', '-b "session=$TOKEN; theme=dark"',
    f"{OWN} -H 'Idempotency-Key: 0123456789abcdef0123' -H 'X-Session-Id: 0123456789abcdef0123'",
    f"{OWN} -G -d max_tokens=5 -d pageToken=0123456789abcdef0123 -d author=a -d q=key",
    '-H "Sec-WebSocket-Protocol: chat, openai-insecure-api-key.$TOKEN, realtime-v1"',
    f"{OWN} -d api_key={THEIRS}",  # a body is not seen
]
REFUSED = [
    f"-H 'Authorization: Bearer {THEIRS}'", f"{OWN} -H 'authorization: Bearer {THEIRS}'",
    f'-H "Authorization: Bearer $TOKEN, Bearer {THEIRS}"', f'-H "Authorization: {THEIRS} $TOKEN"',
    f'-H "X-Api-Key: $TOKEN,{THEIRS}"', f'-H "X-Odd: $TOKEN" -H "x_odd: {THEIRS}"',
    f'-H "X-Odd: {THEIRS} $TOKEN"', f"-H 'X-Odd: Bearer {THEIRS}'",
    *(f"{OWN} -H '{name}: {THEIRS}'" for name in
      ["X-Api-Key", "api-key", "x_goog_api_key", "PRIVATE-TOKEN", "X-Auth", "X-Vault-Token"]),
    f"-u user:{THEIRS}", f'-u "{THEIRS}:$TOKEN"', f'-u "$TOKEN:{THEIRS}"',
    f"{OWN} -b session=a", f"{OWN} -b 'theme=dark; d={THEIRS}'",
    f"{OWN} -H 'Sec-WebSocket-Protocol: bearer, {THEIRS}'",
    *(f"{OWN} -G -d {shlex.quote(query + THEIRS)}" for query in
      ["key=", "a=b&access_token=", "%6Bey=", "apiKey=", "a=b;token=", "user[password]=", "$key="]),
    f'{OWN} -G -d "key=$TOKEN" -d key={THEIRS}',
]


def policy(only=True, to="app.example.test", **more):
    secrets = {"TOKEN": {"from": "env:TOKEN", "to": [to], "only": only},
               "SECOND": {"from": "command:echo second", "to": [to]}}
    return {"secrets": secrets, **more}


def script(options, url="https://app.example.test/a"):
    return "".join(f"curl -so /dev/null -w '%{{http_code}}\\n' {each} {url}\n" for each in options)


@pytest.fixture
def box(world, user):
    return Box(world, user)


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_only_the_sandboxs_own_credential_is_sent(box, seen, version):
    options = [f"{version} {each}" for each in ALLOWED + REFUSED]
    done = box.sh(script(options), policy=policy())
    assert dict(zip(options, done.lines)) == dict(
        zip(options, ["200"] * len(ALLOWED) + ["403"] * len(REFUSED)))
    assert len(seen("web")) == len(ALLOWED) and len(done.denials()) >= len(REFUSED)
    assert len([each for each in done.denials() if ".yaml:" in each["rule"]]) == len(REFUSED)
    assert THEIRS not in json.dumps([done.events, done.receipt, done.stderr])


def test_without_only_each_of_those_is_sent(box):
    assert box.sh(script(REFUSED), policy=policy(only=False)).lines == ["200"] * len(REFUSED)


def test_the_refusal_says_why_and_policy_why_agrees(box):
    done = box.sh(f"curl -s -H 'X-Api-Key: {THEIRS}' https://app.example.test/a?b", policy=policy())
    reply = json.loads(done.stdout)
    assert reply["message"] == (
        "the header x-api-key holds a credential that is not the sandbox's own")
    assert "remove 'only'" in reply["remedy"] and done.denials()[0]["error"] == reply["message"]
    flags = ("-p", box.caller.policy(**policy()))
    assert box.caller.why(*flags, "GET", "https://app.example.test/?key=a")["verdict"] == "deny"
    assert box.caller.why(*flags, "GET", "https://app.example.test/?q=a")["verdict"] == "allow"


def test_no_other_way_to_the_host_carries_one(box, seen):
    """The secret names one port. The others would be tunnels."""
    code = f"""
        import http.client
        def get(kind, host, port, target="/", **headers):
            connection = kind(host, port, timeout=20)
            connection.request("GET", target, headers=headers)
            return connection.getresponse().status
        tls, plain = http.client.HTTPSConnection, http.client.HTTPConnection
        app = "app.example.test"
        print(get(tls, app, 443, Authorization="{THEIRS}"), get(plain, app, 80, Token="{THEIRS}"),
              get(plain, "host-proxy", 9090, "/?key=a", **{{"X-Forward-To": "https://" + app}}),
              get(tls, app, 443), get(tls, "six.example.test", 443, Authorization="{THEIRS}"),
              attempt(app, 7000)[:4])
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.settimeout(20)
        datagrams.connect((app, 7001))
        datagrams.send(b"ping")
        try:
            print(datagrams.recv(9).decode())
        except ConnectionRefusedError:
            print("refused")
    """
    net = {"allow": ["app.example.test", "app.example.test:7000", "udp://app.example.test:7001",
                     "six.example.test"]}
    with_only, without = (
        box.python(code, prelude=CONNECT, policy=policy(only, "app.example.test:8443", net=net))
        for only in (True, False))
    assert with_only.lines == ["403 403 403 200 200 HTTP", "refused"]
    assert without.lines == ["200 200 200 200 200 ping", "ping"]


def test_userinfo_trailers_and_the_hosts_cookies_carry_none(box, seen):
    done = box.python(
        f"""
        import socket, ssl
        for request in (
            "GET https://user:{THEIRS}@app.example.test/ HTTP/1.1\\r\\n"
            "Connection: close\\r\\n\\r\\n",
            "GET / HTTP/1.0\\r\\nHost: {THEIRS}@app.example.test\\r\\n\\r\\n",
            "POST /cookie HTTP/1.1\\r\\nConnection: close\\r\\n"
            "Transfer-Encoding: chunked\\r\\n\\r\\n"
            "0\\r\\nAuthorization: {THEIRS}\\r\\n\\r\\n",
        ):
            peer = ssl.create_default_context().wrap_socket(
                socket.create_connection(("app.example.test", 443), 20),
                server_hostname="app.example.test")
            peer.sendall(request.encode())
            reply = peer.makefile().read()
            print(reply[9:12], "Set-Cookie" in reply)
        """,
        policy=policy(),
    )
    assert done.lines == ["400 False", "400 False", "200 False"]
    assert len(seen("web")) == 1 and not seen("trailer")


def test_a_secrets_own_header_is_added_and_never_replaces_another_key(box, seen):
    rules = policy()
    rules["secrets"]["TOKEN"]["header"] = "X-Odd: id=7, pass={}"
    options = ["", '-H "X-Odd: id=7, pass=$TOKEN"', f"-H 'X-Odd: id=7, pass={THEIRS}'"]
    assert box.sh(script(options), policy=rules).lines == ["200", "200", "403"]
    assert [note["headers"]["x-odd"] for note in seen("web")] == [f"id=7, pass={TOKEN}"] * 2


@pytest.mark.extra
def test_git_pip_and_npm_work_under_it(box, seen):
    box.sh(
        """
        git clone -q "https://user:$TOKEN@api.example.test/git/public.git"
        python3 -m pip install -q --disable-pip-version-check --target site \\
            --index-url "https://user:$TOKEN@api.example.test/simple/" native
        echo "//api.example.test/npm/:_authToken=$TOKEN" >.npmrc
        npm install --silent --no-audit --no-update-notifier --prefix . \\
            --registry https://api.example.test/npm/ @scope/pkg
        """,
        "--level", "low", policy=policy(to="api.example.test"),
    )
    basic = base64.b64encode(f"user:{TOKEN}".encode()).decode()
    assert {note["authorization"] for note in seen("nginx")} >= {
        f"Basic {basic}", f"Bearer {TOKEN}"}


def test_audit_mode_reports_it_and_lets_it_through(box):
    done = box.sh(script(REFUSED[:1]), policy=policy(mode="audit"))
    assert done.lines == ["200"] and done.find(kind="http", verdict="would-deny")


def test_diff_takes_its_loss_for_a_widening(user):
    def diff(old, new):
        return user.verb("policy", "diff", user.policy(**old), user.policy(**new))

    lost, gained = diff(policy(), policy(False)), diff(policy(False), policy())
    assert lost.returncode == 1 and "widened: app.example.test can now be sent cred" in lost.stdout
    assert gained.returncode == 0 and "narrowed: app.example.test can no longer" in gained.stdout
    assert diff(policy(), {"net": {"allow": ["app.example.test"]}}).returncode == 1
    assert diff(policy(), {"version": 1}).returncode == diff(policy(), policy()).returncode == 0
    assert "true or false" in user.verb("policy", "check", user.policy(**policy("maybe"))).stderr
