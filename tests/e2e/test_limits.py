"""A task that takes too much harms only its own sandbox. Every load here is bounded."""

import os
from pathlib import Path

import pytest

from harness import GVISOR, cgroups_of

HOG = "import sys; block = b'x' * (int(sys.argv[1]) << 20)"
FORKS = """if True:
    import os, signal
    for count in range(200):
        try:
            os.fork() or signal.pause()
        except BlockingIOError:
            break
    print(count, flush=True)
    input()
"""


def test_a_memory_hog_is_killed_and_told_apart(root):
    done, receipt = root.receipt("--memory", "64M", "python3", "-c", HOG, "200")
    assert (done.returncode, receipt["outcome"]) == (137, "out-of-memory")
    assert "out of memory" in done.stderr
    assert receipt["resources"]["peak_memory_bytes"] <= 65 << 20
    assert root.run("--memory", "64M", "python3", "-c", HOG, "16").returncode == 0


@pytest.mark.parametrize("ending, outcome", [("sleep 0.2; kill -9 $$", "signaled"),
                                             ("sleep 1; exit 137", "exited"),
                                             ("exit", "out-of-memory")])
def test_an_out_of_memory_kill_that_was_survived_explains_no_later_end(root, ending, outcome):
    if GVISOR:
        outcome = "out-of-memory"  # the kill hits gVisor's kernel, so nothing survives it
    done, receipt = root.receipt("--memory", "64M", "sh", "-c",
                                 f"dd if=/dev/zero of=/dev/null bs=200M count=1; {ending}")
    assert (done.returncode, receipt["outcome"]) == (137, outcome)
    assert receipt["resources"]["oom_kills"] > 0


def test_memory_held_in_private_folders_counts(root):
    done, receipt = root.receipt("--memory", "48M", "sh", "-c", "head -c 99M /dev/zero >big")
    assert (done.returncode, receipt["outcome"]) == (137, "out-of-memory")


def test_without_a_cgroup_an_rlimit_stands_in_and_says_so(user):
    done = user.run("--memory", "64M", "python3", "-c", HOG, "200")
    assert "MemoryError" in done.stderr and "partial: --memory 64M" in done.stderr
    assert user.run("--memory", "64M", "python3", "-c", HOG, "16").returncode == 0
    done = user.run("--cpus", "0.5", "true")
    assert done.returncode == 125 and "unsupported" in done.stderr and "as root" in done.stderr


def test_a_fork_bomb_stops_at_the_limit(caller):
    with caller.start(caller.bailey, "run", "--pids", "16", "python3", "-Sc", FORKS) as bomb:
        assert bomb.stdout.readline() == "15\n"
        assert caller.shell("true | true", "--pids", "16").returncode == 0
        _, errors = bomb.communicate("\n")
    assert ("limit of 16 processes" in errors) == (caller.has("cgroup-pids") and not GVISOR)


def test_a_full_workspace_is_only_an_error_inside(caller):
    script = "head -c 1M /dev/zero >a && echo fits; head -c 2M /dev/zero >b; echo still >/tmp/c"
    done = caller.shell(script + "; cat /tmp/c", "-p", caller.policy(limits={"disk": "2M"}))
    assert done.stdout == "fits\nstill\n" and "No space left" in done.stderr


def test_the_cpu_limit_reaches_the_cgroup(root):
    with root.probe("--cpus", "0.25") as box:
        files = [path / name for path in cgroups_of(box.events[0]["sandbox"])
                 for name in ("cpu.max", "cpu.cfs_quota_us")]
        assert [path.read_text().split()[0] for path in files if path.exists()] == ["25000"]


@pytest.mark.guest
def test_an_ordinary_user_gets_real_limits_in_a_delegated_cgroup(root, user):
    assert root.has("cgroup-memory")
    delegated = Path("/sys/fs/cgroup/delegated")
    (delegated / "shell").mkdir(parents=True)
    for path in [delegated, *delegated.rglob("*")]:
        os.chown(path, user.uid, user.uid)
    try:
        done = root.host("sh", "-c", f'echo $$ >{delegated}/shell/cgroup.procs; exec "$@"', "-",
                         "setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups",
                         user.bailey, "run", "--strict", "--memory", "64M", "--cpus", "1",
                         "python3", "-c", HOG, "200", cwd="/")
        assert done.returncode == 137 and "out of memory" in done.stderr
    finally:
        (delegated / "shell").rmdir()
        delegated.rmdir()
