"""What is left on the host after a run, a kill or a race."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from abi import call_number
from harness import (PATIENCE, REPOSITORY, cgroups_of, descendants, differs, is_alive,
                     read_events, wait_until)

BPF_PROG_LOAD = 5
REFUSED = "ECONNREFUSED" if differs("Refused addresses") else "EPERM"


def traces_of(caller, sandbox):
    state = Path(f"/tmp/bailey-{caller.uid}" if caller.uid else "/run/bailey")
    return cgroups_of(sandbox) + list(state.glob(f"*/{sandbox}*"))


def pinned_programs():
    """Pins that were made again would have other inodes."""
    return sorted(os.stat(path).st_ino for path in Path("/run/bailey/bpf/bailey").glob("*/*"))


def refusing(call, first=None):
    """The words before a command that gets EPERM from a call, with that first argument or any."""
    return "python3", "-c", f"""if True:
        import ctypes, os, struct, sys
        code = ctypes.create_string_buffer(struct.pack(
            "HBBI" * 6, 0x20, 0, 0, 0, 0x15, 0, 3, {call_number(call)},
            0x20, 0, 0, 16, 0x15, 0, {int(first is not None)}, {first or 0},
            6, 0, 0, 0x50001, 6, 0, 0, 0x7fff0000))
        libc = ctypes.CDLL(None)
        assert libc.prctl(38, 1, 0, 0, 0) == 0
        assert libc.prctl(22, 2, struct.pack("HP", 6, ctypes.addressof(code))) == 0
        os.execvp(sys.argv[1], sys.argv[1:])
    """


def test_a_run_leaves_nothing(caller):
    mounts = Path("/proc/self/mountinfo").read_text() if caller.has("sandbox") else None
    with caller.probe("--write", ".", "--deny", "x") as box:
        sandbox = box.events[0]["sandbox"]
        assert traces_of(caller, sandbox) != []
        assert Path("/proc/self/mountinfo").read_text() == mounts
    assert traces_of(caller, sandbox) == []


def test_after_sigkill_nothing_runs_and_the_next_run_clears_up(caller):
    audit = caller.top / "audit"
    with caller.probe("--write", ".", "--deny", caller.file("secret")) as live:
        with caller.start(caller.bailey, "run", "--audit", audit, "--write", "../made", "sh", "-c",
                          "setsid sh -c 'echo; sleep 999' & sleep 999") as killed:
            killed.stdout.readline()
            inside = descendants(killed.pid)
        assert len(inside) >= 3
        wait_until(lambda: not any(map(is_alive, inside)))
        sandbox = read_events(audit)[0]["sandbox"]

        assert caller.run("true").returncode == 0
        assert traces_of(caller, sandbox) == [] and not (caller.top / "made").exists()
        assert traces_of(caller, live.events[0]["sandbox"]) != []
        assert (live("read", "secret"), live("create", "twin")) == ("EACCES", "ok")


def test_the_state_folder_is_hidden_from_a_grant_above_it(user):
    with user.probe("--write", "/tmp") as box:
        assert box("read", f"/tmp/bailey-{user.uid}/sandboxes") == "EACCES"
        assert box("create", "twin") == "ok"


def test_twenty_runs_at_once_each_get_their_own_events(root):
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(root.start(
            root.bailey, "run", "--audit", f"audit-{port}", "--exec", root.programs / "probe",
            root.programs / "probe")) for port in range(1, 21)]
        for port, run in enumerate(runs, 1):
            run.stdin.write(f"tcp\t192.0.2.1\t{port}\n" * port)
            run.stdin.flush()
        assert [run.stdout.readline().strip() for run in runs] == [REFUSED] * 20
        for run in runs:
            run.communicate(timeout=PATIENCE)
    for port in range(1, 21):
        events = read_events(root.project / f"audit-{port}")
        assert [event["target"] for event in events if event["verdict"] == "deny"] == \
            [f"192.0.2.1:{port}"] * port
        assert len({event["sandbox"] for event in events}) == 1


@pytest.mark.guest
@pytest.mark.once
@pytest.mark.extra
def test_unpin_refuses_while_bound_and_first_runs_may_race(root):
    with root.probe():
        done = root.verb("unpin")
        assert done.returncode == 125 and "1 sandbox is still bound" in done.stderr
    with root.start(root.bailey, "run", "sh", "-c", "echo; sleep 999") as killed:
        killed.stdout.readline()
    assert json.loads(root.verb("unpin", "--json").stdout) == {"removed": 1}
    assert not os.path.exists("/run/bailey/bpf")

    root.file("secret")
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(root.start(
            root.bailey, "run", "--strict", "--read", ".", "--deny", "secret", "cat", "secret"))
            for _ in range(6)]
        assert [(run.wait(PATIENCE), "denied read" in run.stderr.read()) for run in runs] == \
            [(1, True)] * 6
    loaded = pinned_programs()
    assert len(os.listdir("/run/bailey/bpf/bailey")) == 1
    assert root.run("true").returncode == 0 and pinned_programs() == loaded


@pytest.mark.guest
@pytest.mark.extra
def test_losing_the_pins_opens_nothing(root):
    with root.probe("--write", ".", "--deny", root.file("secret")) as box:
        subprocess.run(["rm", "-r", "/run/bailey/bpf/bailey"], check=True)
        # Loading the programs again takes far longer than the old ones would take to go.
        assert root.run("true").returncode == 0
        assert (box("read", "secret"), box("tcp", "192.0.2.1", 80)) == ("EACCES", REFUSED)


@pytest.mark.host
@pytest.mark.once
def test_where_the_kernel_refuses_the_programs_one_run_does_not_hold_up_the_next(root):
    script = f"""mount -t tmpfs -o mode=755 run /run; mount -t bpf -o mode=700 bpf /sys/fs/bpf
        "$0" doctor | grep -q 'no  *cgroup-bpf'
        mkfifo /run/go
        "$0" run -- sh -c 'echo first; read x' <>/run/go |
            (read first; echo $first; timeout -s KILL {PATIENCE // 2} "$0" run echo second || :
             echo >/run/go)"""
    done = root.host("unshare", "--mount", *refusing("bpf", BPF_PROG_LOAD), "sh", "-ec", script,
                     root.bailey)
    assert (done.returncode, done.stdout) == (0, "first\nsecond\n"), done.stderr


@pytest.mark.once
def test_only_root_can_unpin(user):
    done = user.verb("unpin")
    assert done.returncode == 125 and "sudo" in done.stderr


@pytest.mark.guest
def test_user_namespaces_that_are_off_are_named_with_the_remedy(caller):
    setting = Path("/proc/sys/user/max_user_namespaces")
    before = setting.read_text()
    setting.write_text("0")
    try:
        done, doctor = caller.shell("echo ran", "--write", "."), caller.verb("doctor")
    finally:
        setting.write_text(before)
    assert (done.returncode, done.stdout, doctor.returncode) == (125, "", 1)
    assert "user.max_user_namespaces" in done.stderr and "user.max_user_namespaces" in doctor.stdout


def test_a_user_namespace_without_rights_is_named_with_the_remedy(user):
    """A filter stands in for AppArmor: the namespace is made, and then unshare() is refused."""
    done = user.host(*refusing("unshare"), user.bailey, "run", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "has no rights" in done.stderr and "AppArmor profile" in done.stderr


@pytest.mark.once
def test_doctor_says_what_is_missing_and_how_to_get_it(user):
    done = user.verb("doctor")
    assert done.returncode == 0
    assert re.search(r"yes +sandbox", done.stdout) and re.search(r"no +bpf-lsm .*sudo", done.stdout)


@pytest.mark.once
def test_the_demo_shows_what_was_allowed_and_denied(root):
    done = root.host(REPOSITORY / "scripts/demo")
    assert done.returncode == 0, done.stdout + done.stderr
    steps = re.findall(r"^  (allowed|denied) ", done.stdout, re.M)
    assert steps == ["allowed"] * 3 + ["denied"] * 6
    assert "{'north': 165, 'south': 80}" in done.stdout
