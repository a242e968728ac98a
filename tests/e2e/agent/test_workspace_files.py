"""The files of a running sandbox, and that running out of memory or disk does not lose them."""

import json
import os

import pytest

from harness import GVISOR
from repositories import git, outside
from workspaces import HOG, KINDS

TINY_WRITER = """
#include <sys/syscall.h>
#include <unistd.h>
static char block[4096];
void _start(void) { for (;;) syscall(SYS_write, 1, block, sizeof(block)); }
"""


def answer(box, verb, *words):
    return json.loads(box.call(verb, "--json", *words).stdout)


@pytest.mark.host
@pytest.mark.parametrize("kind", KINDS)
def test_files_are_read_written_listed_renamed_and_removed(workspace, caller, kind):
    box, data = workspace(kind, caller), os.urandom(3 << 20)
    box.call("file write", "/tmp/a/b/é", input=data, text=False)
    box.sh("cd /tmp/a; chmod 750 b/é; ln -s b/é link")
    assert box.call("file read", "/tmp/a/link", text=False).stdout == data
    box.call("file write", "/tmp/a/link", input="short")
    info = answer(box, "file stat", "/tmp/a/b/é")
    assert (info["kind"], info["size"], info["mode"]) == ("file", 5, 0o750)
    assert answer(box, "file stat", "/tmp/a/link")["symlink"] == "b/é"
    assert {each["path"] for each in answer(box, "file list", "/tmp/a")} == {"/tmp/a/b",
                                                                             "/tmp/a/link"}
    box.call("file rename", "/tmp/a/b", "/tmp/a/c")
    assert "/tmp/a/c/é" in box.call("file list", "-r", "/tmp/a").stdout
    assert "root:" in box.call("file read", "/etc/passwd").stdout
    for verb, words, cause in [("read", ["/tmp/a"], "is a folder"),
                               ("read", ["missing"], "No such file"),
                               ("stat", ["missing"], "No such file"),
                               ("remove", ["/tmp/a"], "not empty"),
                               ("remove", ["-r", "."], "has to stay"),
                               ("rename", ["a"], "two paths")]:
        assert cause in box.call(f"file {verb}", *words, status=125).stderr
    box.call("file remove", "-r", "/tmp/a")
    box.sh("test -e /tmp/a", status=1)


@pytest.mark.lsm
def test_each_operation_is_judged_as_a_command_would_be(workspace, caller):
    for name in ("rw/file", "rw/.env", "rw/other", "ro/file", "outside/file"):
        caller.file(name, f"content of {name}")
    rw, ro, outside = (caller.project / name for name in ("rw", "ro", "outside"))
    caller.link("rw/to-env", ".env"), caller.link("rw/to-ro", ro / "file")
    caller.link("rw/to-outside", outside)
    box = workspace("run", caller, "--write", rw, "--read", ro, "--deny", "**/.env")
    for verb, *paths in [
        *(("read", path) for path in (rw / ".env", rw / "to-env", outside / "file",
                                      rw / "to-outside/file")),
        *(("write", path) for path in (ro / "file", ro / "new", rw / "to-ro", rw / "new/.env",
                                       rw / "to-outside/new", "/usr/bin/new")),
        ("list", outside), ("stat", outside / "file"), ("watch", outside), ("remove", ro / "file"),
        ("remove", rw / ".env"), ("rename", rw / ".env", rw / "open"),
        ("rename", rw / "file", ro / "file"), ("rename", rw / "file", rw / ".env"),
    ]:
        assert box.call(f"file {verb}", *paths, input="x", status=125).stdout == ""
    for name in ("rw/file", "rw/.env", "ro/file", "outside/file"):
        assert (caller.project / name).read_text() == f"content of {name}"
    assert box.call("file read", rw / "to-ro").stdout == "content of ro/file"
    box.call("file write", rw / "new/twin", input="x")
    box.call("file rename", rw / "file", rw / "moved"), box.call("file remove", rw / "other")
    assert (rw / "new/twin").stat().st_uid == caller.uid and not (rw / "other").exists()
    for path in ("/proc/1/environ", "/proc/1/mem", "/dev/tty", "/etc/shadow"):
        by_command = box.call("exec", "cat", path, status=None)
        assert box.call("file read", path, status=by_command.returncode and 125).stdout == (
            by_command.stdout)
    assert "--deny **/.env" in box.call("events", "--recent").stdout


@pytest.mark.host
def test_a_watch_tells_of_changes_as_they_happen(workspace, user):
    box = workspace("create", user)
    with box.live("file watch", "-r", "--json") as watch:
        def until(change, path):
            assert {"change": change, "path": path} in map(json.loads, watch.stdout)

        until("watching", ".")
        box.sh("mkdir -p a/b; echo >a/b/file")
        until("created", "a/b/file")
        box.sh("echo more >>a/b/file")
        until("modified", "a/b/file")
        box.call("file rename", "a/b/file", "moved")
        until("removed", "a/b/file"), until("created", "moved")


@pytest.mark.host
@pytest.mark.parametrize("kind", KINDS)
def test_a_repository_that_is_copied_in_is_clean(workspace, user, kind):
    user.file("repo/tool", "#!/bin/sh\n", 0o755), user.file("repo/private", "", 0o600)
    user.link("repo/link", "tool"), user.link("repo/deep/dangling", "/nowhere")
    user.host("sh", "-ec", "cd repo; git init -q; git add .;"
              "git -c user.name=a -c user.email=a@example.com commit -qm a", check=True)
    box = workspace(kind, user, "--in", "repo")
    assert box.sh("git status --porcelain; stat -c %a tool private").stdout == "755\n600\n"


@pytest.mark.host
@pytest.mark.differs("Machine memory")
def test_a_full_workspace_can_be_emptied_under_a_small_memory_limit(workspace, root):
    box = workspace("create", root, "--memory", "128M")
    box.call("file write", "kept", input="kept")
    for remove in (lambda: box.call("exec", "rm", "big"), lambda: box.call("file remove", "big")):
        assert box.sh("head -c 1G /dev/zero >big", status=None).returncode != 0
        assert box.call("file read", "kept").stdout == "kept"
        remove()
        assert box.sh("python3 -c 'print(len(bytes(20 << 20)))'; ls").stdout == "20971520\nkept\n"


@pytest.mark.host
@pytest.mark.parametrize("kind", ["create", "mcp"])
def test_running_out_of_memory_keeps_the_files(workspace, root, kind):
    box = workspace(kind, root, "--memory", "128M")
    box.sh("echo kept >/workspace/a; echo too >/tmp/b")
    for _ in range(2):
        assert "out of memory" in box.call("exec", "python3", "-c", HOG, status=137).stderr
        assert box.sh("cat /workspace/a /tmp/b").stdout == "kept\ntoo\n"
    assert ("restarted" in box.call("events", "--recent").stdout) == GVISOR


@pytest.mark.host
@pytest.mark.extra
@pytest.mark.differs("Machine memory")
def test_memory_that_is_full_of_empty_files_can_be_freed(workspace, root):
    box = workspace("create", root, "--memory", "64M")
    box.sh("echo >kept; mkdir many")
    fill = "for n in range(10**6): open(f'many/{n:0200}', 'w').close()"
    box.call("exec", "python3", "-c", fill, status=137)
    box.call("file remove", "-r", "many")
    assert box.sh("ls").stdout == "kept\n"


@pytest.mark.host
@pytest.mark.parametrize("kind", ["create", "mcp"])
@pytest.mark.differs("Machine memory")
def test_a_command_that_is_smaller_than_the_init_is_killed_first(workspace, root, kind):
    writer = root.folder("bin") / "writer"
    root.host("cc", "-static", "-nostartfiles", "-O", "-xc", "-", "-o", writer, input=TINY_WRITER,
              check=True)
    box = workspace(kind, root, "--memory", "64M", "--exec", writer)
    box.sh(f"cd /workspace; echo kept >kept; exec {writer} >big", status=137)
    assert box.call("file read", "kept").stdout == "kept\n"


@pytest.mark.parametrize("kind, caller", [("create", "root"), ("mcp", "user")], indirect=["caller"])
def test_a_commit_is_on_the_other_side_when_a_command_ends(workspace, owner, kind):
    box = workspace(kind, owner, files={"write": str(owner.project)})
    commit = f"git -C {owner.project} -c user.name=A -c user.email=a@b.test commit --allow-empty -m"
    assert box.sh(f"{commit} inside").returncode == 0
    assert git(owner, "log", "-1", "--format=%s") == "inside"
    outside(owner, f"{commit} host")
    assert box.sh(f"git -C {owner.project} log --format=%s").stdout == "host\ninside\nfirst\n"


def test_a_repository_that_is_copied_out_runs_nothing(workspace, owner):
    box = workspace("run", owner)
    box.sh("git init -q n; git -C n config core.pager x; git -C n config pull.rebase true")
    done = owner.verb("cp", f"{box.id}:n", "..")
    assert done.returncode == 0 and "core.pager" in done.stderr
    assert outside(owner, "git -C ../n config -l | grep -e pager -e rebase") == "pull.rebase=true"
