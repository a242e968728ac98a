"""A secret that is declared to go in a query parameter."""

import json
from urllib.parse import quote

import pytest

pytestmark = pytest.mark.host

VALUE = "k3y+with/odd&chars= é%41-0123456789"
SENT = "app_no=" + quote(VALUE, safe="")
ENV = {"TOKEN": VALUE}
FETCH = "fetch() { curl -so /dev/null -w '%{http_code}\\n' \"$@\"; }\n"


def policy(to="app.example.test", query="app_no", **more):
    return {"secrets": {"TOKEN": {"from": "env:TOKEN", "to": [to], "query": query, **more}}}


@pytest.mark.parametrize("version, host", [("--http1.1", "app"), ("--http2", "api")])
def test_the_value_goes_in_its_own_parameter_and_in_no_other(box, seen, version, host):
    done = box.sh(
        f"""
        echo $TOKEN
        for query in "?a=1&app_no=$TOKEN&b=2" "" "?note=$TOKEN" "?app_no=other&a&app_no=$TOKEN"; do
            curl -sS {version} "https://{host}.example.test/echo$query"; echo
        done
        fetch "http://{host}.example.test/echo?app_no=$TOKEN"
        fetch "https://six.example.test/echo?app_no=$TOKEN"
        fetch -H "X-Forward-To: https://{host}.example.test/echo?a" http://host-proxy:9090/
        """,
        *("--allow", "https://six.example.test/**"),
        policy=policy(f"{host}.example.test"), env=ENV, prelude=FETCH,
    )
    placeholder = done.lines[0]
    own = f"app_no={placeholder}"
    queries = [f"a=1&{SENT}&b=2", SENT, f"note={placeholder}&{SENT}", f"{SENT}&a"]
    assert [note["path"] for note in seen("web")] == [
        f"/echo?{query}" for query in [*queries, own, own, f"a&{SENT}"]]
    assert not any("authorization" in note["headers"] for note in seen("web"))
    assert [json.loads(line)["path"] for line in done.lines[1:5]] == [
        f"/echo?{query.replace(SENT, own)}" for query in queries]
    assert "0123456789" not in done.everything
    assert done.receipt["secrets_used"] == [{"name": "TOKEN", "uses": 5}]


def test_a_host_that_encodes_the_value_again_does_not_give_it_away(box):
    done = box.sh("curl -sSi https://app.example.test/requoted", policy=policy(), env=ENV)
    assert done.stdout.count("bailey_") == 4 and "0123456789" not in done.everything


def test_with_only_the_parameter_takes_no_other_key(box, seen):
    done = box.sh(
        """
        for query in "app_no=$TOKEN" a=b app_no=theirs App.No=theirs "app%5Fno=theirs"; do
            fetch "https://app.example.test/echo?$query"
        done
        """,
        policy=policy(only=True), env=ENV, prelude=FETCH,
    )
    assert done.lines == ["200"] * 2 + ["403"] * 3 and len(seen("web")) == 2


@pytest.mark.parametrize("version, host", [("--http1.1", "app"), ("--http2", "api")])
def test_what_is_counted_as_sent_does_not_depend_on_the_value(box, version, host):
    script = f"for n in $(seq 9); do fetch {version} https://{host}.example.test/a || true; done"
    limited = policy(f"{host}.example.test") | {"limits": {"upload": 500}}
    short, long = (box.sh(script, policy=limited, env={"TOKEN": value}, prelude=FETCH).lines
                   for value in ("a" * 12, "Z&" * 200))
    assert short == long and (short[0], short[-1]) == ("200", "403")


def test_the_parameter_is_part_of_the_policy(box):
    plain, named, other = (box.caller.policy(**keys) for keys in (
        {"secrets": {"TOKEN": {"from": "env:TOKEN", "to": ["app.example.test"]}}},
        policy(), policy(query="key")))
    assert "query: app_no" in box.call("policy", "learn", "-p", named, "--", "true")
    assert "TOKEN" in box.call("policy", "diff", plain, named, status=1)
    assert "another source, header or query" in box.call(
        "policy", "check", "-p", named, "-p", other, status=125)
    assert "only the name of a parameter" in box.call(
        "policy", "check", "-p", box.caller.policy(**policy(query="key={}")), status=125)
