"""File rules. One suite for both enforcers."""

import contextlib
import errno
import os
import socket
import stat
import subprocess

import pytest

from harness import GUEST, READ_ONLY, differs

pytestmark = pytest.mark.lsm

CHANGES = ["write", "empty", "truncate", "chmod", "chown", "touch"]
if not differs("Extended attributes"):
    CHANGES += ["xattr"] if differs("Access lists") else ["xattr", "acl"]
UNCHANGED = errno.errorcode[READ_ONLY]
LINKS = not differs("Hard links")


def test_nothing_of_the_host_is_visible_by_default(caller):
    key = caller.file("../home/key")
    with caller.probe() as box:
        for path in (key, caller.project, "/etc/shadow", "/sys/kernel/notes", "/run"):
            assert box("read", path) == "ENOENT"
        for path in ("/", "/etc/passwd", "/usr/bin/env", "/proc/self/status", caller.home):
            assert box("read", path) == "ok"


@pytest.mark.core
def test_a_read_grant_allows_no_change(caller):
    kept, twin = caller.file("in/file"), caller.file("out/file")
    with caller.probe("--read", "in", "--write", "out") as box:
        assert box("read", kept) == "ok"
        for change in [*CHANGES, "unlink"]:
            assert (change, box(change, kept)) == (change, UNCHANGED)
            assert (change, box(change, twin)) == (change, "ok")
        for making in ("create", "mkdir", "mkfifo"):
            assert box(making, kept.parent / making) == UNCHANGED
            assert box(making, twin.parent / making) == "ok"
    assert kept.read_text() == "content\n"


@pytest.mark.parametrize("key", ["deny", "readonly"])
@pytest.mark.parametrize("pattern", ["./a/kept", "**/kept", "./*/k*t"])
def test_a_restricted_file_cannot_be_changed_but_its_neighbour_can(caller, key, pattern):
    kept = caller.file("a/kept")
    for name in ("twin", "other", "third"):
        caller.file(f"a/{name}")
    before = kept.stat()
    with caller.probe("-p", caller.policy(files={"write": ".", key: pattern})) as box:
        assert box("read", kept) == ("EACCES" if key == "deny" else "ok")
        for change in CHANGES:
            assert box(change, kept) in caller.either(["EACCES"], ["EROFS", "EACCES"]), change
            assert box(change, "a/twin") == "ok", change
        assert box("link", kept, "a/alias") == caller.either("EACCES", "EXDEV")
        assert (box("link", "a/twin", "a/alias") == "ok") == LINKS
        for words in [("rename", kept, "a/moved"), ("rename", "a/other", kept), ("unlink", kept)]:
            assert box(*words) == caller.either("EACCES", "EBUSY"), words
        for words in [("rename", "a/twin", "a/moved"), ("unlink", "a/moved")]:
            assert box(*words) == "ok", words
        if not differs("Exchanging names"):
            assert box("exchange", "a/other", kept) == caller.either("EACCES", "EBUSY")
            assert box("exchange", "a/other", "a/third") == "ok"
    after = kept.stat()
    assert kept.read_text() == "content\n"
    assert (after.st_mode, after.st_ctime_ns) == (before.st_mode, before.st_ctime_ns)


def test_a_denied_folder_hides_all_below_whatever_allows_it(caller):
    caller.file("private/inner/file")
    caller.file("privateer/file")
    with caller.probe("--write", ".", "--deny", "private/", "--write", "private/inner") as box:
        for words in [("read", "private"), ("read", "private/inner/file"),
                      ("create", "private/new"), ("mkdir", "private/inner/new")]:
            assert box(*words) == "EACCES", words
        assert box("write", "privateer/file") == "ok"


def test_the_working_folder_is_the_callers_only_where_that_is_granted(caller):
    assert caller.run("--read", "..", "pwd").stdout == f"{caller.project}\n"
    assert caller.run("--read", "..", "--deny", ".", "pwd").stdout == "/workspace\n"


def test_readonly_grants_nothing(caller):
    outside = caller.file("../outside")
    with caller.probe("-p", caller.policy(files={"readonly": [str(outside)]})) as box:
        assert box("read", outside) == "ENOENT"


@pytest.mark.parametrize("pattern",
                         ["./a/b/secret", "./a/*/secret", "./a/**/secret", "**/b/secret"])
def test_renaming_a_folder_above_gains_no_access(caller, pattern):
    secret = caller.file("a/b/secret")
    caller.file("free/b2/file")
    refusal = "EXDEV" if "*" in pattern else "EACCES"
    with caller.probe("--write", ".", "--deny", pattern) as box:
        by_mounts = [] if caller.host_lsm else ["EXDEV", "EBUSY"]
        assert box("rename", "a/b", "moved") in caller.either([refusal], []) + by_mounts
        if not pattern.startswith("**"):
            assert box("rename", "a", "moved") in caller.either(["EACCES", refusal], ["EBUSY"])
        assert box("rename", "free", "freed") == "ok"
        assert box("read", secret) == "EACCES"
    assert secret.exists()


def test_a_rule_on_a_missing_path_is_valid(caller):
    with caller.probe("--write", ".", "--deny", "later/secret", "--read", "../absent") as box:
        caller.file("later/secret")
        caller.file("later/twin")
        assert box("read", "later/secret") == caller.either("EACCES", "ok")
        assert box("read", "later/twin") == "ok"
    assert ("partial: --deny later/secret" in box.stderr) == (not caller.host_lsm)


@pytest.mark.differs("Emulation")
def test_strict_refuses_only_what_is_partial(caller):
    done = caller.shell("echo ran", "--strict", "--write", ".", "--deny", "**/.env")
    assert (done.returncode, done.stdout) == caller.either((0, "ran\n"), (125, ""))
    assert ("strict refuses" in done.stderr) == (not caller.lsm)
    assert caller.shell("echo ran", "--strict", "--write", ".").stdout == "ran\n"


def test_a_symlink_and_its_target_get_one_answer(caller):
    real = caller.file("../store/data/file")
    granted = caller.link("../granted", "store/data")
    caller.file("secret")
    caller.link("shortcut", "secret")
    flags = ["--read", granted, "--write", ".", "--deny", "shortcut"]
    with caller.probe(*flags) as box:
        for path in (real, granted / "file"):
            assert (box("read", path), box("write", path)) == ("ok", UNCHANGED)
            assert caller.why(*flags, "read", path)["verdict"] == "allow"
        for path in ("secret", "shortcut"):
            assert box("read", path) == "EACCES"
            assert caller.why(*flags, "read", path)["verdict"] == "deny"
        assert box("unlink", "shortcut") == caller.either("EACCES", "EBUSY")


def test_a_symlink_made_inside_leads_nowhere_new(caller):
    outside = caller.file("../outside")
    caller.file(".env")
    caller.file("twin")
    with caller.probe("--write", ".", "--deny", ".env") as box:
        for number, (target, answer) in enumerate(
                [(outside, "ENOENT"), (".env", "EACCES"), ("twin", "ok")]):
            assert box("symlink", target, number) == "ok"
            assert box("read", number) == answer
        assert box("read", f"/proc/self/root{outside}") == "ENOENT"
        assert box("read", "/proc/1/root/etc/passwd") == "EACCES"


@pytest.mark.parametrize("flag", ["--read", "--write", "--exec", "--report", "--out", "--in"])
def test_a_symlink_that_an_earlier_task_planted_is_not_followed(caller, flag):
    keys = caller.file("../home/.ssh/id").parent
    assert caller.shell(f"ln -s {keys} build", "--write", ".").returncode == 0
    done = caller.shell("echo ran", flag, "./build", "--write", ".")
    assert (done.returncode, done.stdout) == (125, "")
    assert "a sandbox could have made" in done.stderr


@pytest.mark.core
def test_a_pattern_reaches_deep_and_spares_the_system(caller):
    deep = caller.file("1/2/3/4/5/.env")
    neighbour = caller.file("1/2/3/4/5/.env.example")
    caller.file("os.py")
    with caller.probe("--write", ".", "--deny", "**/.env", "--deny", "**/*.h") as box:
        assert (box("read", deep), box("write", neighbour)) == ("EACCES", "ok")
        assert box("read", "/usr/include/stdio.h") == "ok"


def test_an_unreadable_folder_does_not_smuggle_a_file_past_its_mask(caller):
    for name, mode in [("closed", 0), ("unlisted", 0o300), ("unsearchable", 0o600)]:
        caller.file(f"{name}/.env").parent.chmod(mode)
    for pattern in ("**/.env", "closed/.env"):
        with caller.probe("--write", ".", "--deny", pattern) as box:
            for name in ["closed", "unlisted", "unsearchable"][:3 if "*" in pattern else 1]:
                box("chmod", name)
                assert box("read", f"{name}/.env") == "EACCES"
        (caller.project / "closed").chmod(0)


def test_renames_and_links_work_across_one_grant(caller):
    caller.file("a/file")
    caller.file("a/.env")
    caller.folder("b/c")
    with caller.probe("--write", ".", "--deny", "**/.env") as box:
        assert (box("link", "a/file", "b/c/linked") == "ok") == LINKS
        assert box("rename", "a/file", "b/file") == "ok"
        assert box("rename", "a", "b/c/a") == "ok"
        assert box("read", "b/c/a/.env") == "EACCES"


def test_a_write_outside_is_an_error_and_never_vanishes(caller):
    caller.folder("../home/code/app")
    with caller.probe("--write", ".", "--write", "~/code/app") as box:
        for folder in ("", "/etc", "/usr", "/dev", "..", caller.home / "code"):
            assert box("create", f"{folder}/new") in ("EROFS", "EACCES"), folder
        for path in ("new", "/tmp/new", "/workspace/new", "/dev/shm/new", caller.home / "new"):
            assert box("create", path) == "ok", path
    assert (caller.project / "new").exists() and not (caller.home / "new").exists()


def long_folder(caller, length):
    rest = length - len(str(caller.project))
    return "/".join(["n" * 199] * (rest // 200) + ["m" * max(rest % 200 - 1, 1)])


@pytest.mark.parametrize("shape", ["spaces", "long", "deep"])
def test_unusual_paths_are_like_any_other(caller, shape):
    folder = {"spaces": "my files/été [1]/sixteen-bytes-xy", "long": long_folder(caller, 4000),
              "deep": "/".join(["d"] * 200)}[shape]
    named, matched, twin = (caller.file(f"{folder}/{name}") for name in ("named", ".env", "twin"))
    with caller.probe("--write", ".", "--deny", named, "--deny", "**/.env") as box:
        assert [box("write", path) == "ok" for path in (named, matched, twin)] == [0, 0, 1]
        assert [box("read", path) for path in (named, matched, twin)] == ["EACCES", "EACCES", "ok"]
    if caller.lsm:
        assert ("read", str(matched), "--deny **/.env") in box.denials
    with caller.probe("--read", twin) as box:
        assert (box("read", twin), box("read", named)) == ("ok", "ENOENT")


def test_a_file_deeper_than_any_path_is_still_denied(caller):
    step = "/".join(["n" * 200] * 15)
    script = f"mkdir -p {step}; cd -P {step}; mkdir -p {step}; cd -P {step}; touch .env twin"
    assert caller.host("sh", "-ec", script).returncode == 0
    with caller.probe("--write", ".", "--deny", "**/.env") as box:
        assert (box("chdir", step), box("chdir", step)) == ("ok", "ok")
        assert (box("read", ".env"), box("read", "twin")) == ("EACCES", "ok")


@contextlib.contextmanager
def listening(caller, name, kind):
    path = caller.folder(os.path.dirname(name)) / os.path.basename(name)
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(str(path))
        path.chmod(0o777)
        if kind == socket.SOCK_STREAM:
            server.listen()
        yield path


@pytest.mark.parametrize("call, kind", [("unix", socket.SOCK_STREAM),
                                        ("unix-datagram", socket.SOCK_DGRAM)])
@pytest.mark.differs("Host sockets")
def test_a_unix_socket_needs_write(caller, call, kind):
    with listening(caller, "in/s", kind) as readable, \
            listening(caller, "out/s", kind) as writable, \
            caller.probe("--read", "in", "--write", "out") as box:
        assert (box(call, readable), box(call, writable)) == ("EACCES", "ok")


def test_an_abstract_socket_of_the_host_is_out_of_reach(caller):
    with socket.socket(socket.AF_UNIX) as server, caller.probe() as box:
        server.bind(f"\0{caller.top.name}")
        server.listen()
        assert box("unix", f"@{caller.top.name}") == "ECONNREFUSED"
        outside = caller.host(caller.programs / "probe", input=f"unix\t@{caller.top.name}\n")
        assert outside.stdout == "ok\n"


def test_what_it_writes_is_the_callers_and_never_setuid(caller):
    with caller.probe("--write", ".") as box:
        assert (box("create", "made"), box("mkdir", "folder")) == ("ok", "ok")
        for mode in ("04755", "02755"):
            assert (box("chmod", "made", mode), box("create", "other", mode)) == ("EPERM", "EPERM")
        assert box("chmod", "made", "0700") == "ok"
    for name in ("made", "folder"):
        status = (caller.project / name).stat()
        assert (status.st_uid, status.st_gid) == (caller.uid, caller.uid)
    assert stat.S_IMODE((caller.project / "made").stat().st_mode) == 0o700


@pytest.mark.differs("32-bit programs")
def test_a_32_bit_call_sets_no_setuid_bit(caller):
    made = caller.file("made")
    with caller.probe("--write", ".") as box:
        assert [box("call32", 15, made, mode) for mode in ("04755", "02755", "0700")] == \
            ["EPERM", "EPERM", "ok"]


def test_under_sudo_it_acts_for_the_real_user(root, user):
    root_only = root.file("file", mode=0o600)
    user.file("../in/given")
    done = root.shell(f"echo >made; echo >/workspace/result; cat {root_only}", "--write", ".",
                      "--read", root.project, "--report", "report", "--in", "../in", "--out", "out",
                      cwd=user.project, env={"SUDO_UID": str(user.uid), "SUDO_GID": str(user.uid)})
    assert "Permission denied" in done.stderr
    for name in ("made", "report", "out", "out/result", "out/given"):
        assert (user.project / name).stat().st_uid == user.uid


def test_system_folders_are_never_idmapped(root):
    with root.probe("--read", "/") as box:
        assert box("read", "/etc/shadow") == ("ENOENT" if GUEST else "EACCES")
        assert box("read", root.programs / "bound") == "ok"
        assert box("create", "/tmp/private") == "ok"
        assert box("read", "/etc/hosts") == "ok"


def test_a_filesystem_that_cannot_be_idmapped_is_said_and_handed_back(root):
    script = f"""mount -t ramfs none . && cd $PWD && chmod 777 . && echo >own && chmod 600 own
                 {root.bailey} run --write . -- sh -c 'echo >made; cat own'; stat -c %u made"""
    done = root.host("unshare", "--mount", "sh", "-c", script)
    assert done.stdout == "0\n"
    assert "cannot be idmapped" in done.stderr and "own: Permission denied" in done.stderr


def test_root_is_told_when_a_folder_is_not_its_own(root, user):
    done = root.shell("echo >made", "--write", ".", cwd=user.project)
    assert "belongs to another user" in done.stderr and "Permission denied" in done.stderr


def test_its_policy_and_records_are_read_only_inside(caller):
    policy = caller.file("policy.yaml", "files: {write: [.]}\n")
    done = caller.shell("for f in policy.yaml log twin; do echo >>$f && echo $f; done",
                        "-p", policy, "--audit", "log")
    assert done.stdout == "twin\n"


@pytest.mark.parametrize("second", ["--write", "--read"])
def test_a_made_folder_stays_while_another_run_uses_it(caller, second):
    out = caller.project / "out"
    with contextlib.ExitStack() as maker:
        maker.enter_context(caller.probe("--write", "./out"))
        with caller.probe(second, "./out") as user:
            maker.close()
            assert out.is_dir()
            if second == "--write":
                assert (user("create", out / "f"), user("unlink", out / "f")) == ("ok", "ok")
    assert not out.exists()


@pytest.mark.once
def test_a_made_folder_outlasts_its_killed_maker_and_another_users_run(user):
    out, sudo = user.project / "out", {"SUDO_UID": str(user.uid), "SUDO_GID": str(user.uid)}
    with user.start(user.bailey, "run", "--write", "./out", "sh", "-c", "echo; sleep 999") as maker:
        maker.stdout.readline()
        with user.probe("--write", "./out", user=0, group=0, env=sudo) as other:
            maker.kill()
            maker.wait()
            assert user.run("true").returncode == 0 and other("create", out / "f") == "ok"
            (out / "f").unlink()
    assert user.run("true").returncode == 0 and not out.exists()


@pytest.mark.once
@pytest.mark.host
def test_runs_that_make_and_remove_one_folder_at_once_all_have_it(user):
    task = f"cd {user.project}/out && touch $0 && rm $0"
    done = user.host("xargs", "-P6", "-n1", user.bailey, "run", "--write", "./out", "sh", "-c",
                     task, input=" ".join(map(str, range(60))))
    assert (done.returncode, done.stderr) == (0, "")


def test_a_missing_folder_is_made_for_writing_and_removed_if_unused(caller):
    done = caller.shell(f"echo >{caller.project}/used/file", "--write", "used", "--write", "unused")
    assert done.returncode == 0, done.stderr
    assert [path.name for path in caller.project.iterdir()] == ["used"]


def test_a_pattern_grants_only_its_matches(caller):
    table, other = caller.file("data/a.csv"), caller.file("data/a.key")
    with caller.probe("--read", "data/*.csv") as box:
        assert (box("read", table), box("read", other)) == ("ok", "ENOENT")


def test_the_hosts_kernel_folders_cannot_be_granted(caller):
    for flags in (["--read", "/proc/1"], ["--write", "/sys/fs/cgroup"], ["--write", "/dev"]):
        assert caller.shell("true", *flags).returncode == 125
    status = caller.shell("ls /sys/class", "--read", "/sys").returncode
    assert status == (125 if differs("Host sockets") else 0)


def test_no_descriptor_of_a_host_file_gets_in(caller):
    given, other = caller.file("given"), caller.file("other")
    with open(given) as stream, open(other) as extra:
        done = caller.shell("cat /dev/stdin; chmod 777 /dev/fd/0; echo >/dev/fd/0; ls /proc/$$/fd",
                            stdin=stream, pass_fds=[extra.fileno()], stderr=subprocess.DEVNULL)
    assert done.stdout.split() == ["content", "0", "1", "2"]
    assert given.read_text() == "content\n" and stat.S_IMODE(given.stat().st_mode) == 0o644
