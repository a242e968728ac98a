"""The audit log says who did what, its chain shows tampering, and the metrics count outcomes."""

import json

import pytest

from harness import ORDINARY_UID, wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]


def requests(agent, last):
    wait_until(lambda: any(line.get("operation") == last for line in agent.audit))
    return [line for line in agent.audit if line["kind"] == "request"]


def test_it_says_who_asked_for_what_under_which_policy_with_what_result(agent, user):
    agent.start()
    user.file("data.csv")
    box = agent.create(by=user)
    digest = agent.ps()[0]["policy_hash"]
    agent.call("cp", "data.csv", f"{box}:", by=user)
    agent.call("exec", "--env", "A=unlogged", box, "--", "grep", "a\nb", "none", by=user, status=2)
    agent.call("file", "read", box, "/etc/shadow", by=user, status=125)
    agent.call("pause", box)
    agent.call("rm", box, by=user)
    lines = requests(agent, "remove")
    assert {(line["sandbox"], line["policy"], line["policy_hash"]) for line in lines} == {
        (box, "medium", digest)}
    found = {line["operation"]: line for line in lines}
    assert [name for name in found if name != "list"] == [
        "create", "write", "exec", "exit", "read", "pause", "remove"]
    assert {name for name, line in found.items() if line["caller"] != ORDINARY_UID} == {"pause"}
    assert found["write"]["paths"] == ["/workspace/data.csv"] and "error" not in found["write"]
    assert (found["exec"]["argv"], found["exec"]["cwd"]) == (["grep", "a\nb", "none"], "/workspace")
    assert [found["exit"][key] for key in ("target", "process", "outcome", "exit_code")] == [
        "grep", found["exec"]["process"], "exited", 2]
    assert found["read"]["target"] == "/etc/shadow" and found["read"]["error"]
    assert "unlogged" not in json.dumps(agent.audit)


def test_it_names_a_key_and_how_it_was_proved(service):
    tenant = service.caller("app")
    service.serve()
    box = tenant.create()
    box.sh("true"), box.port(1, headers=box.visitor), service.http("GET", "/sandboxes", None, {
        "X-API-Key": "wrong"})
    lines = {line["operation"]: line for line in requests(service, "login")}
    assert [(lines[name].get("caller_name"), lines[name].get("through"), lines[name]["verdict"])
            for name in ("create", "exec", "connect", "login")] == [
        ("app", None, "allow"), ("app", "access-token", "allow"), ("app", "traffic-token", "allow"),
        (None, None, "deny")]


def test_verify_finds_an_edit_a_gap_and_a_cut_across_rotations_and_restarts(agent):
    def verify(*flags, status=0):
        return agent.call("audit", "verify", *flags, log, status=status).stdout

    def finding(path, change, *flags):
        whole = path.read_text()
        path.write_text("".join(change(whole.splitlines(keepends=True))))
        found = verify(*flags, status=1)
        path.write_text(whole)
        return found

    log = agent.state / "audit.jsonl"
    old = agent.state / "audit.jsonl.1"
    agent.state.mkdir(mode=0o700)
    log.write_text('{"kind":"lifecycle","of":"an earlier release"}\n')
    agent.start("--audit-size", "16K", "--warm=")
    for signal in 15, 15, 9:
        for _ in range(6):
            agent.run("true")
        agent.restart(signal)
    agent.run("true")
    agent.stop()
    whole = json.loads(verify("--json"))
    assert (agent.state / "audit.jsonl.2").exists()
    assert (whole["intact"], whole["first"], whole["unchained"]) == (True, 1, 1)
    head = whole["head"]
    assert verify("--head", head).endswith(f"{head}\n")
    assert finding(old, lambda lines: [lines[0], lines[1].replace("medium", "high"),
                                       *lines[2:]]).startswith(f"{old}:2: line")
    assert "a gap" in finding(old, lambda lines: lines[:3] + lines[4:])
    assert "a gap" in finding(old, lambda lines: lines[:-1])
    assert "a gap" in finding(old, lambda lines: [])
    assert "goes back" in finding(old, lambda lines: lines[:2] + lines[1:])
    assert "has no hash" in finding(old, lambda lines: [*lines, "{}\n"])
    assert "was cut" in finding(log, lambda lines: lines[:-1], "--head", head)
    # The agent goes on from a log that was cut, so only a head shows it.
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    agent.start(*agent.flags).run("true")
    agent.stop()
    assert "intact" in verify() and "rewritten" in verify("--head", head, status=1)
    verify("--head", "1:ab", status=125)


def test_metrics_count_outcomes_cpu_memory_and_kills(agent):
    agent.start()
    box = agent.create("--memory", "32M")
    agent.sh(box, "head -c 8M /dev/zero >file")
    agent.sh(box, "tail /dev/zero", status=137)
    agent.sh(box, "while :; do :; done", "--timeout", "300ms", status=124)
    assert [agent.metric("bailey_command_outcomes_total", outcome=name, policy="medium")
            for name in ("exited", "out-of-memory", "timeout", "signaled")] == [1, 1, 1, 0]
    wait_until(lambda: 8 << 20 < agent.metric("bailey_memory_bytes", policy="medium") < 33 << 20)
    agent.call("rm", box)
    wait_until(lambda: agent.metric("bailey_memory_bytes") == 0)
    assert agent.metric("bailey_oom_kills_total") >= 1
    assert 0 < agent.metric("bailey_cpu_seconds_total", policy="medium") < 60


def test_wrong_keys_are_all_counted_and_cannot_fill_the_log(service):
    tenant = service.caller("app")
    service.serve()
    for _ in range(300):
        assert service.http("GET", "/sandboxes", None, {"X-API-Key": "wrong"})[0] == 401
    tenant.create()
    requests(service, "create")
    assert service.metric("bailey_requests_refused_total", reason="key") == 300
    assert 10 <= len(service.requests("login")) < 200
