"""What callers can make the agent hold is bounded, for each and in all. Every load here is small.

Each caller's first sandbox comes from the shared pool, and so has had to move.
"""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from agents import Agent, children_of, is_alive
from harness import GUEST, SANITIZED, Caller, descendants, wait_until

pytestmark = pytest.mark.once
FORKS = "for n in $(seq 40); do sleep 99 & done 2>/dev/null"


def size(megabytes):
    """A sanitized supervisor is large, and counts to its caller."""
    return f"{megabytes * (3 if SANITIZED else 1)}M"


def hold(megabytes):
    """Prints a line once it has them in memory, and another when it is asked."""
    return (f"mkfifo /tmp/$$; exec 3<>/tmp/$$; dd if=/dev/zero bs={size(megabytes)} count=1 >&3 &"
            "head -c 1 <&3 >/dev/null; echo held; read _; kill -0 $! && echo kept")


def use(megabytes):
    return f"dd if=/dev/zero of=/dev/null bs={size(megabytes)} count=1 2>/dev/null"


@pytest.fixture
def other(user, root):
    top = root.folder("../other")
    return Caller(user.programs, top, user.uid + 1)


@contextlib.contextmanager
def running(agent, caller, box, script):
    with caller.start(caller.bailey, "exec", box, "--", "sh", "-c", script,
                      env=agent.environment) as process:
        assert process.stdout.readline() == "held\n"
        yield process


def is_kept(process):
    return process.communicate("\n")[0] == "kept\n"


def read_limit(agent, pattern, *names):
    [path] = [path for name in names for path in agent.cgroups(f"{pattern}/{name}")]
    return path.read_text().split()[0]


def memory_limit(agent, pattern):
    return int(read_limit(agent, pattern, "memory.max", "memory.limit_in_bytes"))


@pytest.mark.core
def test_a_caller_who_runs_out_of_memory_harms_nobody_else(agent, root, user, other):
    agent.start("--caller-memory", size(96), "--total-memory", size(512)).wait_for_pool(2)
    mine, theirs = agent.create(by=user), agent.create(by=other)
    assert agent.metric("bailey_pool_hits_total") == 2
    second, roots = agent.create(by=user), agent.create()
    with running(agent, other, theirs, hold(80)) as neighbour:
        agent.sh(second, use(64), by=user)
        with running(agent, user, mine, hold(40)) as first:
            assert "out of memory" in agent.sh(second, use(64), by=user, status=137).stderr
            agent.sh(roots, use(128))
            assert is_kept(first)
        assert is_kept(neighbour)
    # The bound is in the kernel, and the next agent gives it its own value.
    agent.stop(signal.SIGKILL)
    agent.start("--caller-memory", size(160))
    agent.sh(mine, use(128), by=user)
    agent.sh(mine, use(192), by=user, status=137)


def test_all_callers_together_are_bounded_and_root_too(agent, root, user):
    agent.start("--total-memory", size(128), "--caller-memory", "100%")
    mine, roots = agent.create(by=user), agent.create()
    agent.sh(roots, use(88))
    with running(agent, user, mine, hold(48)) as first:
        agent.sh(roots, use(88), status=137)
        assert is_kept(first)


def test_files_that_are_copied_in_count_to_their_caller(agent, user, other):
    agent.start("--caller-memory", size(48))
    mine, theirs = agent.create(by=user), agent.create(by=other)
    user.host("sh", "-ec", f"truncate -s 8M small; truncate -s {size(64)} large", check=True)
    agent.call("cp", "small", f"{mine}:", by=user)
    agent.call("cp", "large", f"{mine}:", by=user, status=125)
    agent.sh(theirs, use(32), by=other)


def test_a_caller_who_runs_out_of_processes_can_still_call(agent, user, other):
    agent.start("--caller-pids", "60").wait_for_pool(2)
    mine, second, theirs = agent.create(by=user), agent.create(by=user), agent.create(by=other)
    with running(agent, user, mine, f"{FORKS}; echo held; read _"):
        assert agent.sh(second, FORKS, by=user, status=None).returncode != 0
        agent.sh(theirs, FORKS, by=other)
        agent.call("rm", mine, by=user)
    agent.sh(second, FORKS, by=user)


def test_the_defaults_and_the_cpu_bounds_reach_the_kernel(agent, user):
    box = agent.start().create("--cpus", "512", by=user)
    agent.sh(box, "true", by=user)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 2 * memory_limit(agent, str(user.uid)) < memory_limit(agent, ".") <= memory * 0.75
    pids = [int(read_limit(agent, each, "pids.max")) for each in (f"{user.uid}/sandboxes", ".")]
    assert 2 * pids[0] < pids[1] <= int(Path("/proc/sys/kernel/pid_max").read_text()) / 2
    cpus = [int(read_limit(agent, each, "cpu.max", "cpu.cfs_quota_us"))
            for each in (f"*/sandboxes/bailey-{box}", str(user.uid), ".")]
    assert cpus[0] == cpus[1] < cpus[2] <= os.cpu_count() * 90000


@pytest.mark.core
@pytest.mark.parametrize("substrate", ["native"] if GUEST else ["native", "runc", "gvisor"])
def test_all_that_works_for_a_caller_is_in_their_cgroups(enclosed, user, substrate):
    agent = enclosed
    agent.install("own", substrate=substrate, net={"allow": ["app.example.test"]},
                  files={"deny": ["/usr/bin/yes"]} if GUEST else {})
    agent.start("--warm", "own", "--pool-min", "1").wait_for_pool(1)
    moved = agent.create("-p", "own", by=user)
    agent.wait_for_pool(2)
    born_there = agent.create("-p", "own", by=user)
    assert agent.metric("bailey_pool_hits_total") == 2
    for box in moved, born_there:
        supervisor = agent.supervisor(box)
        [gateway] = children_of(supervisor, "bailey-gateway")
        places = {supervisor: "helpers", gateway: f"sandboxes/bailey-{box}-gateway"}
        for pid in filter(is_alive, [supervisor, *descendants(supervisor)]):
            place = f"/{user.uid}/" + places.get(pid, f"sandboxes/bailey-{box}")
            lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
            assert sum(line.endswith(place) for line in lines) == len(agent.cgroups()), lines
        assert not agent.cgroups(f"0/sandboxes/bailey-{box}*")
        tries = ("curl -so /dev/null http://app.example.test/; echo $?; "
                 "curl -s http://192.0.2.99/; echo $?; "
                 "head -c 0 /usr/bin/yes; echo $?; head -c 0 /usr/bin/true; echo $?")
        done = agent.sh(box, tries, by=user)
        assert done.stdout.split() == ["0", "7", "1" if GUEST else "0", "0"]
        wait_until(lambda: [each for each in agent.audit if each["sandbox"] == box
                            and each["target"] == "192.0.2.99:80" and each["verdict"] == "deny"])
        agent.call("update", box, "--block", "app.example.test", by=user)
        agent.sh(box, "curl -s http://app.example.test/", by=user, status=6)


def test_no_cgroup_is_left_with_or_without_an_agent(agent, user):
    agent.start("--pool-idle", "200ms", "--warm", "")
    agent.call("rm", agent.create(by=user), by=user)
    wait_until(lambda: not agent.cgroups())
    box = agent.create(by=user)
    supervisor = agent.supervisor(box)
    agent.stop(signal.SIGKILL)
    assert agent.cgroups_of(box)
    os.kill(supervisor, signal.SIGTERM)
    wait_until(lambda: not agent.cgroups())


def test_a_bound_that_is_malformed_or_cannot_hold_is_refused(root, user):
    for flag, value in ("--total-memory", "0%"), ("--caller-pids", "101%"), ("--caller-cpus", "x"):
        done = root.host(*Agent(root).command(flag, value))
        assert done.returncode == 125 and f"{flag}: '{value}' is not" in done.stderr
    own = Agent(user)
    done = user.host(*own.command("--caller-memory", "1G"))
    assert done.returncode == 125 and "has no memory cgroup" in done.stderr
    own.start().close()
    assert "--total-memory and --caller-memory do not hold" in own.log.read_text()


def test_only_the_command_that_was_hit_is_out_of_memory(agent):
    box = agent.start().create("--memory", size(32))
    agent.sh(box, f"{use(64)}; true")
    assert "out of memory" not in agent.sh(box, "kill -9 $$", status=137).stderr
    assert "out of memory" in agent.sh(box, use(64), status=137).stderr
    assert "out of memory" not in agent.sh(box, "exit 137", status=137).stderr
