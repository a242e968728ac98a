"""System calls that seccomp does not simply allow: harmless uses work, and refusals are told."""

import socket

import pytest

from abi import call_number
from harness import differs
from repositories import inside, outside

pytestmark = [pytest.mark.lsm, pytest.mark.differs("Answered calls")]

CLONE_NEWUSER = 0x10000000
MEMORY_FILE = """if True:
    import mmap, os
    for flags in 0, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING:
        fd = os.memfd_create("name", flags)
        os.write(fd, b"shared")
        print(mmap.mmap(fd, 0).read().decode(), os.get_inheritable(fd), os.fstat(fd).st_nlink)
    print(*os.listdir("/dev/shm"))
"""
SEALS = """if True:
    import fcntl, os
    def attempt(call, *arguments):
        try:
            print(call(*arguments))
        except OSError as error:
            print(error.strerror)
    attempt(os.memfd_create, "", 0xffffffff)
    for fd in os.memfd_create(""), os.memfd_create("", os.MFD_ALLOW_SEALING), os.pipe()[0], 99:
        for seals in fcntl.F_SEAL_GROW, 1 << 20, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SEAL, 2:
            attempt(fcntl.fcntl, fd, fcntl.F_GET_SEALS)
            if fd != 99 and os.fstat(fd).st_nlink == 0:
                attempt(fcntl.fcntl, os.dup(fd), fcntl.F_ADD_SEALS, seals)
"""
IDS = """if True:
    import errno, os
    def attempt(call, *arguments):
        try:
            print(call(*arguments) or "ok")
        except OSError as error:
            print(errno.errorcode[error.errno])
    fd = os.open("file", os.O_CREAT)
    for own, calls in (os.getuid(), [
        os.setuid, lambda id: os.setreuid(-1, id), lambda id: os.setresuid(-1, -1, id),
        lambda id: os.chown("file", id, -1), lambda id: os.lchown("file", id, -1),
        lambda id: os.chown("file", id, -1, dir_fd=os.open(".", 0)),
    ]), (os.getgid(), [
        os.setgid, lambda id: os.setregid(id, -1), lambda id: os.setresgid(-1, id, -1),
        lambda id: os.chown("file", -1, id), lambda id: os.fchown(fd, os.getuid(), id),
        lambda id: os.chown("file", -1, id, dir_fd=os.open(".", 0)),
    ]):
        for call in calls:
            for id in own, 0, 4321:
                attempt(call, id)
    attempt(os.chown, "file", -1, -1)
"""
# The filter of a container's manager, or of WSL, which has taken the only listener.
UNDER_A_LISTENER = f"""if True:
    import ctypes, os, struct, sys
    libc = ctypes.CDLL(None)
    allow = ctypes.create_string_buffer(struct.pack("HHI", 6, 0, 0x7fff0000))
    libc.prctl(38, 1, 0, 0, 0)
    listener = libc.syscall({call_number("seccomp")}, 1, 8,
                            struct.pack("HP", 1, ctypes.addressof(allow)))
    assert listener > 0
    sys.exit(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))
"""


def test_a_memory_file_can_be_had(caller):
    done = caller.run("python3", "-Sc", MEMORY_FILE)
    assert (done.stdout.split(), done.stderr) == ("shared True 0 shared False 0".split(), "")


def test_flags_and_seals_are_answered_as_outside(caller):
    command = ["/usr/bin/python3", "-Sc", SEALS]
    expected = caller.host(*command).stdout
    assert "\n13\n" in expected and caller.run(*command).stdout == expected


def test_dotnet_is_told_that_there_is_none_for_its_code(user):
    done = user.run("python3", "-Sc", "import os; os.memfd_create('doublemapper')")
    assert ("Function not implemented" in done.stderr) == (not user.lsm)


def test_a_team_folder_keeps_its_setgid_bit(owner):
    outside(owner, "chmod 2775 .; git init -q --shared=group; mkdir team")
    done = inside(owner, """for i in 1 2 3 4; do echo $i >new$i; done; git add .
        chmod 750 team; cp -a team copy; (cd /; chmod 770 "$OLDPWD/copy")
        python3 -Sc 'import os; os.chmod("team", 0o2755, follow_symlinks=False)'""")
    modes = [(owner.project / name).stat().st_mode & 0o7777 for name in ("team", "copy")]
    assert (modes, "denied" in done.stderr) == ([0o2755, 0o2770], False)
    assert outside(owner, "git ls-files new*").split() == ["new1", "new2", "new3", "new4"]


def test_nothing_else_gets_such_a_bit(caller):
    team, fixed = caller.folder("team"), caller.folder("fixed")
    marked = caller.file("marked", mode=0o2644)
    for folder in (team, fixed):
        folder.chmod(0o2755)
    caller.link("link", marked)
    with caller.probe("--write", team, "--read", fixed, "--write", marked, "--write",
                      caller.folder("plain")) as box:
        assert box("chmod", team, 0o2750) == "ok"
        assert box("chmod", fixed, 0o2777) in ("EROFS", "EACCES")
        assert box("symlink", marked, team / "link") == "ok"
        for path, mode in [(team, 0o6750), (marked, 0o2755), (team / "link", 0o2755),
                           (caller.project / "plain", 0o2755)]:
            assert box("chmod", path, mode) == "EPERM", path
    assert [path.stat().st_mode & 0o7777 for path in (team, fixed, marked)] == [
        0o2750, 0o2755, 0o2644]
    assert ("chmod", "with the setuid or setgid bit", "baseline:kernel") in box.denials


def test_a_harmless_call_works_and_a_privileged_one_fails_as_outside(caller):
    with caller.probe() as box:
        assert box("call", call_number("set_mempolicy")) in ("ok", "ENOSYS")  # if there is NUMA
        assert box("call", call_number("adjtimex")) == "EFAULT"
        for name, *rest in [("settimeofday",), ("swapoff",), ("delete_module",),
                            ("socket", socket.AF_PACKET, socket.SOCK_RAW)]:
            assert box("call", call_number(name), *rest) == "EPERM", name
    assert box.denials == []


def test_another_id_is_refused_as_outside_and_ones_own_is_not(caller):
    done = caller.run("python3", "-Sc", IDS)
    assert done.stdout.split() == ["ok", "EPERM", "EPERM"] * 12 + ["ok"], done.stderr


def test_a_refusal_is_one_event_however_often_it_is_tried(caller):
    calls = [("call", call_number(name), CLONE_NEWUSER)
             for name in ("unshare", "clone", "perf_event_open")]
    if not differs("32-bit programs"):
        calls += [("call32", 310, CLONE_NEWUSER), ("call32", 336)]
    with caller.probe() as box:
        for call in calls * 20:
            assert box(*call) == "EPERM"
    assert [(event["target"], event["program"]) for event in box.events
            if event["kind"] == "syscall"] == [("a namespace", "probe"),
                                               ("performance counters", "probe")]


@pytest.mark.extra
def test_a_nested_bubblewrap_is_explained(caller):
    command = ["bwrap", "--ro-bind", "/", "/", "--unshare-user", "true"]
    assert caller.host(*command).returncode == 0
    done = caller.run("--", *command)
    assert done.returncode == 1
    assert "bailey: denied create a namespace" in done.stderr and "own sandbox off" in done.stderr


@pytest.mark.once
def test_where_the_init_cannot_listen_the_calls_are_still_refused(user):
    script = "unshare -U true; mkdir d; chmod g+s d; python3 -Sc 'import os; os.memfd_create(\"\")'"
    done = user.host("python3", "-Sc", UNDER_A_LISTENER, user.bailey, "run", "sh", "-c", script)
    assert (done.stderr.count("not permitted"), done.stderr.count("not implemented")) == (2, 1)
