"""`bailey ps`, `events` and `update` on a task that is running."""

import json

import pytest

from box import CONNECT, Box

pytestmark = pytest.mark.host

PROBE = """
    import sys
    held = None
    for line in sys.stdin:
        host, port = line.split()
        if host == "hold":
            held = socket.create_connection((port, 7000), timeout=20)
        if host in ("hold", "held"):
            try:
                held.sendall(b"ping\\n")
                print(held.recv(9).decode().strip(), flush=True)
            except (ConnectionError, PermissionError, TimeoutError) as error:
                print(type(error).__name__, flush=True)
        else:
            print(attempt(host, int(port)), flush=True)
"""


def only_sandbox(box):
    (sandbox,) = json.loads(box.call("ps", "--json"))
    assert sandbox["program"] == "python3"
    return sandbox["sandbox"]


def test_a_blocked_host_is_seen_and_allowed_without_ending_the_task(box):
    with box.live(PROBE, "--allow", "six.example.test:7000", prelude=CONNECT) as live:
        assert live.ask("app.example.test 7000") == "gaierror"
        sandbox = only_sandbox(box)
        follower = box.bailey("events", "--json", sandbox[:5])
        events = map(json.loads, follower.stdout)
        denial = next(event for event in events if event["verdict"] == "deny")
        assert (denial["sandbox"], denial["target"]) == (sandbox, "app.example.test")
        assert "remedy: add --allow app.example.test" in box.call("events", "--recent")

        box.call("update", sandbox, "--allow", "app.example.test:7000")
        assert live.ask("app.example.test 7000") == "ping"
        allowed = next(event for event in events if event["kind"] == "connect")
        assert allowed["rule"] == "update --allow app.example.test:7000"
    assert list(events)[-1]["target"] == "teardown" and follower.wait(30) == 0
    assert "update --allow app.example.test:7000" in json.dumps(live.done.receipt["rules"])
    assert json.loads(box.call("ps", "--json")) == []
    assert "bailey ps" in box.call("update", sandbox, "--allow", "a.test", status=125)


def test_a_first_rule_starts_the_gateway_late(box):
    with box.live(PROBE, prelude=CONNECT) as live:
        assert live.ask("192.0.2.11 7000") in ("OSError", "PermissionError", "reset")
        box.call("update", only_sandbox(box), "--allow", "192.0.2.11:7000")
        assert live.ask("192.0.2.11 7000") == "ping"
        assert live.ask("192.0.2.11 80") in ("reset", "PermissionError")
        box.call("update", only_sandbox(box), "--allow", "six.example.test:7000")
        assert live.ask("six.example.test 7000") == "ping"
    assert live.done.find(verdict="deny", target="192.0.2.11:80")


def test_a_block_ends_open_connections_and_a_bad_update_changes_nothing(box):
    with box.live(PROBE, "--allow", "*.example.test:7000", prelude=CONNECT) as live:
        assert live.ask("hold app.example.test") == "ping"
        sandbox = only_sandbox(box)
        bad = ("--block", "app.example.test", "--allow", "GET https://api.example.test/")
        assert "needs a CA" in box.call("update", sandbox, *bad, status=125)
        assert "metadata" in box.call("update", sandbox, "--allow", "192.0.0.192", status=125)
        assert live.ask("held -") == "ping"
        box.call("update", sandbox, "--block", "192.0.2.0/24")
        assert live.ask("held -") == "ConnectionResetError"
        assert live.ask("six.example.test 7000") == "ping"


def test_an_update_from_another_user_namespace_is_refused(world, user):
    box = Box(world, user)
    with box.live(PROBE, prelude=CONNECT) as live:
        assert live.ask("app.example.test 7000") == "gaierror"
        inner = ("unshare", "--map-current-user")
        words = ("update", only_sandbox(box), "--allow", "app.example.test:7000")
        assert "from outside any" in box.call(*words, status=125, program=inner)
        assert live.ask("app.example.test 7000") == "gaierror"


def test_a_gateway_that_the_task_could_have_written_is_not_started(box):
    for program in box.caller.programs.glob("bailey*"):
        box.caller.file(program.name, program.read_bytes(), 0o755)
    box.caller.bailey = box.caller.project / "bailey"
    code = "open('bailey-gateway', 'ab').write(b'x'); print('written', flush=True); input()"
    with box.live(code, "--write", ".") as live:
        assert live.read() == "written"
        refusal = box.call("update", only_sandbox(box), "--allow", "a.test", status=125)
        assert "has changed" in refusal and live.helper("bailey-gateway") is None
        live.ask()
