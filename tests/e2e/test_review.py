"""`run --review` keeps a task's writes aside, and `bailey review` shows and lands them."""

import json
import os
import pty
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ORDINARY_UID, PATIENCE, REPOSITORY
from repositories import assert_whole, git, outside, running

EDITS = """
echo more >> edited; echo new > added; rm gone; mv old new; chmod 755 mode; ln -sf added link
printf 'a\\0b' > binary; mv folder moved; rm -r swap; echo file > swap; rm flip; mkdir flip
echo x > flip/in; rm -r again; mkdir again; echo 2 > again/two; mkdir -m 750 empty
chmod u+w locked; echo y > locked/y; chmod u-w locked; echo z > shut; chmod 0 shut; touch same
"""


def quick(test):
    return pytest.mark.once(pytest.mark.host(test))


@pytest.fixture(autouse=True)
def own_store(request):
    """Root's store is the machine's, so its tests use another."""
    for name in {"root", "caller"} & set(request.fixturenames):
        who = request.getfixturevalue(name)
        if who.uid == 0:
            who.environment["XDG_STATE_HOME"] = str(who.home / ".local/state")


def populate(caller, top="."):
    for name in "edited gone old mode same flip folder/a folder/b/c swap/x again/one".split():
        caller.file(f"{top}/{name}", f"{name}\n")
    caller.link(f"{top}/link", "edited")
    caller.folder(f"{top}/locked").chmod(0o555)


def tree(top):
    found = {}
    for path in top.rglob("*"):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[str(path.relative_to(top))] = (status.st_mode, status.st_uid, content)
    return found


def task(caller, script, *flags, status=0, **options):
    done = caller.shell(script, "--review", "--write", ".", *flags, **options)
    assert done.returncode == status, done.stderr
    return done


def review(caller, *words, status=0, **options):
    done = caller.verb("review", *words, **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr


def changes(caller):
    return {os.path.relpath(change["path"], caller.project): change
            for change in review(caller, "diff", "--json")["changes"]}


def store(caller):
    return caller.home / ".local/state/bailey/reviews"


def expected(caller):
    populate(caller, "../plain")
    assert caller.host("sh", "-ec", EDITS, cwd=caller.top / "plain").returncode == 0
    return tree(caller.top / "plain")


@pytest.mark.core
def test_nothing_changes_until_apply_and_then_all_is_as_without_review(caller):
    populate(caller)
    before = tree(caller.project)
    done = task(caller, "set -e" + EDITS + "cat edited; exit 3", status=3)
    assert done.stdout == "edited\nmore\n" and tree(caller.project) == before
    found = changes(caller)
    assert {name: found[name]["status"] for name in ("added", "gone", "new", "mode")} == {
        "added": "added", "gone": "deleted", "new": "renamed", "mode": "modified"}
    assert found["binary"]["binary"] and "same" not in found and "locked" not in found
    assert review(caller, "apply", "--json")["applied"]
    assert tree(caller.project) == expected(caller) and not list(store(caller).iterdir())


@quick
def test_the_diff_is_a_patch_that_git_takes(user):
    for name in ("edited", "gone", "old", "mode"):
        user.file(name, f"{name}\n\ttab \\n\n")
    task(user, "echo more >> edited; printf new > added; rm gone; mv old new; chmod 755 mode")
    shutil.copytree(user.project, user.top / "copy")
    subprocess.run(["git", "apply"], input=review(user, "diff"), text=True, check=True,
                   cwd=user.top / "copy")
    review(user, "apply")
    assert subprocess.run(["diff", "-r", user.project, user.top / "copy"]).returncode == 0


@quick
def test_list_discard_and_the_receipt(user):
    assert review(user, "list", "--json") == []
    assert "no review is pending" in review(user, "apply", status=125)
    _, receipt = user.receipt("--review", "--write", ".", "--", "true")
    assert receipt["review"] == {"id": None, "changes": 0}
    _, receipt = user.receipt("--review", "--write", ".", "--", "touch", "first")
    task(user, "touch second; exit 1", status=1)
    first, second = review(user, "list", "--json")
    assert receipt["review"] == {"id": first["id"], "changes": 1} and second["exit_code"] == 1
    assert "no review 'zz'" in review(user, "diff", "zz", status=125)
    assert review(user, "discard", "--json")["id"] == second["id"]
    review(user, "apply", first["id"][:6])
    assert os.listdir(user.project) == ["first"] and review(user, "list") == ""


@quick
@pytest.mark.parametrize("script, meanwhile", [
    ("echo task >> d/file", "echo host >> d/file"),
    ("echo task >> d/file", "rm d/file"),
    ("echo task >> d/file", "chmod 600 d/file"),
    ("echo task > d/new", "echo host > d/new"),
    ("rm d/file", "echo host >> d/file"),
    ("rm -r d", "touch d/precious"),
    ("echo task > d/new", "mv d ../outside; ln -s ../outside d"),
    ("rm d/file", "mv d ../outside; ln -s ../outside d"),
])
@pytest.mark.parametrize("during", [False, True])
def test_apply_refuses_when_the_host_has_changed(user, script, meanwhile, during):
    user.file("d/file")
    command = [user.bailey, "run", "--review", "--write", ".", "--", "sh", "-c"]
    with user.start(*command, f"touch a; {script}; echo; read x") as process:
        process.stdout.readline()
        assert "still running" in review(user, "apply", status=125)
        if not during:
            process.communicate(timeout=PATIENCE)
        assert user.host("sh", "-ec", meanwhile).returncode == 0
        if during:
            process.communicate(timeout=PATIENCE)
    before = tree(user.project), tree(user.top / "outside")
    assert "conflict at" in review(user, "apply", status=1)
    assert "conflict: " in review(user, "diff")
    assert (tree(user.project), tree(user.top / "outside")) == before


@quick
def test_other_changes_on_the_host_are_no_conflict(user):
    user.file("file")
    task(user, "echo task >> file")
    user.file("other")
    user.file("file")
    review(user, "apply")
    assert (user.project / "file").read_text() == "content\ntask\n"


def test_rules_hold_inside_and_again_at_apply(caller):
    for name in (".env", "fixed", "notes", ".git/HEAD", ".git/config", ".git/hooks/a"):
        caller.file(name, "")
    caller.file("notes")
    caller.file("tool", mode=0o4755)
    policy = caller.policy(files={"deny": ["**/.env"], "readonly": ["fixed", "later"]})
    done = task(caller, """
        cat .env || echo denied; echo x >> fixed || echo denied; touch .git/hooks/b || echo denied
        mkdir sub; mv notes sub/.env; touch later .git/commondir sub/fine; chmod 750 tool
        mkdir -p new/.git/hooks; touch new/.git/config new/.git/hooks/post-checkout new/.git/HEAD
        echo 'gitdir: ..' > sub/.git; mkfifo pipe; true""", "-p", policy)
    assert done.stdout == "denied\n" * 3
    assert "withheld" in review(caller, "apply")
    assert set(tree(caller.project)) == {
        ".env", "fixed", "notes", "tool", "sub", "sub/fine", "new", "new/.git", "new/.git/HEAD",
        "new/.git/hooks", ".git", ".git/HEAD", ".git/config", ".git/hooks", ".git/hooks/a"}
    assert stat.S_IMODE((caller.project / "tool").stat().st_mode) == (
        0o4755 if caller.host_lsm else 0o750)


@quick
def test_a_commit_a_single_file_and_a_missing_folder_land(caller):
    single = caller.file("../single")
    caller.host("sh", "-ec", "git init -q; git config user.name n; git config user.email n@x.test")
    task(caller, "echo 1 > a; git add a; git commit -qm one; echo 2 >> ../single; touch ../out/b",
         "--write", single, "--write", "../out", "--exec", "./build")
    assert single.read_text() == "content\n" and not (caller.top / "out").exists()
    assert "new git objects, not shown: 3" in review(caller, "diff")
    review(caller, "apply")
    assert caller.host("sh", "-c", "git log --format=%s; git status -s").stdout == "one\n"
    assert single.read_text() == "content\n2\n" and (caller.top / "out/b").exists()
    assert not (caller.project / "build").exists()


@pytest.mark.once
def test_under_sudo_the_review_and_its_files_are_the_real_users(root, user):
    """The store is in the home that passwd gives, so this has a passwd of its own."""
    passwd = root.file("passwd", f"u:x:{ORDINARY_UID}:{ORDINARY_UID}::{user.home}:/bin/sh\n")
    sudo = ["unshare", "-m", "sh", "-c", f'mount --bind {passwd} /etc/passwd && exec "$@"', "sh",
            root.bailey]
    options = {"cwd": user.project, "env": {"SUDO_UID": str(user.uid), "SUDO_GID": str(user.uid)}}
    user.file("file")
    for apply in (lambda: user.verb("review", "apply"),
                  lambda: root.host(*sudo, "review", "apply", **options)):
        done = root.host(*sudo, "run", "--review", "--write", ".", "--read", user.home, "--",
                         "sh", "-c", "echo more >> file", **options)
        assert done.returncode == 0, done.stderr
        assert {path.lstat().st_uid for path in user.home.rglob("*")} == {user.uid}
        assert apply().returncode == 0
    assert tree(user.project) == {"file": (0o100644, user.uid, b"content\nmore\nmore\n")}


@pytest.mark.lsm
def test_a_grant_that_holds_the_store_keeps_the_enforcer(caller):
    caller.file("file")
    script = "echo more >>file && touch file && cp -a file copy && rm file"
    flags = ["--write", ".", "--read", store(caller).parent.parent, "--deny", "**/.env"]
    caller.folder(store(caller))
    done = task(caller, script, *flags)
    assert ("without BPF-LSM" in done.stderr or "gVisor" in done.stderr) != caller.lsm
    review(caller, "apply")
    assert os.listdir(caller.project) == ["copy"]


@pytest.mark.once
def test_no_sandbox_reads_or_forges_a_review(caller):
    forge = f"mkdir -p {store(caller)}/abc || echo refused; touch ~/fine"
    assert caller.shell(forge, "--write", "~").stdout == "refused\n"
    assert task(caller, "touch ~/new; " + forge, "--write", "~").stdout == "refused\n"
    assert caller.shell(f"ls {store(caller)} || ls ~", "--read", "~").stdout == "fine\n"
    review(caller, "apply")
    assert (caller.home / "new").exists()


@quick
def test_what_a_task_wrote_cannot_steer_the_terminal(user):
    task(user, r"""printf 'a\033[2Jb\n' > "$(printf 'x\033]0;y\nz\377')"
                   ln -s "$(printf '\r')" l""")
    for shown in (review(user, "diff"), user.verb("review", "diff", "--json").stdout):
        assert "x1b" in shown and not set("\x1b\r") & set(shown) and "u001" not in shown
    for variables, coloured in (({}, True), ({"NO_COLOR": "1"}, False)):
        master, slave = pty.openpty()
        user.verb("review", "diff", stdout=slave, env=variables)
        shown = os.read(master, 65536)
        assert (b"\x1b[" in shown) == coloured and b"\x1b[2J" not in shown
        os.close(master), os.close(slave)
    review(user, "apply")
    assert b"x\x1b]0;y\nz\xff" in os.listdir(bytes(user.project))


@quick
def test_a_huge_sparse_file_and_endless_folders_are_handled(user):
    task(user, "truncate -s 1T sparse; python3 -c 'import os\n"
               "for _ in range(3000): os.mkdir(\"d\"); os.chdir(\"d\")'")
    assert "too many names" in review(user, "apply")
    status = (user.project / "sparse").stat()
    assert (status.st_size, status.st_blocks) == (1 << 40, 0) and not os.listdir(store(user))


@quick
def test_what_cannot_be_covered_is_refused(root, user):
    assert "system's folders" in task(root, "true", "--write", "/etc", status=125).stderr
    assert "another user" in task(user, "true", "--write", root.project, status=125).stderr
    done = root.host("unshare", "-m", "sh", "-c", f"mkdir m; mount -t tmpfs none m; {root.bailey} "
                     "run --review --write . -- true")
    assert done.returncode == 125 and "a filesystem is mounted inside" in done.stderr
    assert not os.listdir(store(root)) and not os.listdir(store(user))


@quick
def test_the_changes_outlive_a_killed_bailey(caller):
    with caller.start(caller.bailey, "run", "--review", "--write", ".", "--", "sh", "-c",
                      "echo x > file; echo; read x") as process:
        process.stdout.readline()
    assert [(each["exit_code"], each["changes"]) for each in review(caller, "list", "--json")] == [
        (None, 1)]
    review(caller, "apply")
    assert (caller.project / "file").read_text() == "x\n"


@quick
@pytest.mark.parametrize("elsewhere", [False, True], ids=["one-mount", "two-mounts"])
@pytest.mark.extra
def test_apply_loses_nothing_wherever_it_is_killed(user, elsewhere, request):
    """It is killed before each call that changes anything, in turn."""
    wanted = expected(user)
    populate(user)
    before = tree(user.project)
    task(user, EDITS)
    state = user.home / ".local/state"
    saved = user.folder("../saved")
    subprocess.run(["cp", "-a", user.project, state / "bailey", saved], check=True)
    if elsewhere:
        state = Path(tempfile.mkdtemp(dir="/dev/shm"))
        request.addfinalizer(lambda: shutil.rmtree(state))
        os.chown(state, user.uid, user.uid)
        user.environment["XDG_STATE_HOME"] = str(state)
    kills = 0
    for call in ("renameat", "unlinkat", "mkdirat", "chmod", "linkat", "symlinkat"):
        for number in range(1, 200):
            subprocess.run(f"rm -rf {user.project} {state}/bailey; cp -a {saved}/project "
                           f"{user.top}; cp -a {saved}/bailey {state}", shell=True, check=True)
            done = user.host("strace", "-o", "/dev/null", "-e", "inject=syncfs,fsync:retval=0",
                             "-e", f"inject={call}:signal=KILL:when={number}",
                             user.bailey, "review", "apply")
            if done.returncode == 0:
                break
            kills += 1
            now = tree(user.project)
            for name, (_, _, content) in now.items():
                assert (elsewhere and ".bailey-" in name) or content in (
                    before.get(name, [0])[-1], wanted.get(name, [0])[-1]), (call, number, name)
            assert "old" in now or "new" in now
            if not review(user, "list", "--json"):
                assert now == wanted and not os.listdir(state / "bailey/reviews")
                break
            assert user.host("strace", "-o", "/dev/null", "-e", "inject=syncfs,fsync:retval=0",
                             user.bailey, "review", "apply").returncode == 0, (call, number)
            assert tree(user.project) == wanted, (call, number)
    assert kills > 50


def first_format(user):
    folder = user.folder(store(user) / "0123456789ab")
    for path in (REPOSITORY / "tests/compat/review-1").rglob("*"):
        if path.is_file():
            user.file(folder / path.relative_to(REPOSITORY / "tests/compat/review-1"),
                      path.read_bytes().replace(b"/PROJECT", bytes(user.project)))
    user.file("edited", "one\n")
    user.file("old", "moves\n")
    return folder


@quick
def test_a_review_in_the_first_format_opens(user):
    """The fixture must never change: every later release has to read it."""
    folder = first_format(user)
    assert "-one\n+two\n" in review(user, "diff")
    original = (folder / "changes").read_text()
    for damaged, cause in ((original[:-4], "cut short"), ("bailey-review-2\n", "unknown"),
                           (original.replace(f"{user.project}/new", "/tmp/new"), "damaged")):
        (folder / "changes").write_text(damaged)
        assert cause in review(user, "apply", status=125)
    (folder / "changes").write_text(original)
    assert "withheld" in review(user, "apply")
    assert {name: content for name, (*_, content) in tree(user.project).items()} == {
        "edited": b"two\n", "new": b"moves\n", "d": False, "d/tab\there": "../edited"}


@quick
@pytest.mark.parametrize("verb", ["apply", "discard"])
def test_with_no_id_the_review_is_this_folders(user, verb):
    one, two = user.folder("one/deep").parent, user.file("two/work").parent
    task(user, "echo good >made", cwd=one)
    task(user, "rm work", cwd=two)
    for elsewhere in (user.project, user.home):
        assert f"no review is pending for {elsewhere}" in review(user, verb, status=125,
                                                                 cwd=elsewhere)
    assert "+good" in review(user, "diff", cwd=one)
    assert review(user, verb, cwd=one / "deep").endswith(f" in {one}.\n")
    assert (one / "made").exists() == (verb == "apply") and (two / "work").exists()
    assert "no review is pending for" in review(user, verb, status=125, cwd=one)
    (left,) = review(user, "list", "--json")
    assert review(user, verb, left["id"], cwd=one).endswith(f" in {two}.\n")


@quick
def test_a_review_belongs_to_where_it_started_and_to_its_nearest_grant(user):
    inner = user.folder("inner/out").parent
    assert user.shell(f"echo 1 >{inner}/out/f", "--review", "--write", "out",
                      cwd=inner).returncode == 0
    task(user, "echo 2 >later")
    review(user, "apply", cwd=inner)
    assert (inner / "out/f").exists() and not (user.project / "later").exists()
    review(user, "apply", cwd=inner)
    assert (user.project / "later").exists()


def again(caller, script, *flags, **options):
    return task(caller, script, "--continue", "latest", *flags, **options)


@pytest.mark.lsm
def test_a_task_continues_from_every_kind_of_change(caller):
    listing = "find . -printf '%p %M %l\\n' | sort; cat edited new flip/in"
    populate(caller)
    before = tree(caller.project)
    first = again(caller, f"set -e{EDITS}echo 1 >passing; {listing}")
    (pending,) = review(caller, "list", "--json")
    done, receipt = caller.receipt("--continue", pending["id"][:8], "--write", ".", "--",
                                   "sh", "-ec", f"{listing}; rm passing")
    assert done.stdout == first.stdout and "begins one" in first.stderr
    assert [each["id"] for each in review(caller, "list", "--json")] == [
        receipt["review"]["id"]] == [pending["id"]]
    assert tree(caller.project) == before and "passing" not in changes(caller)
    review(caller, "apply")
    assert tree(caller.project) == expected(caller) and not os.listdir(store(caller))


@quick
def test_commits_continue_and_land_whatever_the_hosts_git_refreshes(owner):
    owner.file(".env"), owner.file("mine")
    outside(owner, "git add .env; git commit -qm env")
    refresh = "touch file; git status -s"
    for number in "12":
        with running(owner, f"echo {number} >>file; git commit -qam {number}; PAUSE; git status -s",
                     "--use", "dev", "--write", ".", "--continue", "latest") as process:
            outside(owner, "touch .env; git status -s")
            process.finish()
        outside(owner, refresh)
    done = again(owner, "git log --format=%s -2; git status -suno", "--use", "dev")
    assert done.stdout == "2\n1\n"
    outside(owner, f"git add mine; {refresh}")
    review(owner, "apply", "file")
    assert git(owner, "status", "-s") == "M file\nA  mine"
    review(owner, "apply")
    assert git(owner, "status", "-s") == "A  mine"
    assert git(owner, "ls-files", "-v", ".env") == "H .env"
    assert git(owner, "log", "--format=%s", "-2") == "2\n1"
    assert_whole(owner)


@quick
def test_what_both_have_staged_is_a_conflict(owner):
    task(owner, "echo task >new; git add new; rm new")
    outside(owner, "echo host >new; git add new")
    assert "staged another version of new" in review(owner, "apply", status=1)
    outside(owner, "git rm -qf new")
    review(owner, "apply")
    assert git(owner, "show", ":new") == "task"


@quick
def test_continuing_keeps_conflicts_and_earlier_rules(user):
    file = user.file("file")
    task(user, "echo task >>file; touch key.pem", "--deny", "**/*.pem")
    user.file("file", "host\n"), user.file("later", "host\n")
    assert again(user, "cat file later; echo 2 >>later").stdout == "content\ntask\nhost\n"
    assert "conflict at" in review(user, "apply", status=1) and file.read_text() == "host\n"
    user.file("file")
    assert "withheld" in review(user, "apply")
    assert {name: content for name, (*_, content) in tree(user.project).items()} == {
        "file": b"content\ntask\n", "later": b"host\n2\n"}


@quick
def test_a_review_that_cannot_be_continued_stays_as_it_was(user):
    user.file("d/file"), user.folder("other")
    task(user, "rm -r d")
    before = review(user, "diff")
    assert "no review 'zz'" in task(user, "true", "--continue", "zz", status=125).stderr
    done = user.shell("true", "--continue", "latest", "--write", "other")
    assert (done.returncode, f"add --write {user.project}" in done.stderr) == (125, True)
    precious = user.file("d/precious")
    assert "has been put in it" in again(user, "true", status=125).stderr
    precious.unlink()
    with running(user, "PAUSE", "--write", ".", "--continue", "latest"):
        assert "still running" in again(user, "true", status=125).stderr
    assert review(user, "diff") == before
    assert "no change is left" in again(user, "mkdir d; echo content >d/file").stderr
    assert not os.listdir(store(user))


@quick
def test_a_single_file_and_a_missing_folder_continue(caller):
    single = caller.file("../single")
    for _ in "12":
        again(caller, "echo more >>../single; echo more >>../out/b",
              "--write", single, "--write", "../out")
    review(caller, "apply")
    assert single.read_text() == "content\n" + (caller.top / "out/b").read_text() == (
        "content\nmore\nmore\n")


@quick
def test_a_review_in_the_first_format_continues(user):
    first_format(user)
    assert again(user, "cat edited new; echo three >>edited").stdout == "two\nmoves\n"
    assert "withheld" in review(user, "apply", "0123")
    assert (user.project / "edited").read_text() == "two\nthree\n"


@quick
def test_the_changes_land_path_by_path(user):
    wanted = expected(user)
    populate(user)
    now = tree(user.project)
    task(user, EDITS + "echo w >v; chmod u+w locked; mv v locked; chmod u-w locked")
    wanted["locked/v"] = (*wanted["added"][:2], b"w\n")
    for path, landing in (("edited", "edited"), ("new", "new old"), ("./link", "link"),
                          ("flip/in", "flip flip/in"), ("swap/", "swap swap/x"),
                          ("locked/y", "locked/y"), ("again/../locked/v", "locked/v"),
                          ("moved/b/c", "moved moved/b moved/b/c folder/b/c")):
        assert "still pending" in review(user, "apply", path)
        now = {name: entry for name, entry in now.items() if name not in landing.split()}
        now |= {name: wanted[name] for name in landing.split() if name in wanted}
        assert tree(user.project) == now, path
    assert [each["state"] for each in review(user, "list", "--json")] == ["pending"]
    assert "no change at" in review(user, "apply", "gone", "edited", status=125)
    assert review(user, "diff", "gone").count("diff --git") == 1
    assert review(user, "apply", "--json", ".")["pending"] == 0
    assert tree(user.project) == wanted and not os.listdir(store(user))


@quick
def test_a_part_lands_beside_a_conflict_and_a_gitdir_lands_whole(owner):
    task(owner, "echo task >>file; mkdir sub; echo 1 >sub/new; git add .; git commit -qm task")
    owner.file("file", "host\n")
    review(owner, "apply", "file", "sub", status=1)
    review(owner, "apply", "new", cwd=owner.folder("sub"))
    assert review(owner, "apply", "--json", ".git/refs")["pending"] == 1
    assert outside(owner, "git log -1 --format=%s; git status -s") == "task\n M file"
    assert_whole(owner)


@quick
def test_a_path_is_never_taken_for_an_id(user):
    task(user, "touch one two; for c in 0 1 2 3 4 5 6 7 8 9 a b c d e f; do touch $c; done")
    name = review(user, "list", "--json")[0]["id"]
    assert "could be the review" in review(user, "apply", name[0], status=125)
    review(user, "apply", "--", name[0])
    review(user, "apply", name, "one")
    review(user, "apply", name[:6], "--", "two")
    assert set(os.listdir(user.project)) == {name[0], "one", "two"}
