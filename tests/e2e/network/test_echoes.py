"""A reply cannot give a secret away, whole or by how it is passed on."""

import hashlib
import json
import random

import pytest

from box import Box
from services import TOKEN
from spellings import SPELLINGS

pytestmark = pytest.mark.host

# It has something for every encoding to change.
KEY = 'sk-9f3/Zq+7???>>>~~~ "é😀"&%41\\n=c1d2e4b5a6'
BOTH = ("--secret", "TOKEN@app.example.test", "--secret", "TOKEN@api.example.test")
BEARER = '-H "Authorization: Bearer $TOKEN"'


@pytest.fixture
def box(world, user):
    """Who starts a gateway makes no difference to its filter."""
    return Box(world, user)


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_no_spelling_gets_through_and_each_echo_is_an_event(box, version):
    done = box.sh(
        f"""
        echo $TOKEN
        for as; do
            curl -sSf {version} -D - -H "X-Key: $TOKEN" \\
                "https://app.example.test/spelled?as=$as&piece=5"
            echo ====
        done
        """,
        *BOTH, env={"TOKEN": KEY}, arguments=SPELLINGS,
    )
    placeholder, replies = done.lines[0], done.stdout.split("====\n")
    assert len(replies) == len(SPELLINGS) + 1
    for name, reply in zip(SPELLINGS, replies):
        reply = reply.removeprefix(placeholder)
        assert reply.count(placeholder) == (1 if name == "base64-in-event" else 3), (name, reply)
        text = SPELLINGS[name](KEY.encode()).decode()
        assert text[-14:-4] not in reply and text[-40:-30] not in reply, (name, reply)
    caught = done.find(rule="secret-echo", verdict="deny",
                       error="the reply held the value of TOKEN")
    assert len(caught) == len(SPELLINGS) == done.receipt["denials"][0]["count"]
    assert done.receipt["secrets_used"] == [{"name": "TOKEN", "uses": len(SPELLINGS)}]


def test_text_that_only_resembles_the_key_is_left_alone(box):
    near = KEY[:-1] + "X"
    done = box.sh(
        'near=$1; shift; for as; do curl -sSf -H "X-Key: $near" '
        '"https://app.example.test/spelled?as=$as&piece=999" | sha256sum; done',
        *BOTH, env={"TOKEN": KEY}, arguments=[near, *SPELLINGS],
    )
    assert [line.split()[0] for line in done.lines] == [
        hashlib.sha256(spell(near.encode())).hexdigest() for spell in SPELLINGS.values()]
    assert not done.denials()


def test_neither_a_prefix_nor_basic_authentication_hides_an_echo(box):
    done = box.sh(
        """
        get() { curl -sSf -H "X-Key: $2" "https://app.example.test/spelled?as=$1&piece=9"; echo; }
        get json "%$TOKEN"
        get percent "\\\\u00$TOKEN"
        get url-safe-1 "Basic $(printf "user:$TOKEN" | base64 -w0)"
        """,
        *BOTH, env={"TOKEN": "41/" + TOKEN},
    )
    assert len(done.find(rule="secret-echo")) == 3 and TOKEN not in done.everything


SAY = """
import http.client, os
def say(text, kind="text/plain"):
    gate = os.urandom(8).hex()
    connection = http.client.HTTPSConnection("app.example.test", timeout=20)
    connection.request("GET", f"/say?hex={text.hex()}&gate={gate}&type={kind}")
    reply = connection.getresponse()
    early = reply.read1()
    opener = http.client.HTTPSConnection("app.example.test", timeout=20)
    opener.request("GET", f"/open?gate={gate}")
    assert opener.getresponse().status == 200 and early + reply.read() == text
    return early
"""


def test_what_is_held_back_is_the_same_for_a_right_and_a_wrong_guess(box):
    done = box.python(
        """
        import base64, sys
        for guess in sys.argv[1:]:
            print(say(b"!\\n" + guess.encode()), say(b"!\\n" + base64.b64encode(guess.encode())))
        """,
        *BOTH, prelude=SAY, arguments=[TOKEN[:1], TOKEN[:12], TOKEN[:-1], "z", "z" * 12, "{!}"],
    )
    assert done.lines == [r"b'!\n' b'!\n'"] * 6


def test_whole_lines_and_messages_are_not_held_back(box):
    done = box.python(
        """
        for kind, text in [
            ("text/event-stream", b"data: QmFzZTY0IGF0IHRoZSBlbmQgb2YgaXQ\\r\\n\\r\\n"),
            ("text/event-stream", b": keep-alive\\n"),
            ("application/x-ndjson", b'{"token": "sk-real-"}\\n'),
            ("text/plain", b"built 3f9a07c1d2e4b5a6c8d03f9a07c1d2e4\\n"),
            ("text/plain", b"Receiving objects:  45%\\r"),
            ("application/grpc", b"\\0\\0\\0\\0\\10sk-real-"),
            ("application/vnd.amazon.eventstream", b"\\0\\0\\0\\14sk-real-"),
        ]:
            print(say(text, kind) == text)
        """,
        *BOTH, prelude=SAY,
    )
    assert done.lines == ["True"] * 7


def test_a_websocket_message_in_fragments_between_pings(box):
    done = box.python(
        """
        import asyncio, os
        from websockets.legacy.client import connect
        async def main():
            headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
            url = "wss://app.example.test:8443"
            async with connect(url, extra_headers=headers, compression="deflate") as ws:
                await ws.send("in fragments")
                print(await ws.recv() == headers["Authorization"] + "_", ws.extensions)
        asyncio.run(main())
        """,
        *("--secret", "TOKEN@app.example.test:8443"),
    )
    assert done.lines == ["True []"] and done.find(rule="secret-echo")


def test_the_size_of_a_compressed_echo_is_not_shown(box):
    done = box.sh(
        f"for how in -I -i; do curl -sS $how {BEARER} https://app.example.test/gzip; done", *BOTH)
    assert done.stdout.count("HTTP/2 200") == 2 and "content-length" not in done.stdout


@pytest.fixture(scope="module")
def stored(world):
    """Files of nginx's: one that holds the key far from both ends, and one that does not."""
    folder, noise = world.folder / "www/open", random.Random(1).randbytes(400000)
    folder.mkdir(exist_ok=True)
    (folder / "log").write_bytes(noise + TOKEN.encode() + noise)
    (folder / "noise").write_bytes(noise)
    return noise


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_ranges_cannot_fetch_a_key_in_pieces(box, stored, version):
    done = box.sh(
        f"""
        get() {{ curl -sS {version} "$@" https://api.example.test/open/log; }}
        echo ${{TOKEN}}_
        for at in $(seq 400000 8 400032); do get -r $at-$((at + 7)); done; echo
        get -r 400001- | head -c 39; echo
        get -r -400020 | head -c 20; echo
        get -r 400000-400019,400020-400039 | grep -ao "$TOKEN"
        curl -sS {version} {BEARER} https://app.example.test/piece
        """,
        *BOTH,
    )
    fitted, pieces, opened, suffix, multipart, unasked = done.lines
    assert (pieces, opened, suffix, multipart) == (fitted, fitted[1:], fitted[20:], fitted[:-1])
    assert "is a part that cannot be searched" in json.loads(unasked)["message"]


def test_a_stored_key_is_not_served_without_tls_either(box, stored):
    done = box.sh('curl -sS http://api.example.test/open/log | grep -ac "$TOKEN"', *BOTH)
    assert done.lines == ["1"] and done.find(rule="secret-echo")


def test_a_range_without_a_key_is_what_it_is_outside(box, world, stored):
    script = """
        url=https://api.example.test/open/noise
        show='%{http_code} %header{content-range} %header{content-length}\\n'
        get() { curl -sS -o got -w "$show" "$@" $url; sha256sum <got; }
        for range in 0-0 200000-200099 399990- -10 -900000 5-99999999999999; do get -r $range; done
        get -r 7-9 -H "If-Range: $(curl -sI -o /dev/null -w '%header{etag}' $url)"
        curl -sS -H 'If-Range: "stale"' -r 7-9 $url | sha256sum
        curl -sSI -o /dev/null -w "$show" -r 300000-300001 $url
        curl -sS -o /dev/null -w '%{http_code} %header{content-range}\\n' -r 400000- $url
        curl -sS -r 0-299999 -o resumed $url
        curl -sS -C - -o resumed $url; curl -sS -C - -o resumed $url; sha256sum <resumed
    """
    outside = world.call("sh", "-ec", script, cwd=box.caller.folder("../outside"),
                         env={"CURL_CA_BUNDLE": str(world.folder / "ca.pem")})
    assert box.sh(script, *BOTH).stdout == outside
    assert outside.splitlines()[-1].split()[0] == hashlib.sha256(stored).hexdigest()


@pytest.mark.parametrize("route", ["--http1.1 https://app", "--http2 https://api"])
def test_neither_the_limits_nor_the_budget_measure_the_key(box, route):
    script = f"""
        get() {{ curl -s -o /dev/null -w '%{{http_code}} ' -H "X: $1" {route}.example.test/a; }}
        get "$(for n in $(seq 33); do printf $TOKEN; done)"
        for n in $(seq 12); do get $TOKEN || true; done
    """
    policy = {"limits": {"upload": 900}}
    short, long = (box.sh(script, *BOTH, policy=policy, env={"TOKEN": key}).stdout.split()
                   for key in ("aaaaaaaaaaaa", "Z~" * 1000))
    assert short == long and short[0] == "431" and short[1] != "403" and short[-1] == "403"


def test_one_secrets_value_is_not_compared_with_anothers_placeholder(box, seen):
    box.sh('curl -sSf -o /dev/null -H "X: $TOKEN${OTHER#b}" https://app.example.test/',
           *BOTH, "--secret", "OTHER@app.example.test", env={"TOKEN": "ends-in-b", "OTHER": "two"})
    assert seen("web")[0]["headers"]["x"].startswith("ends-in-bailey_")
