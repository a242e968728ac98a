"""A task that takes too much harms only its own sandbox. Every load here is bounded."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import GVISOR, MICROVM, cgroups_of, differs, wait_until

HOG = "import sys; block = b'x' * (int(sys.argv[1]) << 20)"
SEEN = """public class Seen {
    public static void main(String[] words) {
        Runtime runtime = Runtime.getRuntime();
        System.out.println((runtime.maxMemory() >> 20) + " " + runtime.availableProcessors());
    }
}"""
BUS_UNITS = {
    "dbus.socket": "[Socket]\nListenStream=%t/bus\n",
    "dbus.service": "[Service]\nExecStart=dbus-daemon --session --address=systemd: --nofork "
                    "--systemd-activation\n",
    "default.target": "[Unit]\nWants=dbus.socket dbus.service\n",
}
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
    assert receipt["resources"]["peak_memory_bytes"] <= (
        300 if differs("Machine memory") else 65) << 20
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


@pytest.mark.differs("Machine memory")
def test_memory_held_in_private_folders_counts(root):
    done, receipt = root.receipt("--memory", "48M", "sh", "-c", "head -c 99M /dev/zero >big")
    assert (done.returncode, receipt["outcome"]) == (137, "out-of-memory")


@pytest.mark.differs("Machine memory")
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
    assert ("limit of 16 processes" in errors) == (
        MICROVM or caller.has("cgroup-pids") and not GVISOR)


def test_a_full_workspace_is_only_an_error_inside(caller):
    script = "head -c 1M /dev/zero >a && echo fits; head -c 2M /dev/zero >b; echo still >/tmp/c"
    done = caller.shell(script + "; cat /tmp/c", "-p", caller.policy(limits={"disk": "2M"}))
    assert done.stdout == "fits\nstill\n" and "No space left" in done.stderr


@pytest.mark.lsm
def test_temporary_folders_are_as_large_as_a_disk_limit_that_is_written(caller):
    sizes = "df -m --output=size /tmp /var/tmp /dev/shm | tail -3"
    assert caller.shell(sizes).stdout.split() == ["128"] * 3
    done = caller.shell(f"{sizes}; head -c 129M /dev/zero >/tmp/a", "-p",
                        caller.policy(limits={"disk": "2G"}))
    assert (done.returncode, done.stdout.split()) == (0, ["2048"] * 3)


@pytest.mark.lsm
def test_no_default_limit_counts_what_is_only_reserved(caller):
    private_and_not_reserved = 0x4002
    reserve = f"import mmap; mmap.mmap(-1, 1 << 40, {private_and_not_reserved})"
    done = caller.run("python3", "-Sc", reserve)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.lsm
@pytest.mark.differs("Limits that programs see")
def test_the_limits_are_shown_as_in_a_container_and_no_other_cgroup(caller):
    script = """cd /sys/fs/cgroup; cat memory.max cpu.max memory/memory.limit_in_bytes cpu/*quota*
                find . -mindepth 2 -type d; echo 1G >memory.max || echo 1G >memory/*it_in_bytes"""
    done = caller.shell(script, "--memory", "64M", "--cpus", "0.5", "--timeout", "5m")
    # A guest has only as many processors as its limit calls for.
    shown = [["max", "100000"]] if MICROVM else [["50000"], ["50000", "100000"]]
    assert done.stdout.split() in [["67108864", *cpu] for cpu in shown]
    assert done.returncode != 0


@pytest.mark.extra
@pytest.mark.lsm
def test_the_jvm_sizes_itself_by_the_limits(caller):
    caller.file("Seen.java", SEEN)
    memory = "4G" if GVISOR and caller.uid else "512M"
    done = caller.run("--read", ".", "--memory", memory, "--cpus", "1", "--timeout", "5m",
                      "java", "-XX:CompressedClassSpaceSize=64m", "Seen.java")
    heap, cpus = map(int, done.stdout.split())
    assert heap <= (1024 if GVISOR else 128) and (cpus == 1 or GVISOR)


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


@pytest.mark.guest
@pytest.mark.extra
def test_an_ordinary_user_gets_a_scope_from_their_systemd(root, user):
    """Process 1 is no systemd here, so the user's own may move a process out of the session."""
    top, runtime = Path("/sys/fs/cgroup/login"), user.folder("../run")
    assert root.has("cgroup-memory")
    for folder in (top / "session", top / "manager", Path("/run/systemd/system")):
        folder.mkdir(parents=True)
    (top / "cgroup.subtree_control").write_text("+memory +pids +cpu")
    for path in [top / "cgroup.procs", top / "manager", *(top / "manager").iterdir()]:
        os.chown(path, user.uid, user.uid)
    for name, text in BUS_UNITS.items():
        user.file(f"../home/.config/systemd/user/{name}", text)
    accounts = Path("/etc/passwd").read_text()
    Path("/etc/passwd").write_text(f"{accounts}user:x:{user.uid}:{user.uid}::{user.home}:/bin/sh\n")

    def within(cgroup, *command):
        return ["sh", "-c", f'echo $$ >{top}/{cgroup}/cgroup.procs; exec "$@"', "-", "setpriv",
                f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups", "env",
                f"HOME={user.home}", f"XDG_RUNTIME_DIR={runtime}", *command]
    hog = within("session", user.bailey, "run", "--memory", "64M", "python3", "-c", HOG, "200")
    try:
        assert "MemoryError" in root.host(*hog, cwd="/").stderr
        with root.start(*within("manager", "/lib/systemd/systemd", "--user"), cwd="/"):
            ask = within("session", "busctl", "--user", "status", "org.freedesktop.systemd1")
            wait_until(lambda: root.host(*ask, cwd="/").returncode == 0)
            done = root.host(*hog, cwd="/")
        assert (done.returncode, "partial" in done.stderr) == (137, False), done.stderr
    finally:
        (top / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (top / "cgroup.events").read_text())
        subprocess.run(["find", top, "/run/systemd", "-depth", "-type", "d", "-delete"])
        Path("/etc/passwd").write_text(accounts)
