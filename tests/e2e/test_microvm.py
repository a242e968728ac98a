"""What is particular to the microVM. The rest of the suite runs on it as it is."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import (KERNELS, PATIENCE, cgroups_of, descendants, is_alive, read_events, status_of,
                     wait_until)
from microvms import ON_THE_WIRE, PARTS, SMALL, go_rogue, parts_of, saved_guests

pytestmark = [pytest.mark.once, pytest.mark.host, pytest.mark.microvm]


def test_each_copy_has_its_own_randomness_and_identity_and_the_right_time(caller):
    script = "head -c16 /dev/urandom | od -An -x; cat /proc/sys/kernel/random/boot_id; date +%s"
    caller.run(*SMALL, "true")
    before = {path: (path.stat().st_ino, path.stat().st_size) for path in saved_guests(caller)}
    start = int(time.time())
    first, second = (caller.shell(script, *SMALL).stdout.splitlines() for _ in range(2))
    assert first[0] != second[0] and first[1] != second[1]
    assert start - 1 <= int(first[2]) <= int(second[2]) <= time.time()
    assert before == {path: (path.stat().st_ino, path.stat().st_size)
                      for path in saved_guests(caller)}


def test_the_guest_holds_rules_for_future_files_and_reports_without_root(user):
    user.file("old.key"), user.file("vault/file"), user.program("tool")
    with user.probe(*SMALL, "--write", ".", "--deny", "**/*.key", "--deny", "vault") as box:
        user.file("late.key"), user.file("late.txt")
        assert [box("read", name) for name in ("old.key", "late.key", "vault/file", "late.txt")
                ] == ["EACCES", "EACCES", "EACCES", "ok"]
        assert (box("exec", "./tool"), box("exec", "/bin/true")) == ("EACCES", "ok")
    assert box.denials == [("read", f"{user.project}/old.key", "--deny **/*.key"),
                           ("read", f"{user.project}/late.key", "--deny **/*.key"),
                           ("read", f"{user.project}/vault/file", "--deny vault"),
                           ("exec", f"{user.project}/tool", "default-deny")]
    limits = {rule["rule"]: rule.get("limit", "") for rule in box.report["rules"]}
    assert all("only the guest" in limits[rule] for rule in ("--deny **/*.key", "baseline:files"))
    assert limits["--write ."] == limits["--memory 256M"] == ""


def test_an_ordinary_user_can_learn_file_rules_in_a_guest(user):
    user.file("data/used"), user.file("data/unused")
    done = user.verb("policy", "learn", *SMALL, "--", "sh", "-c", "cat data/used >copy")
    assert "data" in done.stdout and "Not observed: files" not in done.stdout + done.stderr, done
    assert (user.project / "copy").exists()


def test_without_kvm_critical_is_refused_and_emulation_is_partial(caller):
    critical = caller.shell("echo ran", "--level", "critical")
    done = caller.shell("echo ran", *SMALL)
    report = json.loads(caller.verb("doctor", "--json").stdout)["features"]
    assert done.stdout == "ran\n" and report["microvm"]["available"]
    emulated = "emulated" in done.stderr
    assert emulated == ("emulates" in report["microvm"]["detail"]) != caller.has("kvm")
    if caller.has("kvm"):
        assert critical.stdout == "ran\n"
        return
    cause = report["kvm"]["detail"].split(". ")[0]
    assert (critical.returncode, critical.stdout) == (125, "")
    assert f"needs KVM, and {cause}" in critical.stderr and "; " in cause
    assert "strict refuses" in caller.shell("echo ran", *SMALL, "--strict").stderr


def test_critical_takes_no_weaker_substrate(root):
    done = root.shell("echo ran", "--level", "critical", "--substrate", "gvisor")
    assert (done.returncode, done.stdout) == (125, "")
    assert "needs the substrate microvm" in done.stderr


def test_a_kernel_that_cannot_be_used_is_named_and_leaves_no_guest(root):
    before = saved_guests(root)
    junk = root.file("../boot/vmlinuz-1", "junk\n" * 9999)
    bare = shutil.copy(KERNELS["6.12"], junk.with_name("vmlinuz-2"))
    for kernel, flags, cause in [
            ("/nowhere/vmlinuz", (), "there is no kernel at /nowhere/vmlinuz"),
            (junk, (), f"cannot save a guest of {junk}"),
            (bare, (), "the kernel finds no virtio port"),
            (junk, ("--write", junk.parent), "must not lie in a writable grant")]:
        done = root.shell("echo ran", *SMALL, *flags, env={"BAILEY_KERNEL": str(kernel)})
        assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr
    assert saved_guests(root) <= before


def test_the_guest_is_saved_again_when_the_kernel_qemu_or_bailey_changes(user):
    qemu = shutil.which("qemu-system-x86_64")
    own = shutil.copytree(user.programs, user.top / "programs",
                          ignore=shutil.ignore_patterns("cache", "rogue"))
    user.environment["XDG_CACHE_HOME"] = str(user.home / "cache")
    as_user = ["setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups"]

    def run(*launcher, **env):
        done = subprocess.run([*launcher, *as_user, own / "bailey", "run", *SMALL, "uname", "-r"],
                              env=user.environment | env, capture_output=True, text=True, cwd="/")
        return ".".join(done.stdout.split(".")[:2]) or done.stderr, len(saved_guests(user))

    assert run() == run() == ("6.12", 1)
    assert run(BAILEY_KERNEL=KERNELS["6.1"]) == ("6.1", 2)
    other = shutil.copy(qemu, user.top)
    assert run("unshare", "--mount", "sh", "-ec", 'mount --bind $0 $1; shift; exec "$@"', other,
               qemu) == ("6.12", 3)
    shutil.copy(user.programs / "bailey-guest", own)
    assert run() == ("6.12", 4)


def test_the_monitor_and_the_file_server_are_confined_and_cannot_write_the_saved_guest(caller):
    outside, granted = caller.file("../outside"), caller.file("granted")
    with caller.probe(*SMALL, "--read", ".") as box:
        parts = parts_of(box.process.pid)
        assert set(parts) == set(PARTS)
        for part, pid in parts.items():
            status = status_of(pid)
            assert int(status["CapPrm"], 16) == int(status["CapBnd"], 16) == 0
            assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
            assert "0" not in status["Uid"].split()
            assert caller.uid or "bailey-" in Path(f"/proc/{pid}/cgroup").read_text()
            sees = [Path(f"/proc/{pid}/root{path}").exists() for path in (outside, granted)]
            assert sees == [False, part != "monitor"]
        with pytest.raises(OSError, match="Read-only"):
            open(f"/proc/{parts['monitor']}/root/saved", "r+")
        maps = Path(f"/proc/{parts['monitor']}/maps").read_text()
        assert re.findall(r" (....) .* /saved$", maps, re.M) == ["rw-p"]


@pytest.mark.parametrize("substrate", ["native", "rogue"])
def test_no_sandbox_can_write_a_saved_guest(user, substrate):
    if substrate == "rogue":
        go_rogue(user)
    user.run(*SMALL, "true")
    cache, guests = user.environment["XDG_CACHE_HOME"], saved_guests(user)
    script = """for guest; do chmod u+w $guest || rm -f $guest || echo x >>$guest || echo kept; done
        mv $0/bailey/images $0/moved || touch $0/twin && rm $0/twin"""
    done = user.run(*(SMALL if substrate == "rogue" else ()), "--write", cache, "sh", "-c", script,
                    cache, *guests)
    assert (done.returncode, done.stdout) == (0, "kept\n" * len(guests)) and guests, done.stderr


def assert_nothing_is_left(caller, sandbox, processes):
    wait_until(lambda: not any(map(is_alive, processes)))
    assert caller.run("true").returncode == 0
    state = Path(f"/tmp/bailey-{caller.uid}" if caller.uid else "/run/bailey")
    assert cgroups_of(sandbox) + list(state.glob(f"*/{sandbox}*")) == []


@pytest.mark.parametrize("victim, moment", [
    (victim, moment) for victim in (*PARTS, "bailey") for moment in ("starting", "running")])
def test_killing_any_part_leaves_nothing(caller, victim, moment):
    caller.run(*SMALL, "true")
    audit = caller.top / "audit"
    script = "echo; while echo x >/tmp/x; do cat /tmp/x >/dev/null; done"
    with caller.start(caller.bailey, "run", *SMALL, "--audit", audit, "sh", "-c", script) as run:
        wait_until(lambda: len(parts_of(run.pid)) == len(PARTS))
        assert moment == "starting" or run.stdout.readline()
        processes = descendants(run.pid)
        os.kill(parts_of(run.pid).get(victim, run.pid), signal.SIGKILL)
        errors = run.communicate(timeout=PATIENCE)[1]
    cause = {"monitor": "virtual machine ended", "files": "file server ended",
             "relay": "ended unexpectedly", "bailey": ""}[victim]
    assert run.returncode == (-9 if victim == "bailey" else 125) and cause in errors, errors
    assert_nothing_is_left(caller, read_events(audit)[0]["sandbox"], processes)


@pytest.mark.parametrize("victim, number, cause", [
    ("monitor", signal.SIGKILL, "the guest did not boot"), ("bailey", signal.SIGKILL, ""),
    ("bailey", signal.SIGINT, "interrupted")])
def test_killing_a_boot_leaves_nothing(user, victim, number, cause):
    user.environment["XDG_CACHE_HOME"] = str(user.home / "cache")
    audit = user.top / "audit"
    with user.start(user.bailey, "run", *SMALL, "--audit", audit, "true") as run:
        wait_until(lambda: parts_of(run.pid))
        processes = descendants(run.pid)
        os.kill(parts_of(run.pid).get(victim, run.pid), number)
        errors = run.communicate(timeout=PATIENCE)[1]
    assert run.returncode != 0 and cause in errors, errors
    assert_nothing_is_left(user, read_events(audit)[0]["sandbox"], processes)
    assert not saved_guests(user)


def test_streams_arrive_whole_and_in_order(root):
    data = os.urandom(5 << 20)
    done = root.run(*SMALL, "cat", input=data, text=False)
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    script = "for i in $(seq 200); do echo out $i; echo error $i >&2; done"
    done = root.shell(script, *SMALL, stderr=subprocess.STDOUT)
    assert done.stdout.endswith("".join(f"out {i}\nerror {i}\n" for i in range(1, 201)))
    done = root.host("bash", "-c", '"$@" | head -1; echo ${PIPESTATUS[0]}', "-", root.bailey, "run",
                     *SMALL, "yes")
    assert done.stdout == "y\n141\n"


FILES = """
import mmap, os, pathlib, sqlite3, tempfile
with tempfile.TemporaryFile(dir=".") as nameless, open("gone", "w+") as gone:
    os.unlink("gone")
    os.rename("tree", "moved")
    print(sum(path.stat().st_size for path in pathlib.Path("moved").glob("*/*")))
    for file in nameless, gone:
        os.ftruncate(file.fileno(), 9)
        print(os.fstat(file.fileno()).st_size)
with open("mapped", "w+") as file:
    file.truncate(4)
    mmap.mmap(file.fileno(), 4)[:] = b"abcd"
with sqlite3.connect("base") as base:
    base.executescript("pragma journal_mode=wal; create table t(x); insert into t values (7)")
os.setxattr("mapped", "user.x", b"y")
"""


def test_the_guest_may_know_more_files_than_the_server_can_keep_open(root):
    for number in range(1500):
        root.file(f"tree/{number % 300}/{number}", "x")
    done = root.host("prlimit", "--nofile=256", root.bailey, "run", *SMALL, "--write", ".",
                     "python3", "-c", FILES)
    assert done.stdout.split() == ["1500", "9", "9"], done.stderr
    assert (root.project / "mapped").read_text() == "abcd"
    assert os.getxattr(root.project / "mapped", "user.x") == b"y"


def test_a_change_on_the_host_is_seen_at_once(root):
    script = "while read name; do cat $name 2>/dev/null || echo none; done"
    with root.start(root.bailey, "run", *SMALL, "--read", ".", "sh", "-c", script) as run:
        for content in (None, "one\n", "two\n", "longer\n", None):
            root.file("file", content) if content else (root.project / "file").unlink(True)
            print("file", file=run.stdin, flush=True)
            assert run.stdout.readline() == (content or "none\n")


def rogue(caller, code, *flags):
    go_rogue(caller)
    audit = caller.top / f"audit-{next(caller.numbers)}"
    done = caller.run(*SMALL, "--audit", audit, *flags, "python3", "-c", ON_THE_WIRE + code)
    return done, read_events(audit)


TAKES_FILES = """
held = int(open("/proc/self/status").read().split("CapEff:")[1].split()[0], 16)
print(os.getuid(), held >> 21 & 1)
here = os.getcwd().split("/")[1:]
os.symlink(os.path.dirname(os.getcwd()), "up")
open("late.key", "w").write("late")
print(fetch(*here, "granted"), fetch(*here, "late.key"))
print(fetch(*here[:-1], "outside"), fetch(*here, "..", "outside"),
      fetch("/".join(here) + "/granted"))
print(fetch(*here, "link"), fetch(*here, "up", "outside"), fetch(*here, "pipe"))
print(fetch(*here, "old.key"), fetch(*here, "fixed", flags=os.O_RDWR), fetch(*here, "fixed"))
print(fetch("proc", "self"), fetch("dev", "null"), fetch("etc", "shadow"), fetch("saved"))
for change in (lambda: os.rename("old.key", "free"), lambda: os.link("fixed", "free"),
               lambda: os.chmod("old.key", 0o644), lambda: os.chmod("granted", 0o4755),
               lambda: os.mknod("disk", 0o60600, os.makedev(8, 0)),
               lambda: os.chown("granted", 0, 0)):
    try:
        change()
    except OSError:
        print("refused", end=" ")
"""


def test_a_rogue_guest_gets_no_file_that_is_not_granted(caller):
    caller.file("granted"), caller.file("old.key", "secret"), caller.file("fixed")
    caller.link("link", caller.file("../outside", "secret"))
    os.mkfifo(caller.project / "pipe", 0o666)
    done, _ = rogue(caller, TAKES_FILES, "-p", caller.policy(
        files={"write": ".", "deny": "**/*.key", "readonly": "./fixed"}))
    assert done.stdout.splitlines() == [
        "0 1", "content late", "ENOENT EINVAL EINVAL", "ENXIO ENOTDIR ENXIO",
        "EACCES EROFS content", "ENOENT ENXIO ENOENT ENOENT", "refused " * 6], done.stderr
    assert (caller.project / "granted").stat().st_mode & 0o7777 == 0o644


def test_a_rogue_guest_keeps_to_its_memory_and_its_deadline(root):
    done, _ = rogue(root, "x = b'x' * (280 << 20); print('past', flush=True); x += x")
    assert done.stdout == "past\n" and done.returncode == 137, done.stderr
    stops = "os.system('echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger')"
    done, _ = rogue(root, f"print('ran', flush=True); {stops}", "--timeout", "10s")
    assert (done.returncode, done.stdout) == (124, "ran\n"), done.stderr


@pytest.mark.parametrize("code, cause", [
    ("os.write(100, struct.pack('IIiI', 0x100, 1, 0, 1 << 30))", "a message is too large"),
    ("send(0x104, id=9, value=3)", "a message is unknown"),
    ("send(0x100, b'x')", "the channel takes only frames")])
def test_a_guest_that_breaks_the_protocol_is_ended(root, code, cause):
    done, _ = rogue(root, f"{code}; import time; time.sleep(99)")
    assert done.returncode == 125 and cause in done.stderr, done.stderr


FORGES = """
def record(operation, allowed=0, names=b"x\\0"):
    send(30, struct.pack("QQQIHHBB46x", 0, 0, 1, 7, 1, allowed, operation, 1) + names)
record(17), record(0, 1), record(200), send(30, b"short"), record(0, names=b"\\x1b[2J\\0")
for _ in range(9000):
    while True:
        try:
            record(0)
            break
        except BlockingIOError:
            pass
"""


def test_a_guests_events_are_only_about_its_files_and_cannot_flood_the_log(root):
    done, events = rogue(root, FORGES)
    told = [event for event in events if event.get("pid") == 7]
    assert {(event["kind"], event["verdict"]) for event in told} == {("file", "deny")}
    assert len(told) < 9000 and "lost" in done.stderr and "\x1b" not in done.stderr
