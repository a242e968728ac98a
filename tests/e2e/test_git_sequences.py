"""Random sequences of ordinary commands leave the same repository inside as outside."""

import random
import re
import shutil

import pytest

from harness import GUEST, SYSTEM_PATH, WHOLE
from repositories import CURRENT_GIT, assert_whole, configure, outside, said, set_up_user

RUNS, STEPS = 4, 12
SETTLE = "git add -A . 2>/dev/null; git commit -qm {n}"
COMMANDS = [
    "echo {n} >{file}; " + SETTLE,
    "echo {n} >>{file}; git commit -qam {n}",
    "echo {n} >{file}; git add {file}",
    "git commit -q --amend --allow-empty -m {n}",
    "git mv {file} moved{n}",
    "git switch -qc b{n}",
    "git switch -q {branch}",
    "git branch -m r{n}",
    "git branch -qD {branch}; git branch {branch}/x",
    "git reset -q --hard HEAD~",
    "echo {n} >{file}; git stash -qu",
    "git stash pop -q",
    "git merge -q {branch}",
    "git rebase -q {branch}",
    "git cherry-pick {branch}",
    "git revert --no-edit HEAD",
    "git add -A . 2>/dev/null; git rebase --continue || git commit -q --no-edit",
    "git merge --abort || git rebase --abort || git cherry-pick --abort",
    "git tag t{n}",
    "git tag -am {n} a{n}; git tag -d $(git tag | head -1)",
    "git notes add -fm {n}",
    "git gc -q",
    "git gc -q --prune=now",
    "git fetch -q --depth={depth} origin",
    "git fetch -q --deepen=1 origin",
    "git push -qfu origin HEAD:refs/heads/p{n}",
    "git switch -q --track origin/far",
    "git worktree add -q trees/{tree} -b w{n}",
    "cd trees/{tree} && echo {n} >{file} && " + SETTLE,
    "git worktree remove -f trees/{tree}",
    "git submodule add -q file://$TOP/lib libs/{tree}",
    "cd libs/{tree} && git commit -q --allow-empty -m {n}",
    "seq {n}00 >large{depth}.bin; " + SETTLE,
]
SET_UP = """
git init -q $INIT lib; cd lib
for n in 1 2 3 4 5; do echo $n >>far; git add .; git commit -qm $n; done
git clone -q --bare $FORMAT . ../origin; git -C ../origin branch -m far; cd ..
git init -q $INIT app; cd app; git remote add origin file://$TOP/origin; git lfs install
git lfs track '*.bin'; echo trees >.gitignore; seq 50 >large1.bin; touch a b c; git add .
git commit -qm first
for b in one two; do git switch -qc $b main; echo $b | tee a >b; git commit -qam $b; done
"""
# All that git can say of each repository.
STATE = """
for folder in origin app app/trees/* app/libs/*; do [ -e $folder/.git -o $folder = origin ] && (
    cd $folder; echo "== $folder"; git for-each-ref; git rev-parse HEAD; git symbolic-ref -q HEAD
    git reflog --all --format='%gd %H %gs' | sort; git config --local -l | sort; git worktree list
    git rev-list --all --parents --objects | sort
    git ls-files -sv; git status; git stash list; git lfs fsck
    git fsck --full --strict --no-dangling || echo BROKEN
    cd $(git rev-parse --git-common-dir); find lfs/objects -type f | sort
) 2>&1; done; find app -name .git -prune -o -type f -print | sort | xargs cksum
"""


def script_of(dice, run):
    steps = [dice.choice(COMMANDS).format(
        n=run * STEPS + step + 1, file=dice.choice("abc"), tree=dice.choice("xy"),
        branch=dice.choice(["main", "one", "two"]), depth=dice.randint(1, 3))
        for step in range(STEPS)]
    return "".join(f"({step}) >/dev/null 2>&1; echo $?\n" for step in steps)


def play(caller, seed, sandboxed, variables):
    top = caller.folder("../play")
    variables = variables | {"TOP": str(top), "GIT_EDITOR": "true"} | {
        f"GIT_{who}_DATE": "2030-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")}
    launcher = [caller.bailey, "run", "--use", "git", "--write", top,
                *(word for name in variables if name != "PATH" for word in ("--env", name)), "--"]
    outside(caller, SET_UP, cwd=top, env=variables)
    dice, history = random.Random(seed), []
    for run in range(RUNS):
        script = script_of(dice, run)
        done = caller.host(*launcher * sandboxed, "sh", "-c", script, cwd=top / "app",
                           env=variables)
        assert done.returncode == 0, done.stderr
        history += zip(script.splitlines(), done.stdout.split())
        history += caller.host("sh", "-c", STATE, cwd=top, env=variables).stdout.splitlines()
        # git-lfs gives a new repository its hooks, which no task may leave.
        assert not [line for line in said(done).splitlines() if not re.search(
            r"hooks/|git lfs install|denied", line)]
    assert "BROKEN" not in history, history[:history.index("BROKEN")][-3:]
    assert_whole(caller, cwd=top / "app", env=variables)
    shutil.rmtree(top)
    return history


def compare(caller, seed, settings="", **variables):
    set_up_user(caller)
    # Without a sandbox too, a shallow fetch after a commit-graph is written makes fsck fail.
    configure(caller, "[gc]\nwriteCommitGraph = false\nautoDetach = false\nreflogExpire = never\n"
              "reflogExpireUnreachable = never\n" + settings)
    assert play(caller, seed, True, variables) == play(caller, seed, False, variables)


@pytest.mark.parametrize("seed", range(1 if GUEST else 20 if WHOLE else 2))
def test_the_repository_ends_the_same(caller, seed):
    compare(caller, seed + caller.uid)


@pytest.mark.host
@pytest.mark.once
@pytest.mark.extra
@pytest.mark.parametrize("seed", range(10 if WHOLE else 1))
@pytest.mark.parametrize("options, settings", [
    ("", "[rerere]\nenabled = true\n"), ("--ref-format=reftable", ""),
    ("--object-format=sha256", "[feature]\nmanyFiles = true\n")])
def test_so_it_does_with_the_current_git(user, seed, options, settings):
    compare(user, seed + len(options), settings, INIT=options,
            FORMAT=options * ("ref" in options), PATH=f"{CURRENT_GIT}:{SYSTEM_PATH}")
