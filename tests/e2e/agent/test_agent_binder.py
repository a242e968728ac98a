"""baileyd binds an ordinary user's own sandboxes, and nothing else of anyone's."""

import contextlib
import json
import os
import signal
import socket
import threading
from pathlib import Path

import pytest

from binders import (NAMESPACES, NO_NEW_PRIVS, Binder, binders_of, bound_cgroups, nothing_is_left,
                     probe_under, rules_denying, use)
from harness import PATIENCE, Caller, descendants, is_alive, read_events, wait_until
from workspaces import HOG

pytestmark = pytest.mark.once
PLAIN = ("--warm", "")
TWO_THREADS = ("/usr/bin/python3", "-Suc",
               "import _thread, os; _thread.start_new_thread(os.read, (0, 1)); print(); input()")


def status_of_deny(user):
    done = user.verb("policy", "check", "--json", "--write", ".", "--deny", "**/.env")
    (rule,) = [rule for rule in json.loads(done.stdout)["rules"] if rule["value"] == "**/.env"]
    return rule["status"], rule["enforcer"]


def lsm_feature(user):
    return json.loads(user.verb("doctor", "--json").stdout)["features"]["bpf-lsm"]


def run_in(cgroup, user):
    """What root runs to have the user's `bailey run` start in that cgroup."""
    return ["sh", "-c", f'echo $$ >{cgroup}/cgroup.procs; exec "$@"', "-", "setpriv",
            f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups", user.bailey, "run"]


@pytest.fixture
def other(user):
    top = user.top / "other"
    top.mkdir()
    return Caller(user.programs, top, user.uid + 1)


@pytest.mark.guest
def test_a_user_sees_the_event_for_a_new_env_file_and_updates_across_a_restart(agent, user):
    use(agent.start(*PLAIN, "--bind-quota", "1"), user)
    tool = user.program("tool")
    assert status_of_deny(user) == ("enforced", "bpf-lsm")
    wait_until(lambda: not binders_of(agent, user))
    with user.probe("--strict", "--write", ".", "--deny", "**/.env") as probe:
        secret, twin, later = user.file("new/.env"), user.file("new/env"), user.file("later")
        assert (probe("read", secret), probe("read", twin)) == ("EACCES", "ok")
        wait_until(lambda: probe.denials)
        assert probe("exec", tool) == "EACCES"

        agent.stop(signal.SIGKILL)
        assert (probe("read", secret), probe("read", later)) == ("EACCES", "ok")
        assert status_of_deny(user) == ("partial", "mounts")
        agent.start(*agent.flags)
        (sandbox,) = json.loads(user.verb("ps", "--json").stdout)
        done = user.verb("update", sandbox["sandbox"], "--deny", "later", "--exec", tool)
        assert done.returncode == 0, done.stderr
        assert (probe("read", later), probe("read", twin)) == ("EACCES", "ok")
        assert probe("exec", tool) == "ok"

        # The new agent counts the old one's binder, and a run past the quota has Landlock.
        done = user.shell(f"cat {twin} {secret}", "--write", ".", "--deny", "**/.env")
        assert (done.stdout, done.returncode) == ("content\n", 1)
        assert "quota of 1 bound runs" in done.stderr and "partial" in done.stderr
        assert agent.metric("bailey_requests_refused_total", reason="quota") == 1
    assert [denial[:2] for denial in probe.denials] == [
        ("read", str(secret)), ("exec", str(tool)), ("read", str(secret)), ("read", str(later))]
    assert [probe.denials[0][2], probe.denials[3][2]] == ["--deny **/.env", "update --deny later"]
    assert f"denied read {secret}" in probe.stderr
    assert nothing_is_left(agent)

    done = user.verb("policy", "learn", "--", "cat", "new/env")
    assert done.returncode == 0 and "./new" in done.stdout and "BPF-LSM" not in done.stdout, done


@pytest.mark.guest
def test_one_process_is_admitted_and_only_the_callers_own_under_no_new_privs(agent, user, other):
    agent.start(*PLAIN, "--bind-quota", "2")
    ours, theirs, twin = user.file("ours"), user.file("theirs"), user.file("twin")
    with contextlib.ExitStack() as stack:
        def probe(caller, *launcher):
            return stack.enter_context(probe_under(caller, *launcher))

        def connect(caller):
            return stack.enter_context(Binder(agent, caller.uid))

        first, second, strangers = (probe(each, *NO_NEW_PRIVS, *NAMESPACES)
                                    for each in (user, user, other))
        unrestricted, outside = probe(user, *NAMESPACES), probe(user, *NO_NEW_PRIVS)
        binder, spare, strangers_binder = connect(user), connect(user), connect(other)
        assert "quota" in connect(user).greeting["failure"]
        assert not any(each.greeting["failure"] for each in (binder, spare, strangers_binder))

        assert "no process has been admitted" in binder.bind(rules_denying(ours))
        assert "not yours" in binder.admit(strangers)
        assert "no_new_privs" in binder.admit(unrestricted)
        threaded = stack.enter_context(user.start(*NO_NEW_PRIVS, *NAMESPACES, *TWO_THREADS))
        assert threaded.stdout.readline() == "\n"
        pidfd = os.pidfd_open(*descendants(threaded.pid))
        assert "one thread" in binder.ask("admit", pidfd)["failure"]
        assert "namespaces of your own" in binder.admit(outside)
        folder = os.open(f"/proc/{first.pid}", os.O_RDONLY)
        assert "not a pidfd" in binder.ask("admit", folder)["failure"]
        assert not bound_cgroups()
        assert binder.admit(first) == ""
        assert "only one process" in binder.admit(second)
        assert "bound already" in spare.admit(first)
        (cgroup,) = bound_cgroups()
        assert (cgroup / "cgroup.procs").read_text() == f"{first.pid}\n"
        assert second("truncate", cgroup / "cgroup.procs") == "EACCES"

        assert "rule 2 is malformed" in binder.bind(rules_denying(ours)[:-1])
        assert "larger than the limit" in binder.bind(rules_denying(ours) * 100_000)
        assert "memory file" in binder.ask("bind", os.open(twin, os.O_RDONLY))["failure"]
        assert binder.bind(rules_denying(ours)) == ""
        assert "malformed" in binder.bind(b"table")
        assert strangers_binder.admit(strangers) + strangers_binder.bind(
            rules_denying(theirs)) == ""
        assert [first("read", path) for path in (ours, theirs)] == ["EACCES", "ok"]
        assert [strangers("read", path) for path in (ours, theirs)] == ["ok", "EACCES"]
        assert {each("read", ours) for each in (second, unrestricted, outside)} == {"ok"}
        records, strangers_records = binder.ask("events"), strangers_binder.ask("events")
        assert b"ours\0" in records["file"] and b"theirs\0" not in records["file"]
        assert b"theirs\0" in strangers_records["file"]
        assert b"ours\0" not in strangers_records["file"]

        # The next binding gets this slot, with an event that nobody read.
        with spare:
            assert spare.admit(second) + spare.bind(rules_denying(twin)) == ""
            assert second("read", twin) == "EACCES"
        wait_until(lambda: not is_alive(second.pid))
        heir, heirs_binder = probe(other, *NO_NEW_PRIVS, *NAMESPACES), connect(other)
        assert heirs_binder.admit(heir) + heirs_binder.bind(rules_denying(theirs)) == ""
        assert heir("read", theirs) == "EACCES"
        inherited = heirs_binder.ask("events")["file"]
        assert b"theirs\0" in inherited and b"twin\0" not in inherited
    assert nothing_is_left(agent)


@pytest.mark.guest
def test_a_sandbox_ends_with_its_supervisor_or_its_binder_and_leaves_nothing(agent, user):
    use(agent.start(*PLAIN), user)
    for victim in ("supervisor", "binder", "binder of a stopped supervisor"):
        with user.start(user.bailey, "run", "--", "sh", "-c", "echo; exec cat") as run:
            assert run.stdout.readline() == "\n"
            inside, (binder,) = descendants(run.pid), binders_of(agent, user)
            assert len(bound_cgroups()) == 1
            if "stopped" in victim:
                run.send_signal(signal.SIGSTOP)
            os.kill(run.pid if victim == "supervisor" else binder, signal.SIGKILL)
            wait_until(lambda: not any(map(is_alive, inside)) and nothing_is_left(agent))
            run.send_signal(signal.SIGCONT)
            status = run.wait(PATIENCE)
            assert status != 0 and (victim != "binder" or "binder is lost" in run.stderr.read())


@pytest.mark.guest
def test_a_bound_sandbox_stays_within_its_own_limits_and_its_users(agent, user):
    use(agent.start(*PLAIN), user)
    delegated, shown = Path("/sys/fs/cgroup/slice"), user.folder("cgroups")
    (delegated / "shell").mkdir(parents=True)
    for path in [delegated, *delegated.rglob("*")]:
        os.chown(path, user.uid, user.uid)
    script = (f"cat /proc/self/cgroup /sys/fs/cgroup/memory.max; ls {shown}/*/ >&2; "
              f"echo $$ >{shown}/shell/cgroup.procs || echo stays; exec python3 -c \"{HOG}\"")
    try:
        done = user.host(
            "unshare", "--mount", "sh", "-c", f'mount --bind {delegated} {shown}; exec "$@"', "-",
            *run_in(delegated / "shell", user), "--strict", "--memory", "64M", "--write", shown,
            "--report", user.top / "report", "sh", "-c", script, user=0)
        assert done.stdout.split() == ["0::/", str(64 << 20), "stays"], done.stderr
        assert "bailey-bound-" in done.stderr
        assert done.returncode == 137 and "out of memory" in done.stderr
        usage = json.loads((user.top / "report").read_text())["resources"]
        assert usage["peak_memory_bytes"] >= 60 << 20 and usage["peak_pids"] >= 1
        assert nothing_is_left(agent)
    finally:
        (delegated / "shell").rmdir()
        delegated.rmdir()


@pytest.mark.guest
def test_a_run_is_bound_only_as_deep_as_the_programs_look_and_every_denial_is_counted(agent, user):
    use(agent.start(*PLAIN), user)
    user.file(".env")
    levels = [Path("/sys/fs/cgroup", *["deep"] * level) for level in range(1, 33)]
    levels[-1].mkdir(parents=True)

    def flood_in(cgroup):
        done = user.host(
            *run_in(cgroup, user), "--read", ".", "--deny", "**/.env", "--report", report,
            "--audit", audit, "sh", "-c", "for i in $(seq 3000); do true <.env; done 2>&-", user=0)
        assert done.returncode == 2, done.stderr
        denials = [event for event in read_events(audit) if event["kind"] == "file"]
        audit.unlink()
        return "partial" in done.stderr, len(denials) + json.loads(
            report.read_text())["events_lost"]

    report, audit = user.top / "report", user.top / "audit"
    try:
        assert flood_in(levels[-2]) == (False, 3000)
        assert flood_in(levels[-1]) == (True, 0)
    finally:
        for level in reversed(levels):
            level.rmdir()


@pytest.mark.guest
@pytest.mark.extra
def test_runc_a_review_and_mcp_are_bound_too_and_gvisor_is_not(agent, user):
    use(agent.start(*PLAIN), user)
    assert lsm_feature(user) == {"available": True, "detail": "baileyd binds your sandboxes"}
    flags, script = ["--write", ".", "--deny", "**/.env"], "echo >twin && echo made; echo >.env"
    for more in (["--substrate", "runc"], ["--review"]):
        done = user.shell(script, *flags, *more)
        assert done.stdout == "made\n" and f"denied create {user.project}/.env" in done.stderr
    assert "partial" in user.shell("true", *flags, "--substrate", "gvisor").stderr
    calls = [{"method": "initialize", "params": {"protocolVersion": "2025-06-18"}},
             {"method": "tools/call",
              "params": {"name": "run_command", "arguments": {"command": script}}}]
    with user.start(user.bailey, "mcp", *flags) as server:
        for number, call in enumerate(calls):
            print(json.dumps({"jsonrpc": "2.0", "id": number, **call}), file=server.stdin,
                  flush=True)
            answer = server.stdout.readline()
    assert "--deny **/.env" in answer and not (user.project / ".env").exists()
    wait_until(lambda: nothing_is_left(agent))


@pytest.mark.host
def test_a_run_goes_on_where_the_agent_is_absent_or_does_not_bind(agent, root, user):
    use(agent, user)
    assert "systemctl enable --now baileyd" in lsm_feature(user)["detail"]
    agent.start(*PLAIN, *["--bind-quota", "0"] * root.lsm)
    assert ("--bind-quota is 0" if root.lsm else "has no BPF-LSM") in lsm_feature(user)["detail"]
    assert status_of_deny(user) == ("partial", "mounts")
    done = user.shell("echo ran")
    assert (done.stdout, done.stderr) == ("ran\n", "")
    agent.stop()
    assert not (agent.folder / "bind.sock").exists()


@pytest.mark.host
@pytest.mark.parametrize("listens, greeting, reason", [
    ("user", b'{"version": 1}', "is not root's"),
    ("root", b'{"version": 1, "programs": "v1-other"}', "another build"),
    ("root", b"\xff", "malformed"),
    ("root", b"", "ended unexpectedly")])
def test_only_roots_agent_of_the_same_build_is_believed(user, listens, greeting, reason):
    path, heard = user.top / "bind.sock", []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as caller, contextlib.suppress(ConnectionError):
                    caller.send(greeting)
                    heard.append(caller.recv(1))

    user.environment["BAILEY_BIND_SOCKET"] = str(path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        os.seteuid(user.uid if listens == "user" else 0)
        try:
            listener.bind(str(path))
            listener.listen()
        finally:
            os.seteuid(0)
        path.chmod(0o666)
        server = threading.Thread(target=serve)
        server.start()
        try:
            feature, status = lsm_feature(user), status_of_deny(user)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.join()
    assert not feature["available"] and reason in feature["detail"]
    assert status == ("partial", "mounts") and not any(heard)
