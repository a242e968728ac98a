"""Crashes and upgrades, with a network and secrets."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import pytest

from agents import children_of, is_alive
from harness import PATIENCE, processes_matching, wait_until
from workspaces import HOG

pytestmark = [pytest.mark.host, pytest.mark.once]

PROBE = """
import socket, sys
for line in sys.stdin:
    verb, host = line.split()
    try:
        if verb == "new":
            held = socket.create_connection((host, 7000), timeout=20)
        held.sendall(b"ping\\n")
        print(held.recv(9).decode().strip() or "refused", flush=True)
    except OSError:
        print("refused", flush=True)
"""


def ask(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@pytest.mark.parametrize("substrate", ["native", "gvisor"])
def test_network_rules_change_either_way_and_a_bad_policy_changes_none(enclosed, root, substrate):
    agent, lsm = enclosed, root.lsm and substrate != "gvisor"
    agent.install("own", substrate=substrate, net={"allow": ["app.example.test:7000"]})
    box = agent.start("--warm", "").create("-p", "own")
    with agent.live(box, "python3", "-c", PROBE) as probe:
        assert ask(probe, "new 192.0.2.11") == "refused"
        agent.call("update", box, "--allow", "192.0.2.11:7000")
        assert ask(probe, "new 192.0.2.11") == "ping"
        agent.call("update", box, "-p", "own")
        assert (ask(probe, "held -"), ask(probe, "new 192.0.2.11")) == ("refused", "refused")
        assert ask(probe, "new app.example.test") == "ping"
        for flags, words in ((["--allow", "GET https://api.example.test/"], "needs a CA"),
                             (["-p", "own", "--pids", "9"], "limits.pids cannot change"),
                             (["--read", "/opt"], "mounted" if lsm else "BPF-LSM")):
            done = agent.call("update", box, "--block", "app.example.test", *flags, status=125)
            assert words in done.stderr and ask(probe, "held -") == "ping"
        agent.install("own", substrate=substrate, net={"allow": ["six.example.test:7000"]})
        agent.call("update", box, "-p", "own")
        assert (ask(probe, "held -"), ask(probe, "new six.example.test")) == ("refused", "ping")


@pytest.mark.parametrize("substrate", ["native", "gvisor"])
def test_the_rules_hold_after_memory_ran_out(enclosed, root, substrate):
    """gVisor is started again then, on a new veth."""
    agent, opened, denied = enclosed, root.file("data/open", "x"), root.file("data/denied", "x")
    agent.install("own", substrate=substrate, limits={"memory": "128M"},
                  net={"allow": ["app.example.test:7000"]},
                  files={"read": [str(opened.parent)], "deny": [str(denied)]})
    box = agent.start("--warm", "").create("-p", "own")
    agent.call("exec", box, "python3", "-c", HOG, status=137)
    assert ("restarted" in agent.call("events", box, "--recent").stdout) == (substrate == "gvisor")
    with agent.live(box, "python3", "-c", PROBE) as probe:
        assert ask(probe, "new app.example.test") == "ping"
        assert ask(probe, "new 192.0.2.11") == "refused"
    assert agent.sh(box, f"cat {opened} {denied}", status=1).stdout == "x"

    # The gateway's listener would accept this, so only the kernel's refusal fails the connect.
    [gateway] = children_of(agent.supervisor(box), "bailey-gateway")
    connect = "import socket; print(socket.socket().connect_ex(('192.0.2.11', 7000)) != 0)"
    os.kill(gateway, signal.SIGSTOP)
    with agent.live(box, "python3", "-c", connect) as probe:
        try:
            assert probe.stdout.readline() == "True\n"
        finally:
            os.kill(gateway, signal.SIGCONT)


def test_a_running_bailey_run_takes_a_new_policy_too(agents_world, caller):
    from box import Box

    box = Box(agents_world, caller)
    with box.live(PROBE, "--allow", "app.example.test:7000") as live:
        assert live.ask("new app.example.test") == "ping"
        (sandbox,) = json.loads(box.call("ps", "--json"))
        box.call("update", sandbox["sandbox"], f"--timeout={PATIENCE - 10}s",
                 "-p", caller.policy(net={"allow": ["192.0.2.11:7000"]}))
        assert (live.ask("held -"), live.ask("new 192.0.2.11")) == ("refused", "ping")
    written = [each["value"] for each in live.done.receipt["rules"] if each["key"] == "net.allow"]
    assert written == ["192.0.2.11:7000"]


def test_a_secret_is_fetched_at_the_claim_and_uses_are_counted(enclosed, agents_world, root, user):
    from world import Seen

    agent, source, seen = enclosed, root.top / "token", Seen(agents_world)
    agent.install("own", secrets={"TOKEN": {"from": f"file:{source}", "to": ["app.example.test"]}})
    agent.start("--warm", "own", env={"SSL_CERT_FILE": str(agents_world.folder / "ca.pem")})
    agent.wait_for_pool(2)
    assert "secret TOKEN" in agent.call("create", "-p", "own", status=125).stderr
    source.write_text("sk-real-0123456789")
    box = agent.create("-p", "own", by=user)
    done = agent.sh(box, """head -c 50000 /dev/zero >body; env
        curl -sS -H "Authorization: Bearer $TOKEN" --data-binary @body https://app.example.test/echo
        curl -s https://other.example.test/""", by=user, status=6)
    assert "Bearer sk-real-0123456789" in json.dumps(seen("web"))
    assert "denied resolve other.example.test (default-deny)" in done.stderr
    assert agent.metric("bailey_secret_uses_total", policy="own") == 1
    assert 50000 < agent.metric("bailey_egress_bytes_total", policy="own") < 60000
    wait_until(lambda: any(each["kind"] == "secret" for each in agent.audit))
    assert "sk-real" not in done.stdout + json.dumps(agent.audit) + agent.get("/metrics")[1]

    os.kill(children_of(agent.supervisor(box), "bailey-gateway")[0], signal.SIGKILL)
    wait_until(lambda: agent.is_gone(box))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_across_a_restart_denials_hold_and_nothing_restarts(enclosed, root, user, how):
    agent, programs = enclosed, root.folder("programs")
    for name in ("baileyd", "bailey-gateway"):
        shutil.copy(root.programs / name, programs)
    agent.program = programs / "baileyd"
    agent.install("own", net={"allow": ["app.example.test:7000"]})
    box = agent.start().create("-p", "own", by=user)
    agent.sh(box, "echo kept >file")
    before = agent.ps(user)
    with agent.live(box, "python3", "-c", PROBE) as probe:
        assert ask(probe, "new app.example.test") == "ping"
        agent.stop(how)
        os.replace(shutil.copy(root.programs / "baileyd", programs / "next"), agent.program)
        assert (ask(probe, "held -"), ask(probe, "new six.example.test")) == ("ping", "refused")
        agent.start()
        assert agent.ps(user) == [before[0] | {"state": "executing"}]
        assert (ask(probe, "held -"), ask(probe, "new 192.0.2.11")) == ("ping", "refused")
        agent.call("update", box, "--block", "app.example.test", by=user)
        assert ask(probe, "held -") == "refused"
        probe.stdin.close()
        assert probe.wait(PATIENCE) == 0
    assert agent.sh(box, "cat file", by=user).stdout == "kept\n"
    wait_until(lambda: any(each["target"] == "six.example.test" for each in agent.audit))


@pytest.mark.parametrize("substrate", ["native", "gvisor"])
def test_the_network_holds_after_memory_has_run_out(enclosed, agents_world, substrate):
    enclosed.install("own", substrate=substrate, net={"allow": ["app.example.test:7000"]},
                     limits={"memory": "128M"})
    box = enclosed.start().create("-p", "own", "--publish", "8080:8000")
    enclosed.sh(box, "echo kept >page; python3 -c 'b\"x\" * (1 << 30)'", status=137)
    with enclosed.live(box, "python3", "-c", PROBE) as probe:
        assert [ask(probe, f"new {host}") for host in (
            "app.example.test", "six.example.test", "192.0.2.11")] == ["ping", "refused", "refused"]
    enclosed.call("exec", "-d", box, "python3", "-m", "http.server", "8000")
    wait_until(lambda: agents_world.call("curl", "-s", "127.0.0.1:8080/page", check=False)
               == "kept\n")


def test_a_supervisor_of_an_unknown_release_is_removed(agent):
    agent.start().stop()
    path = agent.state / "supervisors" / "0123456789ab"
    code = f"""import socket
listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
listener.bind({str(path)!r}); listener.listen(); print(flush=True)
link = listener.accept()[0]; link.send(b'{{"op": "describe", "version": 999}}'); input()"""
    with agent.owner.start("python3", "-c", code) as stranger:
        stranger.stdout.readline()
        agent.start()
        assert stranger.wait(PATIENCE) == -signal.SIGTERM and agent.ids() == set()
    agent.restart()
    assert not path.exists()


def test_the_agent_tells_systemd_when_it_is_ready(agent):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(agent.folder / "notify"))
        agent.start(env={"NOTIFY_SOCKET": manager.getsockname()})
        assert manager.recv(99, socket.MSG_DONTWAIT) == b"READY=1"


def check_confined(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        status = dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").open())
        cgroups = Path(f"/proc/{pid}/cgroup").read_text()
        assert status["Seccomp"] == "2\n" and "0" not in status["Uid"].split()
        assert int(status["CapBnd"], 16) == 0 and "bailey-" in cgroups


@pytest.mark.extra
def test_sigkill_at_random_points_in_200_tasks_leaves_nothing(enclosed, agents_world, root):
    agent, dice, mark = enclosed, random.Random(5), f"0.0{os.getpid()}"
    hidden, holder = root.file("hidden"), agents_world.processes[0].pid
    agent.start("--idle-timeout", "3s")
    mounts = Path(f"/proc/{holder}/mountinfo").read_text()
    script = f"echo $$ >>ran; cat ran {hidden}; sleep {mark}"
    outputs, tasks, supervisors = [], iter(range(200)), set()

    def work():
        for _ in tasks:
            while not (box := agent.call("create", status=None).stdout.strip()):
                time.sleep(0.02)
            outputs.append(agent.sh(box, script, status=None))
            agent.call("rm", box, status=None)

    workers = [threading.Thread(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    kills = 0
    while any(worker.is_alive() for worker in workers):
        time.sleep(dice.uniform(0, 0.3))
        own = children_of(agent.process.pid, "bailey-super")
        supervisors.update(own)
        # Now and then a supervisor goes with it, as when the whole service is killed.
        with contextlib.suppress(ProcessLookupError):
            if own and kills % 3 == 0:
                os.kill(dice.choice(own), signal.SIGKILL)
        agent.stop(signal.SIGKILL)
        kills += 1
        for pid in processes_matching(mark):
            check_confined(pid)
        agent.start("--idle-timeout", "3s")

    finished = [each for each in outputs if each.returncode == 0]
    assert len(outputs) == 200 and kills >= 10 and len(finished) >= 20
    assert all(len(each.stdout.split()) == 1 and "No such file" in each.stderr for each in finished)
    agent.stop(signal.SIGKILL)
    agent.start("--pool-min", "0")
    records = Path(f"/proc/{holder}/root/run/bailey/sandboxes")
    wait_until(lambda: agent.metric("bailey_sandboxes") == 0 and not any(records.iterdir())
               and agent.metric("bailey_map_slots_used") == 0
               and not any(map(is_alive, supervisors)))
    assert not processes_matching(mark) and not any((agent.state / "supervisors").iterdir())
    wait_until(lambda: not agent.cgroups())
    assert Path(f"/proc/{holder}/mountinfo").read_text() == mounts
    print(f"{kills} kills; {len(finished)} tasks finished")
