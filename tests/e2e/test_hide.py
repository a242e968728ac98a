"""`files.hide`, and git beside files that are hidden or denied."""

import pytest

from repositories import git, inside, outside, said


@pytest.mark.lsm
def test_a_hidden_file_is_empty_and_cannot_be_changed(caller):
    for name in (".env", "a/.env", "keys/one", "twin", "denied"):
        caller.file(name)
    flags = ["--write", ".", "--hide", "**/.env", "--hide", "keys", "--deny", "denied"]
    assert inside(caller, "cat .env a/.env twin; ls -A keys", *flags).stdout == "content\n"
    with caller.probe(*flags) as box:
        assert (box("read", "denied"), box("read", "keys/one")) == ("EACCES", "ENOENT")
        for call in (["write", ".env"], ["truncate", ".env"], ["unlink", ".env"],
                     ["rename", ".env", "moved"], ["rename", "twin", ".env"],
                     ["link", ".env", "linked"], ["create", "keys/two"]):
            assert box(*call) != "ok", call
        assert box("write", "twin") == "ok"
        caller.file("b/.env")
        assert box("read", "b/.env") == caller.either("EACCES", "ok")
    assert (caller.project / ".env").read_text() == "content\n"
    assert caller.why(*flags, "read", ".env")["rule"] == "--hide **/.env"


@pytest.mark.parametrize("review", [pytest.param([], marks=pytest.mark.lsm), ["--review"]],
                         ids=["direct", "review"])
@pytest.mark.parametrize("rule", ["--hide", "--deny"])
def test_git_works_beside_them_and_never_commits_them(owner, rule, review):
    outside(owner, "mkdir keys 'a b'; echo K=1 | tee .env keys/one >keys/two; git add .; "
            "git commit -qm keys; echo K=2 | tee .env >'a b/.env'; echo mine >.git/info/exclude")
    done = inside(owner, """
        git status -s; echo 1 >>file; git diff --name-only; git stash -qu; git stash pop -q
        touch new; git add -A; git commit -qam inside; git reset -q --hard; git clean -qfd
        git switch -qc other; git status -s""",
                  *review, "--write", ".", rule, "**/.env", rule, "keys")
    assert done.stdout == "file\n" and "git passes over the tracked files" in said(done)
    if review:
        assert owner.verb("review", "apply").returncode == 0
    assert git(owner, "show", "--format=", "--name-only").split() == ["file", "new"]
    assert owner.host("git", "status", "-s").stdout == ' M .env\n?? "a b/"\n'
    assert (owner.project / ".git/info/exclude").read_text() == "mine\n"
    assert not (owner.project / ".git/info/attributes").exists()


def test_a_new_index_does_not_commit_the_empty_file(owner):
    outside(owner, "echo K=1 >.env; git add .; git commit -qm env")
    inside(owner, "rm .git/index; git reset -q; echo 1 >file; git commit -qam inside",
           "--write", ".", "--hide", ".env")
    assert git(owner, "show", "HEAD:.env") == "K=1" and git(owner, "status", "-s") == ""
