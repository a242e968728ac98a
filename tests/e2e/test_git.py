"""Work in a repository, without a way to make the host's git run a program."""

import subprocess

import pytest

from harness import GUEST, REPOSITORY, WHOLE

COMMIT = "echo $$ >>file && git add file && git commit -qm inside"
AUTHOR = 'Test "Quoted" User <test@example.org>'


def git(caller, *words, **options):
    done = caller.host("git", *words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def owner(caller):
    caller.file("../home/.gitconfig",
                '[user]\nname = Test \\"Quoted\\" User\nemail = test@example.org\n'
                '[protocol "file"]\nallow = always\n')
    caller.file("file")
    caller.folder(".git/hooks")
    caller.host("sh", "-ec", "git init -q; git add .; git commit -qm first")
    return caller


def test_the_repository_stays_clean(owner):
    flags = ["--write", ".", "--deny", "**/.env", "--deny", "absent", "--exec", "./build"]
    with owner.start(owner.bailey, "run", *flags, "sh", "-c", "echo; sleep 999") as process:
        process.stdout.readline()
        assert git(owner, "status", "--porcelain", "--ignored") == ""
    assert git(owner, "status", "--porcelain", "--ignored") == ""
    assert owner.shell("git status --porcelain", *flags).stdout == ""
    assert sorted(path.name for path in owner.project.iterdir()) == [".git", "file"]


def test_commits_work_in_a_clone_and_a_linked_worktree(owner):
    owner.file(".git/hooks/pre-commit", "#!/bin/sh\nexit 1\n", 0o755)
    linked = owner.top / "linked"
    git(owner, "worktree", "add", "-q", linked)
    for folder in (owner.project, linked):
        done = owner.shell(COMMIT, "--write", ".", cwd=folder)
        assert done.returncode == 0, done.stderr
        assert git(owner, "log", "-1", "--format=%s %an <%ae>", cwd=folder) == f"inside {AUTHOR}"
    with owner.probe("--write", ".", cwd=linked) as box:
        for path in (".git", owner.project / ".git/config",
                     owner.project / ".git/worktrees/linked/commondir"):
            assert box("write", path) == owner.either("EACCES", "EROFS")
        assert box("read", owner.project / "file") == "ENOENT"


def test_no_route_plants_a_hook_or_setting(owner):
    git(owner, "clone", "-q", ".", "../library")
    git(owner, "submodule", "add", "-q", "../library", "lib/one")
    git(owner, "config", "core.hooksPath", "tools/hooks")
    git(owner, "config", "include.path", "../shared.cfg")
    owner.file("tools/hooks/pre-push")
    owner.link(".git/hooks/post-merge", "../../merge.sh")
    protected = [owner.file("shared.cfg", ""), owner.file("merge.sh"), ".git/config",
                 "lib/one/.git", ".git/modules/lib/one/config", "tools/hooks/pre-push"]
    with owner.probe("--write", ".") as box:
        for path in protected:
            assert box("write", path) == owner.either("EACCES", "EROFS"), path
            assert box("unlink", path) in ("EACCES", "EBUSY", "EROFS"), path
        for path in (".git/hooks/pre-commit", "tools/hooks/pre-commit"):
            assert box("create", path) == owner.either("EACCES", "EROFS")
        for path in (".git", ".git/modules", "lib/one", "lib", "tools"):
            assert box("rename", path, f"{path}2") == owner.either("EACCES", "EBUSY"), path
        assert box("create", ".git/commondir") == owner.either("EACCES", "ok")
        assert (box("create", ".git/twin"), box("create", "lib/one/twin")) == ("ok", "ok")
    assert not (owner.project / ".git/commondir").exists()
    assert ("commondir appeared" in box.stderr) == (not owner.lsm)
    assert any("left open" in rule.get("limit", "") for rule in box.report["rules"])


def test_a_repository_below_the_grant_is_protected(owner):
    with owner.probe("--write", "..") as box:
        assert (box("write", ".git/config") == "ok", box("write", "file")) == (False, "ok")


def test_a_forged_gitfile_grants_no_other_repository(owner):
    git(owner, "worktree", "add", "-q", "../linked")
    forged = owner.file("../forged/.git", f"gitdir: {owner.project}/.git/worktrees/linked\n").parent
    with owner.probe("--write", ".", cwd=forged) as box:
        assert box("read", owner.project / ".git/HEAD") == "ENOENT"


@pytest.mark.once
@pytest.mark.extra
def test_this_repository_builds_and_commits_in_a_sandbox(root):
    """Emulation takes minutes over it all, so there each tool makes one thing, unless WHOLE=1."""
    root.host("cp", "-a", *(REPOSITORY / name for name in (
        "Makefile", ".gitignore", "mk", "bpf", "vmlinux", "policy", "userspace", "tests",
        "scripts")), ".", check=True)
    if GUEST and not WHOLE:
        root.host("cp", "-a", REPOSITORY / "build", ".", check=True)
        for name in ("obj/userspace/base/limit.o", "init/shim.so", "seccomp/modes.bpf"):
            (root.project / "build" / name).unlink()
    root.file("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.org\n")
    git(root, "init", "-q")
    done = root.run("--write", ".", "--exec", "./build", "--", "make",
                    *(["-j2"] * (not GUEST)), *(["CFLAGS=-O0"] * bool(GUEST or not WHOLE)),
                    timeout=1200, stdout=subprocess.DEVNULL)
    assert (done.returncode, done.stderr) == (0, "")
    done = root.shell("build/bailey --version && git add . && git commit -qm built",
                      "--write", ".", "--exec", "./build")
    assert done.stdout.startswith("bailey ") and git(root, "log", "--format=%s") == "built"
