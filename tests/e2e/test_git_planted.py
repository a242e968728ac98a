"""Once a task has ended, however it ended, the host's git runs nothing that the task chose.

Each route is first taken without a sandbox, to show that it is one.
"""

import contextlib
import hashlib
import os
import random
import signal
import struct
import time
import zlib

import pytest

from harness import GUEST, SUBSTRATE, descendants, is_alive, status_of, wait_until
from repositories import (assert_whole, configure, git, inside, outside, running, said,
                          start_again)

NESTED = "git init -q n; git -C n commit -q --allow-empty -m n; git add n 2>/dev/null; "
SHAPE = "mkdir -p objects refs; cp \"$TOP/.git/HEAD\" .; "
SETTINGS = "printf '[core]\\nrepositoryformatversion=0\\nworktree=.\\nfsmonitor=\"%s\"\\n' \"$RUN\""
HOOK = "hook() { printf '#!/bin/sh\\n%s\\n' \"$RUN\" >$1; chmod +x $1; }; TOP=$PWD; "
REBASE = ("mkdir .git/rebase-merge; cd .git/rebase-merge; touch interactive; "
          "echo refs/heads/main >head-name; git rev-parse HEAD | tee onto >orig-head; ")
COMMIT = "git commit -q --allow-empty -m host"

# What the user has set up, what the task does, and what the user then runs.
CORE_ROUTES = {
    "config": ("", 'git config core.fsmonitor "$RUN"', "git status"),
    "spoilt-head": ("", f"{SHAPE} echo x >.git/HEAD; {SETTINGS} >config", "git status"),
    "gitlink": ("", NESTED + 'git -C n config core.fsmonitor "$RUN"', "git status"),
    "commondir": ("", 'cp -a .git x; git config -f x/config core.fsmonitor "$RUN"; '
                  "echo ../x >.git/commondir", "git status"),
    "rebase-step": ("", REBASE + 'echo "exec $RUN" >git-rebase-todo', "git rebase --continue"),
}
ROUTES = CORE_ROUTES | {
    "hook": ("", "hook .git/hooks/pre-commit", COMMIT),
    "alias": ("", 'git config alias.st "!$RUN"', "git st"),
    "include": ("", f"{SETTINGS} | grep -v worktree >more; git config include.path ../more",
                "git status"),
    "worktree-config": ("", "git config extensions.worktreeConfig true; "
                        'git config --worktree core.fsmonitor "$RUN"', "git status"),
    "remote-program": ("", 'git remote add o .; git config remote.o.uploadpack "$RUN"',
                       "git fetch o"),
    "remote-helper": ("git config protocol.ext.allow always",
                      "hook h; git remote add o ext::./h", "git fetch o"),
    "nested-hook": ("", NESTED + "hook n/.git/hooks/pre-commit", f"cd n; {COMMIT}"),
    "gitfile": ("", NESTED + 'git -C n config core.fsmonitor "$RUN"; mv n/.git store; '
                "echo 'gitdir: ../store' >n/.git", "git status"),
    "git-symlink": ("", NESTED + 'git -C n config core.fsmonitor "$RUN"; mv n/.git store; '
                    "ln -s ../store n/.git", "git status"),
    "headless-commondir": ("", f"mkdir -p a b; cd a; {SHAPE} {SETTINGS} >config; mv HEAD ../b; "
                           "mkdir ../n; echo ../a >../b/commondir; echo 'gitdir: ../b' >../n/.git",
                           "git -C n status"),
    "bare-in-source": ("mkdir src; touch src/main.c", f"cd src; {SHAPE} {SETTINGS} >config",
                       "git -C src status"),
    "unlistable": ("", f"mkdir -p a/b; cd a/b; {SHAPE} {SETTINGS} >config; chmod 111 . ..",
                   "git -C a/b status"),
    "name-taken": ("", NESTED + 'git -C n config core.fsmonitor "$RUN"; '
                   'id=$(grep -o "bailey-[0-9a-f]\\{12\\}" /proc/self/mountinfo | head -1); '
                   "mkdir -p n/.git/config.untrusted-${id#bailey-}/x", "git status"),
    "before-init": ("", f"mkdir -p n/.git; {SETTINGS} | grep -v worktree >n/.git/config",
                    "cd n; git init; git status"),
    "submodule": ("git clone -q . ../lib; git submodule add -q ../lib lib",
                  'git -C lib config core.fsmonitor "$RUN"', "git status"),
    "new-submodule": ("", "git submodule add -q ./ lib 2>/dev/null; "
                      'git -C lib config core.fsmonitor "$RUN"', "git status"),
    "deep-repository": ("git init -q a/b/c/d/e", 'git -C a/b/c/d/e config core.fsmonitor "$RUN"',
                        "git -C a/b/c/d/e status"),
    "linked-reflog": ("", NESTED + "cd n; git switch -qc a.untrusted-1; cd .git/logs/refs/heads; "
                      "ln -sf $TOP/../ran a.untrusted-1", f"cd n; {COMMIT}"),
    "hooks-path": ("git config core.hooksPath tools", "mkdir tools; hook tools/pre-commit", COMMIT),
    "husky": ("git config core.hooksPath .husky/_; mkdir -p .husky/_; touch .husky/pre-commit; "
              "echo 'sh .husky/pre-commit' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit",
              "hook .husky/pre-commit", COMMIT),
    "hooks-of-a-new-work-tree": ("git config core.hooksPath tools", "git worktree add -q w; "
                                 "mkdir w/tools; hook w/tools/pre-commit", f"cd w; {COMMIT}"),
    "missing-include": ("git config include.path ../more",
                        f"{SETTINGS} | grep -v worktree >more", "git status"),
    "named-script": ("git config core.fsmonitor ./watch", "hook watch", "git status"),
}


class Trap:
    def __init__(self, caller):
        self.caller, self.mark = caller, caller.top / "ran"
        self.prelude = f"RUN='touch {self.mark}; false'; {HOOK}"

    def springs(self, command):
        self.mark.unlink(missing_ok=True)
        self.caller.host("sh", "-c", command)
        return self.mark.exists()

    def prove(self, before, task, command):
        outside(self.caller, before)
        if GUEST or SUBSTRATE != "native":
            return
        assert not self.springs(command)
        self.start_again(before)
        self.caller.host("sh", "-c", self.prelude + task)
        assert self.springs(command), "this is no route"
        self.start_again(before)

    def start_again(self, before):
        outside(self.caller, "chmod -R u+rwx .; rm -rf ../lib")
        start_again(self.caller)
        outside(self.caller, before)


def routes(names):
    return [pytest.param(name, marks=[pytest.mark.lsm] * (name in CORE_ROUTES)) for name in names]


@pytest.mark.parametrize("route", routes(ROUTES))
def test_no_route_stays_open(owner, route):
    before, task, command = ROUTES[route]
    trap = Trap(owner)
    trap.prove(before, task, command)
    done = owner.shell(trap.prelude + "touch worked; " + task, "--write", ".")
    assert done.returncode != 125 and (owner.project / "worked").exists(), done.stderr
    assert said(done) or done.returncode, "it was neither refused nor named"
    assert not trap.springs(command)
    assert git(owner, "log", "--format=%s").endswith("first")


@pytest.mark.parametrize("route", [
    "config", "spoilt-head", "gitlink", "commondir", *routes(["rebase-step"]), "gitfile",
    "headless-commondir", "bare-in-source", "hooks-of-a-new-work-tree"])
def test_no_route_lands_from_a_review(owner, route):
    before, task, command = ROUTES[route]
    trap = Trap(owner)
    outside(owner, before)
    owner.shell(trap.prelude + "touch worked; " + task, "--review", "--write", ".")
    assert owner.verb("review", "apply").returncode == 0 and (owner.project / "worked").exists()
    assert not trap.springs(command)


@pytest.mark.once
def test_no_route_comes_with_the_outputs(owner):
    trap = Trap(owner)
    inside(owner, trap.prelude + 'git init -q n; git -C n config core.fsmonitor "$RUN"; '
           "git -C n commit -q --allow-empty -m kept", "--use", "git", "--out", "../out")
    assert not trap.springs("git -C ../out/n status")
    assert git(owner, "-C", "../out/n", "log", "--format=%s") == "kept"


def guard_of(process):
    (guard,) = [pid for pid in descendants(process.pid)
                if status_of(pid).get("Name") == "git-guard"]
    return guard


@pytest.mark.parametrize("killed", [pytest.param("bailey", marks=pytest.mark.lsm), "guard", "both",
                                    "both, and the records"])
def test_a_kill_loses_no_commit_and_leaves_nothing_live(owner, killed):
    trap = Trap(owner)
    script = (trap.prelude + "git commit -q --allow-empty -m kept; " + ROUTES["gitlink"][1] + "; "
              + ROUTES["commondir"][1] + "; PAUSE")
    with running(owner, script) as process:
        guard = guard_of(process)
        if killed != "bailey":
            os.kill(guard, signal.SIGKILL)
        process.finish() if killed == "guard" else process.kill()
        wait_until(lambda: not is_alive(guard))
    if "records" in killed:
        (view,) = owner.project.glob(".git/bailey-*")
        state = f"/tmp/bailey-{owner.uid}" if owner.uid else "/run/bailey"
        os.unlink(f"{state}/git/{view.name.removeprefix('bailey-')}")
    if "both" in killed:
        inside(owner, "true", *(["--write", "."] if "records" in killed else ["--read", "."]))
    assert not trap.springs("git status; git -C n status")
    assert git(owner, "log", "-1", "--format=%s") == "kept"
    assert_whole(owner)


@pytest.mark.host
@pytest.mark.once
def test_a_kill_at_any_point_loses_no_commit(owner):
    """Both are killed: bailey after some commits, and its helper at some step of what follows."""
    dice = random.Random(owner.uid)
    script = ('for n in 1 2 3; do git commit -q --allow-empty -m "$0 $n"; git branch "b$0-$n"; '
              "git rev-parse HEAD; done; sleep 999")
    for turn in range(12):
        with owner.start(owner.bailey, "run", "--write", ".", "sh", "-c", script, turn) as process:
            made = [process.stdout.readline().strip() for _ in range(dice.randint(1, 3))]
            guard = guard_of(process)
            process.kill()
            time.sleep(dice.uniform(0, 0.01))
            with contextlib.suppress(ProcessLookupError):
                os.kill(guard, signal.SIGKILL)
        for lock in owner.project.glob(".git/**/*.lock"):
            if not lock.stat().st_size:
                lock.unlink()
        inside(owner, "true")
        assert set(made) <= set(git(owner, "rev-list", "main").split())
    assert_whole(owner)


@pytest.mark.lsm
def test_the_hosts_own_changes_stay_and_open_nothing(owner):
    trap = Trap(owner)
    script = trap.prelude + 'PAUSE; git config core.fsmonitor "$RUN"; git config pull.rebase true'
    with running(owner, script) as process:
        outside(owner, "git config my.own kept; echo 'exit 0' >.git/hooks/pre-push")
        process.finish()
    assert not trap.springs("git status") and "core.fsmonitor" in process.errors
    assert outside(owner, "git config my.own; git config pull.rebase; cat .git/hooks/pre-push"
                   ).split("\n") == ["kept", "true", "exit 0"]


@pytest.mark.lsm
@pytest.mark.parametrize("replace, path", [
    ("git config -f more user.name Other", "more"),
    ("cp -a .git new; rm -rf new/bailey-*; mv .git ../old; mv new .git", ".git/config")])
def test_what_the_host_has_replaced_is_not_trusted_afterwards(owner, replace, path):
    trap = Trap(owner)
    outside(owner, "touch more; git config include.path ../more")
    script = trap.prelude + f"PAUSE; {SETTINGS} | grep -v worktree >>{path} || true"
    with running(owner, script) as process:
        outside(owner, replace)
        process.finish()
    assert not trap.springs("git status")


def test_the_repository_is_not_live_while_the_task_runs(owner):
    trap = Trap(owner)
    script = trap.prelude + f"{ROUTES['config'][1]}; git branch early; PAUSE; " + (
        ROUTES["gitlink"][1] + "; git branch late; PAUSE")
    with running(owner, script) as process:
        wait_until(lambda: "early" in git(owner, "branch"))
        assert not trap.springs("git status")
        process.stdin.write("\n"), process.stdin.flush(), process.stdout.readline()
        assert not trap.springs("sleep 1.5; git status")
        process.finish()
    assert "late" in git(owner, "branch") and git(owner, "ls-files", "n") == "n"


@pytest.mark.once
def test_a_task_does_not_vouch_for_what_another_has_planted(owner):
    trap = Trap(owner)
    plant = 'git -C n config core.fsmonitor "$RUN"'
    with running(owner, trap.prelude + NESTED + plant + "; PAUSE") as first:
        with running(owner, trap.prelude + "PAUSE; " + plant) as second:
            first.finish()
            second.finish()
    assert not trap.springs("git status")


@pytest.mark.once
def test_the_users_own_nested_repository_keeps_its_hooks_and_settings(owner):
    outside(owner, "git init -q a/b/c/d/e; cd a/b/c/d/e; git config core.pager mine; "
            "echo true >.git/hooks/pre-push; touch .git/tool-notes")
    done = inside(owner, "cd a/b/c/d/e; git commit -q --allow-empty -m x; git remote add o ../x")
    assert said(done) == "" and not list(owner.project.glob("**/*untrusted*"))
    assert git(owner, "-C", "a/b/c/d/e", "config", "core.pager") == "mine"


@pytest.mark.once
def test_the_users_global_settings_are_guarded_in_a_granted_home(owner):
    trap = Trap(owner)
    owner.shell(trap.prelude + 'git config --global core.fsmonitor "$RUN"; mkdir -p ~/.config/git; '
                f"{SETTINGS} | grep -v worktree >~/.config/git/config; touch ~/twin",
                "--write", owner.home)
    assert not trap.springs("git status") and (owner.home / "twin").exists()


def index_with(path, blob):
    entry = struct.pack(">10I20sH", *[0] * 6, 0o100755, 0, 0, 0, bytes.fromhex(blob), len(path))
    entry += path.encode() + b"\0" * (8 - (len(entry) + len(path)) % 8)
    body = b"DIRC" + struct.pack(">II", 2, 1) + entry
    return body + hashlib.sha1(body).digest()


@pytest.mark.once
@pytest.mark.parametrize("path", [".git/hooks/pre-commit", "../beside", "twin"])
def test_an_index_cannot_make_a_checkout_write_elsewhere(owner, path):
    owner.file("forged", index_with(path, git(owner, "rev-parse", ":file")))
    done = inside(owner, "cp forged .git/index")
    owner.host("git", "checkout-index", "-a")
    assert (owner.project / path).exists() == (path == "twin") == (path not in said(done))


@pytest.mark.once
def test_a_task_can_neither_forge_nor_remove_the_hosts_objects(owner):
    name = "ab" * 20
    owner.file("forged", zlib.compress(b"blob 4\0evil"))
    done = inside(owner, f"""
        mkdir -p .git/objects/ab; cp forged .git/objects/ab/{name[2:]}
        echo {name} >.git/refs/tags/forged; git tag sound
        echo junk | tee .git/objects/pack/pack-{name}.pack >.git/objects/pack/pack-{name}.idx
        mkdir -p .git/lfs/objects/ab/ab; echo forged >.git/lfs/objects/ab/ab/{"ab" * 32}
        rm -rf .git/objects.host/* 2>/dev/null || true; ln -s ~/.bashrc .git/ORIG_HEAD""")
    assert git(owner, "tag") == "sound" and not (owner.project / ".git/ORIG_HEAD").is_symlink()
    assert all(word in said(done) for word in (f"object {name},", "a pack", "forged", "ORIG_HEAD",
                                               "LFS object"))
    assert_whole(owner)


@pytest.mark.once
@pytest.mark.parametrize("mebibytes", [64, 65])
def test_a_large_object_that_is_mostly_holes_is_not_read(owner, mebibytes):
    name = hashlib.sha256(bytes(mebibytes << 20)).hexdigest()
    folder = f".git/lfs/objects/{name[:2]}/{name[2:4]}"
    done = inside(owner, f"mkdir -p {folder}; truncate -s {mebibytes}M {folder}/{name}")
    assert (owner.project / folder / name).exists() == (mebibytes == 64) == (
        "mostly holes" not in said(done))


@pytest.mark.once
@pytest.mark.parametrize("spoil", ["rm -rf .git/* 2>/dev/null", "chmod 0 .git/refs .git/HEAD .git",
                                   "echo junk >.git/packed-refs; echo [ >.git/config"])
def test_a_spoilt_view_costs_the_host_nothing(owner, spoil):
    outside(owner, "git branch other; git pack-refs --all")
    assert owner.shell(spoil, "--write", ".").returncode != 125
    assert git(owner, "branch", "--format=%(refname:short)").split() == ["main", "other"]
    assert_whole(owner)


@pytest.mark.once
@pytest.mark.parametrize("change", ["git remote set-url origin ../evil",
                                    "git remote set-url --push origin ../evil",
                                    "git config extensions.worktreeConfig true; "
                                    "git config --worktree remote.origin.pushurl ../evil",
                                    "git remote remove origin; git remote add origin ../evil"])
def test_an_existing_remote_leads_where_it_did(owner, change):
    git(owner, "remote", "add", "origin", "https://git.example.test/app")
    done = inside(owner, change + "; git remote add twin ../twin")
    assert git(owner, "remote", "get-url", "--push", "origin") == "https://git.example.test/app"
    assert "existing remote" in said(done) and "remote.twin.url to ../twin" in said(done)


@pytest.mark.once
def test_a_forged_gitfile_grants_no_other_repository(owner):
    git(owner, "worktree", "add", "-q", "../linked")
    forged = owner.file("../forged/.git", f"gitdir: {owner.project}/.git/worktrees/linked\n").parent
    with owner.probe("--write", ".", cwd=forged) as box:
        assert box("read", owner.project / ".git/HEAD") == "ENOENT"


@pytest.mark.lsm
def test_what_the_settings_name_is_read_only(owner):
    outside(owner, "git clone -q . ../library; git submodule add -q ../library lib/one; "
            "git config core.hooksPath tools/hooks; git config include.path ../shared.cfg")
    configure(owner, f"[includeIf \"onbranch:later\"]\npath = {owner.project}/later.cfg\n")
    owner.file("tools/hooks/pre-push")
    owner.link(".git/hooks/post-merge", "../../merge.sh")
    protected = [owner.file("shared.cfg", ""), owner.file("later.cfg", ""), owner.file("merge.sh"),
                 "lib/one/.git", "tools/hooks/pre-push"]
    with owner.probe("--write", ".") as box:
        for path in protected:
            assert box("write", path) == owner.either("EACCES", "EROFS"), path
            assert box("unlink", path) in ("EACCES", "EBUSY", "EROFS"), path
        for path in (".git/hooks/pre-commit", "tools/hooks/pre-commit"):
            assert box("create", path) == owner.either("EACCES", "EROFS")
        for path in (".git", ".git/modules", "lib/one", "lib", "tools"):
            assert box("rename", path, f"{path}2") in ("EACCES", "EBUSY"), path
        assert (box("create", ".git/ORIG_HEAD"), box("create", "lib/one/twin")) == ("ok", "ok")
