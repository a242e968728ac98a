"""Daily git works inside, with the user's own settings, and its work reaches the host."""

import os
import stat
import subprocess

import pytest

from harness import GUEST, REPOSITORY, WHOLE, wait_until
from repositories import assert_whole, configure, git, inside, outside, running, said

COMMIT = "echo $$ >>file; git add file; git commit -qm inside"
AUTHOR = 'Test "Quoted" User <test@example.org>'


def test_the_repository_stays_clean(owner):
    flags = ["--write", ".", "--deny", "**/.env", "--deny", "absent", "--exec", "./build"]
    before = outside(owner, "find .git -type f | sort | xargs cksum | grep -v index")
    with running(owner, "git status --porcelain; PAUSE", *flags) as process:
        assert git(owner, "status", "--porcelain", "--ignored") == ""
        process.finish()
    assert outside(owner, "find .git -type f | sort | xargs cksum | grep -v index") == before
    assert sorted(path.name for path in owner.project.iterdir()) == [".git", "file"]


@pytest.mark.lsm
def test_daily_commands_work(owner):
    outside(owner, "git init -q --bare ../remote; git clone -q . ../lib; git worktree add -q old")
    outside(owner, "echo '# mine' >>.git/config; chmod 600 .git/config")
    done = inside(owner, f"""
        git remote add origin ../remote; git config pull.rebase true
        git switch -qc f; {COMMIT}; git push -qu origin f; git branch -m g; git pull -q
        git submodule add -q {owner.top}/lib lib; git commit -qm lib
        git worktree add -q new; git -C new commit -q --allow-empty -m new; git worktree remove old
        """, "--use", "git", "--write", ".", "--write", "../remote", "--read", "../lib")
    assert done.stderr == "bailey: the task set git's remote.origin.url to ../remote\n"
    assert outside(owner, "git log -1 --format='%s %an <%ae>' @{upstream}; git config pull.rebase"
                   ) == f"inside {AUTHOR}\ntrue"
    assert outside(owner, "git -C ../remote log -1 --format=%s f; git -C new log -1 --format=%s; "
                   "git -C lib log --format=%s; git status -sb").split("\n") == [
        "inside", "new", "first", "## g...origin/f [ahead 1]", "?? new/"]
    assert "old" not in git(owner, "worktree", "list")
    config = owner.project / ".git/config"
    assert "# mine" in config.read_text() and stat.S_IMODE(config.stat().st_mode) == 0o600
    assert_whole(owner)


def test_a_linked_work_tree_commits_and_prunes_no_other(owner):
    outside(owner, "git worktree add -q ../linked; git worktree add -q ../other")
    linked = owner.top / "linked"
    inside(owner, f"{COMMIT}; git worktree prune; git gc -q --prune=now; "
           f"! cat {owner.project}/file; ! echo >.git", cwd=linked)
    assert git(owner, "log", "-1", "--format=%s", "linked") == "inside"
    assert git(owner, "-C", "../other", "status", "-sb") == "## other"
    assert_whole(owner)


@pytest.mark.once
def test_a_work_tree_that_is_kept_in_a_bare_repository_stays_writable(owner):
    outside(owner, "git clone -q --bare . ../app.git; git -C ../app.git worktree add -q work")
    assert said(inside(owner, COMMIT, cwd=owner.top / "app.git/work")) == ""
    assert git(owner, "-C", "../app.git/work", "status", "-s") == ""
    assert git(owner, "-C", "../app.git", "log", "-1", "--format=%s", "work") == "inside"


def test_a_local_clone_stands_by_itself(owner):
    inside(owner, f"{COMMIT}; git clone -q . copy; git submodule add -q ./ own 2>/dev/null")
    outside(owner, "mv copy ../copy; mv .git/modules/own/objects ../own; rm -rf .git")
    assert git(owner, "-C", "../copy", "log", "--format=%s").split() == ["inside", "first"]
    assert not (owner.top / "own/info/alternates").exists()
    assert_whole(owner, cwd=owner.top / "copy")


def test_shared_repositories_work_and_stay_shared(owner):
    outside(owner, "rm -rf .git; git init -q --shared=group; "
            "git init -q --bare --shared=group ../remote")
    done = inside(owner, f"git switch -qc a/b; {COMMIT}; git push -q ../remote a/b",
                  "--write", ".", "--write", "../remote")
    assert done.stderr == "" and git(owner, "config", "core.sharedRepository") == "1"
    name = git(owner, "rev-parse", "HEAD")
    for gitdir in (owner.project / ".git", owner.top / "remote"):
        for path, mode in (("refs/heads/a", 0o2775), ("refs/heads/a/b", 0o664),
                           (f"objects/{name[:2]}", 0o2775)):
            assert stat.S_IMODE((gitdir / path).stat().st_mode) == mode, path


@pytest.mark.parametrize("start, finish", [
    ("git merge other", "git commit -q --no-edit"), ("git rebase other", "git rebase --continue"),
    ("git rebase --apply other", "git rebase --continue"),
    ("git cherry-pick other other~", "git cherry-pick --continue || git cherry-pick --skip")])
def test_the_host_finishes_what_the_task_began(owner, start, finish):
    outside(owner, "git switch -qc other; echo 1 >file; git commit -qam 1; git switch -q main; "
            "echo 2 >file; git commit -qam 2")
    assert said(inside(owner, f"! {start}")) == ""
    assert git(owner, "status", "-s") == "UU file"
    outside(owner, f"echo 3 >file; git add file; {finish}", env={"GIT_EDITOR": "true"})
    assert git(owner, "status", "-sb") == "## main"


def test_each_side_sees_the_others_commits_while_the_task_runs(owner):
    script = f"{COMMIT}; PAUSE; until git log --format=%s | grep -q host; do sleep .1; done; " + (
        "git gc -q --prune=now; git commit -q --allow-empty -m last")
    with running(owner, script) as process:
        wait_until(lambda: outside(owner, "git log -1 --format=%s; git status -s") == "inside")
        wait_until(lambda: not owner.host("sh", "-c", "touch b; git add b; git commit -qm host"
                                          ).returncode)
        process.finish()
    assert outside(owner, "git log --format=%s; git status -s").split() == [
        "last", "host", "inside", "first"]
    assert_whole(owner)


@pytest.mark.once
def test_where_both_have_moved_a_branch_no_commit_is_lost(owner):
    script = ("git init -q n; git -C n commit -q --allow-empty -m n; git add n 2>/dev/null; "
              "git commit -qm inside; echo task >file; git stash -q; PAUSE")
    with running(owner, script) as process:
        outside(owner, "touch b; git add b; git commit -qm host; echo host >file; git stash -q")
        process.finish()
    rescued = git(owner, "for-each-ref", "--format=%(refname)", "refs/bailey")
    assert rescued in process.errors and rescued.endswith("/heads/main")
    assert [git(owner, "log", "-1", "--format=%s", ref) for ref in ("main", rescued)] == [
        "host", "inside"]
    assert len(git(owner, "stash", "list").splitlines()) == 2
    assert git(owner, "status", "-s") == "A  n"


@pytest.mark.once
def test_work_that_meets_a_lock_waits_for_the_next_run(owner):
    lock = owner.file(".git/refs/heads/main.lock", "")
    done = owner.shell(COMMIT, "--write", ".")
    assert done.returncode == 125 and "main.lock exists" in done.stderr
    lock.unlink()
    inside(owner, "true")
    assert outside(owner, "git log -1 --format=%s; git status -s") == "inside"
    assert_whole(owner)


@pytest.mark.once
def test_a_lock_that_bailey_left_on_landed_work_goes_with_the_next_run(owner):
    lock = owner.file(".git/refs/heads/main.lock", "")
    assert owner.shell(COMMIT, "--write", ".").returncode == 125
    (view,) = owner.project.glob(".git/bailey-*")
    # This is what a kill leaves between the writing of a ref and the end of its lock.
    lock.with_suffix("").write_text((view / "view/refs/heads/main").read_text())
    lock.write_text(f"bailey-git {view.stat().st_ino}\0")
    inside(owner, "true")
    assert outside(owner, "git commit -q --allow-empty -m next; git log -2 --format=%s"
                   ) == "next\ninside"


@pytest.mark.parametrize("folder, grant", [pytest.param("apps/web", "", marks=pytest.mark.lsm),
                                           ("lib", "/.git/modules/lib")])
def test_the_grant_that_git_needs_is_named_and_is_enough(owner, folder, grant):
    outside(owner, "git submodule add -q ./ lib" if grant else "mkdir -p apps/web")
    flag, cwd = f"--write {owner.project}{grant}", owner.project / folder
    for flags in (["--use", "git"], []):
        done = owner.shell("git status", *flags, "--write", ".", cwd=cwd)
        assert done.returncode == 128 and said(done).endswith(f"add {flag}")
    assert said(inside(owner, COMMIT, "--write", ".", *flag.split(), cwd=cwd)) == ""
    assert git(owner, "log", "-1", "--format=%s", cwd=cwd) == "inside"


@pytest.mark.once
def test_a_submodule_is_checked_out_inside_and_its_removal_is_explained(owner):
    outside(owner, f"git clone -q . ../lib; git submodule add -q {owner.top}/lib lib; "
            "git commit -qm lib; git submodule deinit -q lib; rm -rf .git/modules")
    done = inside(owner, "git submodule update -q --init", "--write", ".", "--read", "../lib")
    assert done.stderr == "" and git(owner, "-C", "lib", "log", "--format=%s") == "first"
    assert "half removed" in said(owner.shell("git submodule deinit lib", "--write", "."))
    assert outside(owner, "rm -rf lib/* lib/.git; git status -s") == ""


@pytest.mark.once
def test_borrowed_objects_are_named(owner):
    git(owner, "clone", "-q", "--shared", ".", "../borrower")
    flag, cwd = f"--read {owner.project}/.git/objects", owner.top / "borrower"
    assert said(owner.run("--write", ".", "git", "log", cwd=cwd)).endswith(flag)
    assert said(inside(owner, COMMIT, "--write", ".", *flag.split(), cwd=cwd)) == ""
    assert_whole(owner, cwd=cwd)


@pytest.mark.lsm
def test_a_checkout_that_changes_a_protected_file_is_explained(owner):
    outside(owner, "git switch -qc other; echo new >file; git commit -qam new; git switch -q main")
    done = owner.shell("git switch -q other", "-p",
                       owner.policy(files={"write": ".", "readonly": "file"}))
    assert "another version of file" in said(done) and "git restore" in said(done)
    assert outside(owner, "git restore file; git status -sb") == "## other"


@pytest.mark.lsm
@pytest.mark.parametrize("folder", [".git/hooks", "tools"])
def test_the_users_hooks_run(owner, folder):
    owner.file(f"{folder}/commit-msg", '#!/bin/sh\ngrep -q good "$1"\n', 0o755)
    if folder == "tools":
        git(owner, "config", "core.hooksPath", folder)
    inside(owner, "! git commit --allow-empty -qm bad; git commit --allow-empty -qm good")
    assert git(owner, "log", "--format=%s").split() == ["good", "first"]


@pytest.mark.once
def test_hooks_that_are_not_granted_are_named(owner):
    hooks = owner.file("../home/hooks/pre-commit", "#!/bin/sh\nexit 1\n", 0o755).parent
    configure(owner, "[core]\nhooksPath = ~/hooks\n")
    assert f"skipped inside; --exec {hooks} " in said(inside(owner, COMMIT))
    assert said(inside(owner, "! git commit --allow-empty -m x", "--write", ".", "--exec", hooks)
                ) == ""


@pytest.mark.lsm
def test_an_lfs_file_is_committed_as_a_pointer(owner):
    configure(owner, '[filter "lfs"]\nprocess = git-lfs filter-process\nrequired\n')
    owner.file(".gitattributes", "*.bin filter=lfs\n")
    inside(owner, "seq 999 >new.bin; git add new.bin")
    assert git(owner, "cat-file", "blob", ":new.bin").startswith("version https://git-lfs")
    assert outside(owner, "tail -n1 .git/lfs/objects/*/*/*") == "999"


def test_the_hosts_lfs_objects_are_checked_out_and_pushed(owner):
    outside(owner, "git lfs install; git lfs track '*.bin'; seq 900 >old.bin; git add .; "
            "git commit -qm old; git init -q --bare ../remote; git remote add origin ../remote")
    policy = owner.policy(use="git", files={"write": [".", "../remote"]}, exec={"system": False})
    inside(owner, "echo 999 >new.bin; git add .; git commit -qm new; git rm -q *.bin; "
           "git checkout -q HEAD .; git push -q origin HEAD", "-p", policy)
    assert outside(owner, "git lfs fsck >/dev/null; git clone -q ../remote ../copy; "
                   "tail -qn1 *.bin ../copy/*.bin").split() == ["999", "900"] * 2


def test_the_users_harmless_settings_apply_and_the_private_ones_do_not(owner):
    owner.file("../home/.config/git/ignore", "*.log\n")
    owner.file("../home/attributes", "*.txt text eol=crlf\n")
    owner.file("../home/work", "[user]\nemail = work@example.org\n")
    configure(owner, f"""[alias]\nlast = log -1 --format=%ae\n[core]\nattributesFile = ~/attributes
        pager = not-installed\n[includeIf "gitdir:{owner.project}/"]\npath = work
        [includeIf "gitdir:/elsewhere/"]\npath = missing\n[http]\nextraHeader = hunter2
        [url "https://hunter2@git.example.test/"]\ninsteadOf = https://git.example.test/\n""")
    done = inside(owner, f"touch a.log; git status -s; {COMMIT}; git last; "
                  "git check-attr eol a.txt; ! git config -l | grep -e hunter2 -e pager")
    assert done.stdout == "work@example.org\na.txt: eol: crlf\n"
    assert said(done).endswith("do not apply inside: url.*.insteadof")
    checked = owner.verb("policy", "check", owner.policy(files={"write": "."})).stdout
    assert "core.pager, http.extraheader, url.*.insteadof" in checked and "hunter2" not in checked


@pytest.mark.once
def test_a_commit_that_should_be_signed_is_signed_or_fails(owner):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", owner.home / "key"])
    os.chown(owner.home / "key", owner.uid, owner.uid)
    configure(owner, "[commit]\ngpgSign = true\n[gpg]\nformat = ssh\n[user]\nsigningKey = ~/key\n")
    done = owner.shell(COMMIT, "--write", ".")
    assert done.returncode == 128 and "--no-gpg-sign" in said(done)
    assert said(inside(owner, COMMIT, "--write", ".", "--read", owner.home / "key")) == ""
    assert "SSH SIGNATURE" in git(owner, "cat-file", "commit", "HEAD")


def test_daily_commands_land_from_a_review(owner):
    done = inside(owner, f"git remote add o ../x; git config core.pager x; git branch -m g; "
                  f"{COMMIT}; git worktree add -q w", "--review", "--write", ".")
    assert "core.pager" in said(done) and git(owner, "remote") == ""
    applied = owner.verb("review", "apply")
    assert (applied.returncode, applied.stderr) == (0, "")
    assert outside(owner, "git remote; git -C w log -1 --format=%s g").split() == ["o", "inside"]
    assert "pager" not in git(owner, "config", "-l")


@pytest.mark.once
@pytest.mark.extra
@pytest.mark.lsm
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


@pytest.mark.once
@pytest.mark.parametrize("how", ["viewed", "swept", "reviewed"])
def test_a_tools_note_of_a_commit_comes_back_and_other_unknown_files_do_not(owner, how):
    top = "new" if how == "swept" else "."
    inside(owner, f"""id=$(git rev-parse HEAD); git init -q {top}; cd {top}/.git
                      printf $id >tool; echo $id >Commondir; echo "$id;" >other""",
           "--write", ".", *["--review"] * (how == "reviewed"))
    assert how != "reviewed" or owner.verb("review", "apply").returncode == 0
    gitdir = owner.project / top / ".git"
    assert (gitdir / "tool").read_text() == git(owner, "rev-parse", "HEAD")
    assert not (gitdir / "Commondir").exists() and not (gitdir / "other").exists()
