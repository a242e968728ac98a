"""--writable-root: an image under a layer of the sandbox's own."""

import contextlib
import os
import socket
from pathlib import Path

import pytest

from harness import GUEST, wait_until
from layouts import Entry, Link, layout_of, root_folder
from stores import cache_of, inside, running, writable

pytestmark = pytest.mark.usefixtures("stores")
SCRIPT = b"#!/bin/sh\necho ran\n"


def outcomes(caller, flags, *commands):
    """Whether each of the commands succeeds."""
    script = "".join(f"({command}) >/dev/null 2>&1 && echo y || echo n\n" for command in commands)
    done = caller.shell(script, *flags)
    return dict(zip(commands, (word == "y" for word in done.stdout.split()), strict=True))


def expect(caller, flags, allowed, denied):
    assert outcomes(caller, flags, *denied, *allowed) == (
        dict.fromkeys(allowed, True) | dict.fromkeys(denied, False))


@pytest.mark.lsm
def test_the_image_is_worked_in_and_stays_as_it_was(caller):
    flags = writable(caller, {"testbed/code": b"old\n", "root/.profile": b"profile\n",
                              "workspace/data": b"data\n", "tmp/left": b"left\n", "gone": b""},
                     WorkingDir="/testbed")
    script = """pwd; cat code ~/.profile /workspace/data /tmp/left; echo new >code; rm /gone
                printf '#!/bin/sh\necho ran' >/bin/tool; chmod +x /bin/tool; tool; id -un
                echo line >>/etc/hosts; mkdir /new; cat code"""
    for _ in range(2):
        done = caller.run(*flags, "sh", "-ec", script)
        assert done.stdout.split() == ["/testbed", "old", "profile", "data", "left", "ran", "bob" if
                                       not caller.uid else "sandbox", "new"], done.stderr
    assert caller.shell("echo new >/testbed/code", *flags[:2]).returncode == 1


def test_a_root_folder_can_be_the_image_and_the_key_does_as_the_flag(caller):
    tree = root_folder(caller)
    before = sorted(tree.rglob("*"))
    policy = caller.policy(image=str(tree), writable_root=True)
    assert caller.shell("echo new >/etc/release; cat /etc/release", "-p", policy).stdout == "new\n"
    assert sorted(tree.rglob("*")) == before and (tree / "etc/release").read_text() == "base\n"
    assert caller.why("-p", policy, "write", "/etc/release")["verdict"] == "allow"


def test_it_needs_an_image(user):
    done = user.run("--writable-root", "true")
    assert done.returncode == 125 and "add --image" in done.stderr


def test_the_home_is_that_of_the_images_user_and_a_missing_working_folder_is_made(caller):
    flags = writable(caller, {"home/bob": Entry(None, 0o700, 1000, 1000),
                              "home/bob/own": Entry(b"", 0o600, 1000, 1000)},
                     User="bob:users", WorkingDir="/app/new")
    done = caller.run(*flags, "sh", "-ec", "pwd; touch made; echo mine >>~/own; cat /home/bob/own")
    assert done.stdout == "/app/new\nmine\n", done.stderr


@pytest.mark.parametrize("count", [2, 3])
def test_with_no_command_the_entry_point_runs(caller, count):
    flags = writable(caller, {"app/start": b"#!/bin/sh\necho $PWD $@; exit 3\n"}, WorkingDir="/app",
                     Entrypoint=["./start", "a"], Cmd=["b"])[:count]
    done, receipt = caller.receipt(*flags, "--read", ".")
    assert (done.returncode, done.stdout) == (3, "/app a b\n"), done.stderr
    assert "./start" in str(receipt)
    assert caller.shell("echo own", *flags).stdout == "own\n"
    assert "no entry point" in caller.run(*writable(caller)).stderr
    assert "needs a command" in caller.run().stderr


def test_a_grant_that_covers_the_image_with_an_empty_folder_says_so(caller):
    path = caller.project / "testbed"
    image = layout_of({f"{str(path)[1:]}/code": b""}).write(caller, "../image")
    done = caller.run("--image", image, "--write", path, "ls", path)
    assert done.stdout == "" and "covers the image's" in done.stderr
    assert "--writable-root" in done.stderr
    assert "covers" not in caller.run("--image", image, "--write", "other", "true").stderr


@pytest.mark.lsm
def test_file_and_exec_rules_hold_in_the_layer(caller):
    files = ["t/secret", "t/open", "t/deep/.env", "t/tests/check", "t/keys/a.key", "t/keys/a.txt"]
    flags = writable(caller, dict.fromkeys(files, b"x") | {"bin/curl": SCRIPT, "bin/twin": SCRIPT})
    policy = caller.policy(exec={"deny": "curl"}, files={
        "deny": ["/t/secret", "**/.env", "/t/keys/*.key"], "readonly": "/t/tests"})
    expect(caller, [*flags, "-p", policy],
           ["cat /t/open", "echo >/t/open", "cat /t/tests/check", "cat /t/keys/a.txt", "/bin/twin",
            "mv /t/open /t/moved", "echo >/t/deep/other", "cp /bin/twin /t/copy && /t/copy"],
           ["cat /t/secret", "echo >/t/secret", "rm /t/secret", "ln /t/secret /t/link", "/bin/curl",
            "cat /t/deep/.env", "cat /t/keys/a.key", "echo >/t/tests/check", "touch /t/tests/new",
            "rm /t/tests/check", "cp /bin/curl /t/curl", "mv /t/secret /t/s", "touch /dev/new"])


@pytest.mark.guest
@pytest.mark.once
def test_with_bpf_lsm_they_hold_for_new_files_too_and_leave_events(root):
    flags = [*writable(root), "--deny", "**/.env", "--audit", root.top / "audit"]
    expect(root, flags, ["echo >/etc/env"], ["echo >/etc/.env"])
    assert '"/etc/.env"' in (root.top / "audit").read_text()


@pytest.mark.lsm
def test_where_only_some_programs_run_none_can_be_put_in_their_place(caller):
    flags = writable(caller, {"opt/tool": SCRIPT, "opt/other": SCRIPT, "usr/lib/library": b""})
    policy = caller.policy(exec={"system": False, "allow": ["sh", "/opt/tool"]})
    expect(caller, [*flags, "-p", policy], ["/opt/tool", "echo >/opt/new", "echo >/tmp/new"],
           ["/opt/other", "echo >/opt/tool", "mv /opt/other /opt/tool", "echo >/usr/lib/library",
            "cp /opt/tool /opt/copy && /opt/copy", "cp /opt/tool /tmp && /tmp/tool",
            "mkdir /new && cp /opt/tool /new && /new/tool"])


@pytest.mark.lsm
def test_a_grant_keeps_its_own_rights_and_its_place(caller):
    read, write = caller.file("read/tool", SCRIPT, 0o755).parent, caller.folder("write")
    expect(caller, [*writable(caller), "--read", read, "--write", write],
           [f"cat {read}/tool", f"cp {read}/tool {write}", f"cp {read}/tool /tool && /tool"],
           [f"touch {read}/new", f"{read}/tool", f"cp {read}/tool {write} && {write}/tool",
            f"mv {caller.project} {caller.top}/moved"])


@pytest.mark.guest
@pytest.mark.once
def test_a_socket_in_a_grant_for_reading_stays_closed(root):
    path = root.folder("read") / "socket"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path)), server.listen(), path.chmod(0o777)
        flags = writable(root)
        assert root.why(*flags, "--read", "read", "write", path)["verdict"] == "deny"
        assert root.why(*flags, "--write", "read", "write", path)["verdict"] == "allow"


@pytest.mark.lsm
def test_an_images_symlinks_lead_nothing_of_baileys_astray(caller):
    victim = caller.file("granted/file", "kept\n")
    links = {name: Link(victim) for name in ("etc/resolv.conf", "etc/hosts", "etc/group")}
    flags = writable(caller, links | {"workspace": Link(victim.parent), "var/tmp": Link("/proc")})
    done = caller.run(*flags, "--write", "granted", "--out", "out", "cat", "/etc/resolv.conf")
    assert "nameserver" in done.stdout and done.returncode == 125, done.stderr
    assert victim.read_text() == "kept\n" and os.listdir(caller.project / "out") == []
    done = caller.run(*writable(caller, {"tmp": Link("/etc")}), "--read", victim, "true")
    assert done.returncode == 125 and "the image's /tmp is not a folder" in done.stderr


@pytest.mark.lsm
def test_a_sandbox_that_fills_its_layer_harms_no_neighbour(caller):
    flags = [*writable(caller), "--disk", "16M"]
    with running(caller, *flags) as filler, running(caller, *flags) as neighbour:
        free = os.statvfs("/var/lib").f_bavail
        done = caller.verb("exec", filler, "--", "sh", "-c", """
            dd if=/dev/zero of=/fill bs=1M count=64; stat -c %s /fill
            dd if=/dev/zero of=/tmp/more bs=1M count=2""")
        assert done.returncode == 1 and done.stderr.count("No space left") == 2, done.stderr
        assert 12 << 20 < int(done.stdout) <= 16 << 20
        assert GUEST or free - os.statvfs("/var/lib").f_bavail < (1 << 30) / 4096
        assert inside(caller, neighbour, "dd if=/dev/zero of=/a bs=1M count=8; ls /a") == "/a\n"
        assert inside(caller, filler, "rm /fill; echo again >/again; cat /again") == "again\n"


def test_empty_files_are_bounded_too(caller):
    script = "i=0; while [ $i -lt 20000 ] && true >/tmp/$i; do i=$((i + 1)); done; echo $i"
    done = caller.shell(script, *writable(caller), "--disk", "16M")
    assert 1000 < int(done.stdout) < 20000 and "No space left" in done.stderr


def loop_files():
    found = set()
    for device in Path("/sys/block").glob("loop*"):
        with contextlib.suppress(OSError):  # it is free, or was freed just now
            found.add((device / "loop/backing_file").read_text())
    return found - {""}


@pytest.mark.lsm
@pytest.mark.once
def test_under_root_the_layer_is_on_disk_and_goes_with_a_killed_bailey(root, user):
    before, flags = loop_files(), writable(root)
    script = "dd if=/dev/zero of=/fill bs=1M count=96 2>/dev/null && echo written && exec cat"
    with root.start(root.bailey, "run", *flags, "--memory", "64M", "sh", "-c", script) as process:
        assert process.stdout.readline() == "written\n" and len(loop_files() - before) == 1
    wait_until(lambda: loop_files() <= before)
    assert not list(cache_of(root).glob("layers/*/tree/fill"))
    for caller, enforcer in [(root, "ext4"), (user, "tmpfs")]:
        rules = caller.receipt(*writable(caller), "true")[1]["rules"]
        assert [rule["enforcer"] for rule in rules if rule["key"] == "limits.disk"] == [enforcer]
