"""Audit mode on the network. That metadata stays shut is tested in the guest, with the rest."""

import pytest

from box import CONNECT
from services import TOKEN

pytestmark = pytest.mark.host


def excused(done):
    return {(event["kind"], event["target"], event["rule"])
            for event in done.find(verdict="would-deny")}


def test_what_the_rules_refuse_is_reported_and_let_through(box):
    code = """
        for host in "app.example.test", "192.0.2.11", "private.example.test", "six.example.test":
            print(attempt(host, 7000))
    """
    policy = {"net": {"allow": ["private.example.test:7000", "six.example.test:7000"]}}
    enforced = box.python(code, policy=policy, prelude=CONNECT)
    assert [line == "ping" for line in enforced.lines] == [False, False, False, True]
    assert not excused(enforced)

    audited = box.python(code, policy=policy | {"mode": "audit"}, prelude=CONNECT)
    assert audited.lines == ["ping"] * 4 and not audited.denials()
    assert excused(audited) == {("dns", "app.example.test", "default-deny"),
                                ("connect", "app.example.test:7000", "default-deny"),
                                ("connect", "192.0.2.11:7000", "default-deny"),
                                ("connect", "10.9.0.1:7000", "private-address")}
    assert "would deny connect app.example.test:7000" in audited.stderr
    assert "partial" in audited.stderr and len(audited.receipt["hosts_reached"]) == 4


def test_a_request_is_reported_and_a_secret_still_goes_only_to_its_host(box, seen):
    done = box.sh(
        """
        for url in app.example.test/listed app.example.test/other six.example.test/; do
            curl -sSf -o /dev/null -H "X-Key: $TOKEN" https://$url
        done
        """,
        *("--secret", "TOKEN@app.example.test"),
        policy={"mode": "audit", "net": {"allow": ["GET https://app.example.test/listed"]}},
    )
    assert [request["headers"]["x-key"] == TOKEN for request in seen("web")] == [True, True, False]
    assert [target for kind, target, _ in excused(done) if kind == "http"] == [
        "GET https://app.example.test/other"]


def test_the_hosts_loopback_stays_shut_unless_listed(box):
    code = "print(attempt('host.bailey.internal', 7000), attempt('loop.example.test', 7000))"
    shut = box.python(code, policy={"mode": "audit"}, prelude=CONNECT)
    assert shut.lines == ["gaierror reset"]
    flags = ("--allow", "host.bailey.internal:7000", "--allow", "127.0.0.1:7000")
    listed = box.python(code, *flags, policy={"mode": "audit"}, prelude=CONNECT)
    assert listed.lines == ["ping ping"]


def test_strict_refuses_audit_mode(user):
    done = user.run("--strict", "-p", user.policy(mode="audit"), "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "") and "audit mode" in done.stderr
