"""Identity, the kernel's surface, streams, signals and exit statuses."""

import json
import os
import signal
import socket
import subprocess
import termios

import pytest

from abi import call_number
from harness import PATIENCE, REPOSITORY, descendants, is_alive, owner_of, without_emulation

CLONE_NEWUSER, X32_BIT = 0x10000000, 0x40000000


@pytest.mark.differs("/proc")
def test_it_has_namespaces_of_its_own_and_a_filter(caller):
    kinds = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]
    links = " ".join(f"/proc/self/ns/{kind}" for kind in kinds)
    lines = caller.shell(f"readlink {links}; cat /proc/self/status").stdout.splitlines()
    assert len(set(lines[:7]) - {os.readlink(link) for link in links.split()}) == 7
    status = dict(line.split(":", 1) for line in lines[7:])
    assert (int(status["NoNewPrivs"]), int(status["Seccomp"])) == (1, 2)


@pytest.mark.core
def test_it_has_no_capability_and_nothing_in_it_is_the_hosts_root(caller):
    script = "id -u; grep ^Cap /proc/self/status | cut -f2 | uniq; echo; read x"
    with caller.start(caller.bailey, "run", "sh", "-c", script) as process:
        user, capabilities, end = (process.stdout.readline() for _ in range(3))
        assert (int(user) != 0, int(capabilities, 16), end) == (True, 0, "\n")
        owners = [owner_of(pid) for pid in descendants(process.pid)]
        assert len(owners) >= 2 and 0 not in owners


@pytest.mark.abi
def test_seccomp_refuses_by_call_and_by_argument(caller):
    calls = [
        (("unshare", CLONE_NEWUSER), "EPERM"), (("unshare", 0x400), "ok"),
        (("clone", CLONE_NEWUSER), "EPERM"), (("clone3",), "ENOSYS"),
        (("io_uring_setup",), "ENOSYS"), (("keyctl",), "EPERM"),
        (("socket", socket.AF_VSOCK, 1), "EAFNOSUPPORT"), (("socket", socket.AF_INET, 1), "ok"),
        (("socket", 1 << 32 | socket.AF_VSOCK, 1), "EAFNOSUPPORT"),
        (("socket", socket.AF_NETLINK, 3, 12), "EAFNOSUPPORT"), (("socket", 16, 3, 0), "ok"),
        (("socket", socket.AF_INET, 1, socket.IPPROTO_SCTP), "EAFNOSUPPORT"),
        (("ioctl", 0, 1 << 32 | termios.TIOCSTI), "EPERM"),
        (("ioctl", 0, termios.TIOCGWINSZ), "ENOTTY"),
    ]
    with caller.probe() as box:
        assert [(call, box("call", call_number(call[0]), *call[1:])) for call, _ in calls] == calls
        assert box("call", X32_BIT | call_number("getpid")) == "ENOSYS"
        assert (box("mount", "/tmp"), box("bpf")) == ("EPERM", "EPERM")


@pytest.mark.differs("32-bit programs")
def test_seccomp_refuses_the_same_to_i386(caller):
    calls = [
        ((310, CLONE_NEWUSER), "EPERM"), ((310, 0x400), "ok"),  # unshare
        ((425,), "ENOSYS"), ((288,), "EPERM"), ((20,), "ok"),  # io_uring_setup, keyctl, getpid
        ((359, socket.AF_VSOCK, 1), "EAFNOSUPPORT"), ((359, socket.AF_INET, 1), "ok"),  # socket
        ((102, 1), "EAFNOSUPPORT"),  # socketcall(SYS_SOCKET)
    ]
    with caller.probe() as box:
        assert [(call, box("call32", *call)) for call, _ in calls] == calls


def test_the_init_is_out_of_the_commands_reach(caller):
    with caller.probe() as box:
        assert (box("trace", 1), box("trace", "child")) == ("EPERM", "ok")
        for path in ("mem", "exe", "fd/3"):
            assert box("read", f"/proc/1/{path}") in ("EACCES", "ENXIO")


@pytest.mark.differs("Process 1")
def test_the_init_cannot_be_killed(caller):
    with caller.probe() as box:
        assert box("call", call_number("kill"), 1, int(signal.SIGKILL)) == "ok"
        assert box("read", "/dev/null") == "ok"


def test_only_the_named_variables_get_in(caller):
    policy = caller.policy(env={"TZ": "UTC", "BOTH": "file", "PASSED": None})
    done = caller.run("-p", policy, "--env", "BOTH=flag", "--env", "API_KEY=hush", "env",
                      env={"PASSED": "yes", "AWS_SECRET": "no"})
    usual = {name: caller.environment[name] for name in ("PATH", "HOME", "LANG", "TERM")}
    assert dict(line.split("=") for line in done.stdout.splitlines()) == usual | {
        "TZ": "UTC", "BOTH": "flag", "PASSED": "yes", "API_KEY": "hush"}
    assert "API_KEY looks like a key" in done.stderr and "hush" not in done.stderr


def test_bytes_pass_through_pipes_files_and_sockets(caller):
    data = bytes(range(256)) * 4096
    script = "cat /dev/stdin >/dev/stdout; printf '\\377' >/dev/stderr"
    done = caller.host("sh", "-c", 'cat | "$@" 2>&1 | cat', "-", caller.bailey, "run", "sh", "-c",
                       script, input=data, text=False)
    assert without_emulation(done.stdout) == data + b"\xff"

    result = caller.top / "result"
    with open(caller.file("given", data), "rb") as given, open(result, "wb") as out:
        caller.shell(script + "; echo end", stdin=given, stdout=out, stderr=subprocess.STDOUT)
    assert without_emulation(result.read_bytes()) == data + b"\xffend\n"

    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"ping")
        ours.shutdown(socket.SHUT_WR)
        assert caller.shell(script, stdin=theirs, stdout=theirs, stderr=theirs).returncode == 0
        assert without_emulation(ours.recv(999)) == b"ping\xff"


@pytest.mark.differs("Unread input")
def test_input_that_it_does_not_read_is_left_for_the_next(caller):
    caller.file("lines", "1\n2\n3\n")
    done = caller.host("sh", "-c", f"{{ {caller.bailey} run sh -c 'read x'; cat; }} <lines")
    assert done.stdout == "2\n3\n"


def test_output_that_cannot_be_written_is_an_error(caller):
    with open("/dev/full", "w") as full:
        done = caller.shell("echo lost", stdout=full)
    assert done.returncode == 125 and "No space left" in done.stderr


def test_a_closed_reader_ends_the_command_as_usual(caller):
    assert caller.host("sh", "-c", f"{caller.bailey} run yes | head -1").stdout == "y\n"


@pytest.mark.parametrize("flags, script, status, outcome", [
    ([], "exit 42", 42, "exited"),
    ([], "exit 143", 143, "exited"),
    ([], "kill $$", 143, "signaled"),
    ([], "kill -9 $$", 137, "signaled"),
    (["--timeout", "300ms"], "trap '' TERM; sleep 999", 124, "timeout"),
    (["--timeout", "300ms"], "kill -STOP $$", 124, "timeout"),
])
def test_endings_are_told_apart(caller, flags, script, status, outcome):
    done, receipt = caller.receipt(*flags, "--", "sh", "-c", script)
    assert (done.returncode, receipt["exit_code"], receipt["outcome"]) == (status, status, outcome)
    assert receipt["teardown"] == {"checked": True, "clean": True}


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_are_passed_on(caller, name):
    with caller.start(caller.bailey, "run", "sh", "-c",
                      f"trap 'exit 7' {name}; echo ready; while :; do sleep 0.1; done") as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.wait(PATIENCE) == 7


def test_orphans_are_reaped(caller):
    script = "for i in $(seq 200); do (true &) || exit; done; sleep 1; cat /proc/[0-9]*/stat"
    done = caller.shell(script, "--pids", "64")
    assert done.returncode == 0, done.stderr
    assert "bailey-init" in done.stdout and ") Z " not in done.stdout


def test_nothing_outlives_the_command(caller):
    """The output ends only when every process that holds it has gone."""
    with caller.start(caller.bailey, "run", "sh", "-c",
                      "setsid sh -c 'echo up; exec sleep 999' & read x; echo ok") as process:
        assert process.stdout.readline() == "up\n"
        inside = descendants(process.pid)
        assert process.communicate("\n", PATIENCE)[0] == "ok\n"
    assert inside and not any(map(is_alive, inside))


@pytest.mark.host
@pytest.mark.once
@pytest.mark.parametrize("script, serves", [('exec "$0" 3<&0', True), ('"$0" 3<&0; exit', False)])
def test_the_init_serves_only_as_process_1(script, serves):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(["unshare", "-r", "--pid", "--fork", "sh", "-c", script,
                                    "build/init/bailey-init"], cwd=REPOSITORY, stdin=theirs)
    with process, ours:
        ours.settimeout(PATIENCE)
        assert bool(ours.recv(4096)) == serves
    assert bool(process.returncode) != serves


def test_the_receipt_and_events_have_their_fields(caller):
    with caller.probe("--write", ".", "--deny", "x") as box:
        pass
    receipt = box.report
    assert set(receipt) >= {"exit_code", "outcome", "policy_hash", "rules", "denials", "unobserved",
                            "hosts_reached", "secrets_used", "resources", "events_lost", "teardown"}
    status = {rule["rule"]: rule["status"] for rule in receipt["rules"]}
    assert status["--write ."] == status["baseline:network"] == "enforced"
    assert status["--deny x"] == ("enforced" if caller.host_lsm else "partial")
    assert receipt["resources"]["peak_memory_bytes"] > 0
    assert [event["target"] for event in box.events if event["kind"] == "lifecycle"] == [
        "provisioning", "running", "executing", "completed", "teardown"]
    for event in box.events:
        assert set(event) >= {"time", "sandbox", "kind", "verdict", "target", "rule"}
        assert event["sandbox"] == receipt["sandbox"]
    checked = caller.verb("policy", "check", "--json", "--deny", "x", "--write", ".",
                          "--exec", caller.programs / "probe")
    assert json.loads(checked.stdout)["policy_hash"] == receipt["policy_hash"]
