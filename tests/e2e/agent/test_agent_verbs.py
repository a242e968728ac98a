"""create, exec, cp, ps, events and rm; and what a caller who is not root may do."""

import fcntl
import json
import os
import signal
import stat
from pathlib import Path

import pytest

from agents import Agent, children_of
from harness import PATIENCE, wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]


def test_a_sandbox_keeps_its_files_and_passes_streams_and_statuses(agent, caller):
    agent.start()
    box = agent.create("--in", caller.file("seed/a").parent, by=caller)
    data = os.urandom(5 << 20)
    done = agent.sh(box, "tee copy; echo $X >&2; exit 9", "--env", "X=y", by=caller, input=data,
                    text=False, status=9)
    assert (done.stdout, done.stderr) == (data, b"y\n")
    assert "timed out" in agent.sh(box, "sleep 900 & wait", "--timeout=100ms", status=124).stderr
    assert "not found" in agent.call("exec", box, "--", "nowhere", status=127).stderr
    agent.sh(box, "cp /bin/true own; kill -9 $$", status=137)
    assert "add --exec /workspace/own" in agent.call("exec", box, "./own", status=126).stderr
    assert agent.sh(box[:6], "ls; pgrep -c sleep", status=1).stdout == "a\ncopy\nown\n0\n"
    assert "/workspace/own" in agent.call("events", "--recent", box, by=caller).stdout
    agent.call("rm", box, by=caller)
    assert agent.is_gone(box) and "bailey ps" in agent.call("rm", box, status=125).stderr


def test_signals_reach_the_command_and_no_other(agent):
    box = agent.start().create()
    with agent.live(box, "sh", "-c", "trap 'exit 5' TERM; echo on; sleep 900 & wait") as first:
        assert first.stdout.readline() == "on\n"
        agent.sh(box, "kill $$", status=143)
        assert agent.ps()[0]["state"] == "executing"
        first.send_signal(signal.SIGTERM)
        assert first.wait(PATIENCE) == 5
    agent.sh(box, "true")


def test_cp_copies_trees_both_ways_and_follows_no_symlink(agent, user):
    box = agent.start().create(by=user)
    user.file("tree/deep/tool", "#!/bin/sh\n", 0o755)
    user.file("tree/empty", "")
    user.link("tree/link", "/etc/passwd")
    os.mkfifo(user.project / "tree/fifo")
    assert "fifo is left out" in agent.call("cp", "tree", f"{box}:", by=user).stderr
    assert agent.sh(box, "readlink tree/link").stdout == "/etc/passwd\n"
    agent.call("cp", "tree/deep/tool", f"{box}:/workspace/new/name", by=user)
    agent.sh(box, "mkdir -p tree/.git tree/trap && echo x >tree/.git/config &&"
                  "echo x >tree/trap/planted")
    assert "link is left out" in agent.call("cp", f"{box}:tree", "back", by=user).stderr
    agent.call("cp", "--keep-symlinks", f"{box}:tree", "whole", by=user)
    assert not (user.project / "back/link").is_symlink()
    assert os.readlink(user.project / "whole/link") == "/etc/passwd"
    assert (user.project / "back/deep/tool").stat().st_mode & stat.S_IXUSR
    assert (user.project / "back/empty").stat().st_uid == user.uid
    agent.call("cp", f"{box}:new/name", ".", by=user)
    assert (user.project / "name").read_text() == "#!/bin/sh\n"

    config = user.file("mine/.git/config")
    user.link("mine/trap", user.folder("elsewhere"))
    assert "in the way" in agent.call("cp", f"{box}:tree/.", "mine", by=user, status=125).stderr
    (user.project / "mine/trap").unlink()
    assert "repository already" in agent.call("cp", f"{box}:tree/.", "mine", by=user).stderr
    assert config.read_text() == "content\n" and not any(user.folder("elsewhere").iterdir())
    assert (user.project / "mine/trap/planted").exists()


def test_cp_stays_in_a_folder_that_is_swapped_for_a_symlink_meanwhile(agent, user):
    box = agent.start().create(by=user)
    for number in range(30):
        for folder, content in (("tree/inner", "public\n"), ("../home", "private\n")):
            os.mkfifo(f"{user.file(f'{folder}/{number}', content)}.fifo")
    # It is held at its first remark, about a fifo, by a pipe that is full.
    reader, writer = os.pipe()
    os.write(writer, b" " * fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096))
    with user.start(user.bailey, "cp", "tree", f"{box}:", env=agent.environment,
                    stderr=writer) as copy, open(reader) as remarks:
        os.close(writer)
        wait_until(lambda: "pipe_write" in Path(f"/proc/{copy.pid}/wchan").read_text())
        (user.project / "tree/inner").rename(user.project / "moved")
        user.link("tree/inner", user.home)
        assert remarks.read().count("left out") == 30 and copy.wait() == 0
    assert agent.sh(box, "cat tree/inner/*").stdout == "public\n" * 30


def test_a_full_workspace_refuses_a_copy_and_keeps_the_old_file(agent, root):
    agent.install("small", limits={"disk": "1M"})
    box = agent.start().create("-p", "small")
    agent.call("cp", root.file("data", "old"), f"{box}:")
    done = agent.call("cp", root.file("data", bytes(2 << 20)), f"{box}:", status=125)
    assert "limits.disk" in done.stderr and agent.sh(box, "cat data; ls -A").stdout == "olddata\n"


def test_ps_and_events_show_a_run_beside_the_agents_sandboxes(agent, user):
    box = agent.start().create(by=user)
    with user.start(user.bailey, "run", "--", "sh", "-c", "echo; read x") as run:
        run.stdout.readline()
        listed = {each["pid"]: each["sandbox"]
                  for each in json.loads(agent.call("ps", "--json", by=user).stdout)}
        assert box in listed.values() and run.pid in listed
        recent = agent.call("events", "--recent", by=user).stdout
        assert f"{box} allow lifecycle running" in recent and f"{listed[run.pid]} allow" in recent
        run.communicate("\n")


def test_without_an_agent_the_verbs_say_so(user):
    done = user.verb("create", env={"BAILEY_SOCKET": str(user.home / "none")})
    assert done.returncode == 125 and "start baileyd" in done.stderr


def test_only_root_may_set_a_variable(agent, user):
    agent.start()
    policy = user.policy(env={"FIRST": "1", "SECOND": "2"})
    assert "put a variable" in agent.call("create", "-p", policy, by=user, status=125).stderr
    assert agent.create("-p", policy)


def test_a_user_may_narrow_an_installed_policy_and_not_widen_it(agent, root, user):
    shared = root.file("shared/open").parent
    root.file("shared/closed")
    agent.install("data", files={"read": [str(shared)]}, limits={"memory": "256M", "timeout": "9m"})
    agent.start("--levels", "medium")
    box = agent.create("-p", "data", "--deny", "**/closed", "--memory", "128M", "--block", "a.test",
                       by=user)
    done = agent.sh(box, f"cat {shared}/open {shared}/closed", by=user, status=1)
    assert done.stdout == "content\n" and "Permission denied" in done.stderr
    secret = user.policy(secrets={"S": {"from": "command:id", "to": ["a.test"]}})
    for flags in (["--read", "/etc"], ["--write", "/tmp"], ["--exec", "/opt"], ["--env", "A=b"],
                  ["--allow", "a.test"], ["--secret", "HOME@a.test"], ["-p", secret],
                  ["--memory", "1G"], ["--timeout", "10m"], ["--pids", "5000"], ["--image", "/"],
                  ["--level", "low"], ["--substrate", "runc"], ["-p", user.policy(mode="audit")]):
        assert "only root may" in agent.call("create", "-p", "data", *flags, by=user,
                                             status=125).stderr, flags
    assert "at most" in agent.call("create", "--lifetime", "99h", by=user, status=125).stderr
    assert "not offer" in agent.call("create", "--level", "low", by=user, status=125).stderr
    agent.create("--level", "low", "--read", "/opt", "--lifetime", "99h")
    assert "only root" in agent.call("update", box, "--allow", "a.test", by=user, status=125).stderr
    agent.call("update", box, "--block", "b.test", by=user)
    assert agent.metric("bailey_requests_refused_total", reason="rights") == 17


def test_a_user_has_a_quota_and_sees_only_their_own(agent, user):
    agent.start("--quota", "2")
    others, own = agent.create(), {agent.create(by=user), agent.create(by=user)}
    assert "quota of 2" in agent.call("create", by=user, status=125).stderr
    assert agent.ids(user) == own and agent.ids() == own | {others}
    for words in (["exec", others, "true"], ["rm", others], ["cp", f"{others}:", "."],
                  ["events", others], ["update", others, "--block", "a.test"]):
        assert "of yours" in agent.call(*words, by=user, status=125).stderr
    assert others not in agent.call("events", "--recent", by=user).stdout
    agent.call("rm", own.pop(), by=user)
    agent.create(by=user)


def test_the_socket_is_in_no_sandbox_and_no_sandbox_may_call(agent, root):
    agent.start()
    twin = root.file("../agent/twin")
    box = agent.create("--write", agent.folder)
    done = agent.sh(box, f"cat {twin}; test -S {agent.socket} || echo hidden; ls {agent.state} ||"
                         f"echo hidden; touch {agent.policies}/new.yaml || echo refused")
    assert done.stdout.split() == ["content", "hidden", "hidden", "refused"]
    done = root.run("--write", agent.folder, "--exec", root.bailey, "--env",
                    f"BAILEY_SOCKET={agent.socket}", "--", root.bailey, "create")
    assert done.returncode == 125 and "outside any sandbox" in done.stderr


def test_what_parses_requests_has_no_privilege_and_no_environment(agent, api):
    agent.start(env={"KEY": "value"}).api.List(api.ListRequest())
    assert agent.get("/metrics")[0] == 200
    frontends = [*children_of(agent.process.pid, "bailey-api")[:1],
                 *children_of(agent.process.pid, "bailey-metrics")]
    assert len(frontends) == 2
    for frontend in frontends:
        status = dict(line.split(":\t", 1) for line in Path(f"/proc/{frontend}/status").open())
        assert "0" not in status["Uid"].split() and int(status["CapPrm"], 16) == 0
        assert status["Seccomp"] == "2\n" and Path(f"/proc/{frontend}/environ").read_bytes() == b""


def test_an_ordinary_user_can_have_an_agent(user):
    agent = Agent(user).start()
    try:
        box = agent.create("--write", ".")
        agent.sh(box, "echo made >file")
        agent.call("cp", "file", f"{box}:")
        assert agent.sh(box, "cat /workspace/file").stdout == "made\n"
    finally:
        agent.close()


def test_bad_options_and_a_second_agent_are_refused(agent, root):
    def refusal(*flags):
        done = root.host(*agent.command(*flags))
        assert done.returncode == 125
        return done.stderr

    assert "did you mean --pool-max" in refusal("--pool-mx", "3")
    assert "--quota: 'many'" in refusal("--quota", "many")
    assert "127.0.0.1:9464" in refusal("--metrics", "localhost")
    assert "no policy 'absent'" in refusal("--warm", "absent")
    agent.start()
    assert "another baileyd" in refusal()
    assert "listens at" in refusal("--state-dir", root.folder("other"), "--metrics", "off")
    root.file("other/format", "baileyd-state-2\n")
    assert "this release reads baileyd-state-1" in refusal("--state-dir", root.folder("other"))
    agent.create()
