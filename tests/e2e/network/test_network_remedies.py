"""A property: each remedy that is printed for a refusal in the network works when it is followed.

A remedy goes through a real shell, as it does when it is pasted. One may lead to the next, since a
name is refused before its port is known, and a port before the address behind it.
"""

import json
import random
import re
from typing import NamedTuple

import pytest

from harness import PATIENCE, WHOLE

pytestmark = pytest.mark.host

# Makes each attempt in its arguments, and prints whether the server answered.
CLIENT = """
import json, socket, sys
def attempt(kind, host, port, method="", path=""):
    if kind == "udp":
        family, *_, address = socket.getaddrinfo(host, port)[0]
        connection = socket.socket(family, socket.SOCK_DGRAM)
        connection.connect(address)
    else:
        connection = socket.create_connection((host, port))
    connection.settimeout(20)
    if not method:
        connection.send(b"\\0")
        return connection.recv(9) == b"\\0"
    if kind == "https":
        import _ssl
        context = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, _ssl.CERT_NONE
        connection.setblocking(True)
        tls = context._wrap_socket(connection, False, host)
        tls.do_handshake()
        send, receive = tls.write, tls.read
    else:
        send, receive = connection.sendall, connection.recv
    send(f"{method} {path} HTTP/1.0\\r\\n\\r\\n".encode("latin-1"))
    return receive(12)[9:] == b"200"
for words in sys.argv[1:]:
    try:
        print(attempt(*json.loads(words)))
    except OSError:
        print(False)
"""

NAMES = ["app.example.test", "six.example.test", "private.example.test", "loop.example.test",
         "host.bailey.internal"]
ADDRESSES = ["192.0.2.11", "2001:db8::11", "10.9.0.1"]
METHODS = ["GET", "POST", "QUERY", "M-SEARCH", "get", "X.1", "A'B", "$A", "1", "L" * 70]
SEGMENTS = ["a", "it's", "$HOME", "`id`", "a*b", "**", '"q"', "back\\slash", "caf\xc3\xa9", "\xff",
            "%2f", "%zz", "%", "a;b=c", "!1", "{a,b}", "[1]", "", "a&b|c", "~", "x" * 1100]
SECRET = ("--secret", "TOKEN@app.example.test")
NARROW = ("--allow", "GET https://app.example.test/kept")
KEPT = ("https", "app.example.test", 443, "GET", "/kept")


class Case(NamedTuple):
    flags: tuple
    attempt: tuple
    kept: tuple = ()  # what the flags allow, and must go on allowing


def any_connection(dice):
    kind = dice.choice(["tcp", "udp"])
    attempt = (kind, dice.choice(NAMES + ADDRESSES), 7000 if kind == "tcp" else 7001)
    blocked = ("--block", f"[{attempt[1]}]" if ":" in attempt[1] else attempt[1])
    return Case(dice.choice([SECRET, NARROW]) + dice.choice([(), (), blocked]), attempt, KEPT)


def any_request(dice):
    path = "/" + "/".join(dice.sample(SEGMENTS, 3)) + dice.choice(["", "?q='\xc3\xa9"])
    kind, port = dice.choice([("https", 443), ("http", 80)])
    flags = NARROW + ("--allow", "GET http://app.example.test/kept") + dice.choice([(), SECRET])
    return Case(flags, (kind, "app.example.test", port, dice.choice(METHODS), "/echo" + path), KEPT)


def question(attempt):
    kind, host, port, *request = attempt
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if not request:
        return f"{kind}://{authority}"
    return f"{request[0]} {kind}://{authority}{request[1]}".encode("latin-1").decode(
        errors="surrogateescape")


def in_shell(box, verb, pasted, *words):
    script = f'bailey=$1; shift; exec "$bailey" {verb} {pasted} "$@"'
    process = box.bailey(*words, program=("bash", "-c", script, "bash"))
    return process.communicate(timeout=PATIENCE)


def follow(case, attempt):
    """Applies each remedy that `attempt` returns, until it returns None."""
    flags, pasted, remedies = case.flags, "", []
    while remedy := attempt(flags, pasted):
        assert remedy not in remedies and len(remedies) < 4, (case, remedies, remedy)
        remedies.append(remedy)
        if remedy.startswith("remove or narrow "):
            flags = flags[:flags.index("--block")]
        else:
            assert remedy.startswith("add --allow "), (case, remedy)
            pasted += remedy.removeprefix("add")
    assert remedies, f"{case} was never refused"
    return flags, pasted


def check(box, case):
    attempts = [json.dumps(each) for each in (case.attempt, case.kept) if each]

    def run(flags, pasted):
        command = ("python3", "-ISc", CLIENT, *attempts)
        out, errors = in_shell(box, "run", pasted, *flags, "--", *command)
        assert out.split()[1:] == ["True"] * bool(case.kept) or "--block" in flags, (case, errors)
        return None if out.startswith("True") else find_remedy(errors)

    def why(flags, pasted):
        out, errors = in_shell(box, "policy why", pasted, *flags, "connect", question(case.attempt))
        return None if out.startswith("allow") else find_remedy(out + errors)

    def find_remedy(text):
        found = re.search(r"remedy: (.*)", text)
        assert found, (case, text)
        return found[1]

    follow(case, run)
    # `policy why` looks nothing up, so it cannot know of a private address behind a name.
    remedy = run(*follow(case, why))
    assert not remedy or re.fullmatch(r"add --allow (udp://)?(10\.9|127\.0)\.0\.1:\d+", remedy)


@pytest.mark.parametrize("make", [any_connection, any_request])
def test_each_remedy_works_when_it_is_followed(box, make):
    for seed in range(200 if WHOLE else 7):
        check(box, make(random.Random(f"{seed} {box.is_root}")))


def test_a_remedy_beside_a_secret_does_not_close_the_rest_of_its_host(box):
    url = "https://app.example.test:8443/a"
    done = box.sh(f"curl -s -H 'X-Forward-To: {url}' http://host-proxy:9090/", *SECRET)
    remedy = json.loads(done.stdout)["remedy"]
    assert remedy == "add --allow app.example.test:8443"
    assert remedy in box.call("policy", "why", *SECRET, "GET", url, status=1)
    assert in_shell(box, "policy why", remedy[3:], *SECRET, "POST", "https://app.example.test/b")[
        0].startswith("allow")


def test_no_flag_is_offered_that_could_not_work(box):
    done = box.sh("dig +short localhost; curl -s http://198.18.9.9/ || true", *SECRET)
    said = done.stderr + "".join(box.call("policy", "why", "connect", target, status=1)
                                 for target in ("198.18.9.9:80", "host-proxy:1"))
    assert said.count("remedy: ") == 4 and "--allow" not in said
