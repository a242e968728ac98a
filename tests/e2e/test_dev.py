"""The preset for a person's own project, beside the same run without it."""

import pytest

from harness import SYSTEM_PATH
from repositories import assert_whole, configure, git, inside, outside, said

pytestmark = pytest.mark.lsm

DEV = ["--use", "dev", "--write", "."]


def script(text):
    return f"#!/bin/sh\n{text}\n"


def test_programs_run_in_the_project_and_in_private_folders(caller):
    caller.file("run.sh", script("echo ran"), 0o755)
    caller.file("node_modules/package/.env")
    work = """rm -rf node_modules; mkdir -p node_modules/new; ./run.sh
              for d in /tmp /var/tmp ~ node_modules; do cp run.sh $d/t; $d/t; done"""
    assert inside(caller, work, *DEV, "--use", "node").stdout.split() == ["ran"] * 5
    assert caller.shell("./run.sh", "--write", ".").returncode == 126


def test_without_a_grant_it_shows_nothing_of_the_project(caller):
    caller.file("file")
    done = inside(caller, f"cp /bin/true .; ./true; pwd; ! ls {caller.project}", "--use", "dev")
    assert done.stdout == "/workspace\n"


def test_the_toolchains_on_path_come_and_nothing_beside_them(caller):
    home = caller.home
    caller.file(home / ".nvm/v1/bin/uname", script("cat ~/.nvm/v1/lib/node_modules/name"), 0o755)
    caller.file(home / ".nvm/v1/lib/node_modules/name", "nvm\n")
    caller.file(home / ".local/share/pipx/tool/pyvenv.cfg")
    tool = caller.file(home / ".local/share/pipx/tool/bin/tool", script("echo pipx"), 0o755)
    caller.link(home / ".local/bin/tool", tool)
    caller.file(home / "bin/lone", script("echo lone $JAVA_HOME"), 0o755)
    caller.link("bin/planted", caller.file(home / "scripts/deploy", script(""), 0o755))
    private = [home / "scripts/deploy", *(caller.file(home / name) for name in (
        ".nvm/token", ".local/share/other/token", "bin/token", "token"))]
    folders = [home / ".nvm/v1/bin", home / ".local/bin", home / "bin", home,
               caller.project / "bin"]
    environment = {"PATH": ":".join([*map(str, folders), SYSTEM_PATH]), "JAVA_HOME": "/usr/lib"}
    done = caller.shell(f"uname; tool; lone; ls {' '.join(map(str, private))} 2>/dev/null", *DEV,
                        env=environment)
    assert (done.stdout, done.stderr) == ("nvm\npipx\nlone /usr/lib\n", "")


def test_env_files_are_hidden_and_their_like_are_not(owner):
    hidden = [".env", "api/.env.local", ".env.test.local"]
    for name in [*hidden, ".env.example", "tools/.env/pyvenv.cfg"]:
        owner.file(name, f"{name}\n")
    outside(owner, "git add .env; git commit -qm tracked")
    done = inside(owner, f"""cat {' '.join(hidden)} .env.example tools/.env/*
                             echo made >/tmp/.env; cat /tmp/.env; git diff --stat""", *DEV)
    assert done.stdout.split() == [".env.example", "tools/.env/pyvenv.cfg", "made"]
    assert owner.why(*DEV, "read", "./api/.env.local")["rule"].startswith("preset:dev")


def test_the_users_hooks_run(owner):
    owner.file("../home/.githooks/commit-msg", script('. ~/.githooks/words; echo $W >>"$1"'), 0o755)
    owner.file("../home/.githooks/words", "W=hooked\n")
    configure(owner, "[core]\nhooksPath = ~/.githooks\n")
    done = inside(owner, "git commit -q --allow-empty -m work; git log -1 --format=%s", *DEV)
    assert (done.stdout, done.stderr) == ("work hooked\n", "")


@pytest.mark.parametrize("linked", [False, True])
def test_git_works_from_a_folder_of_a_monorepo(owner, linked):
    owner.file("packages/a/code")
    owner.file(".env", "private\n")
    outside(owner, "git add packages; git commit -qm package; git worktree add -q ../linked")
    top = owner.top / "linked" if linked else owner.project
    done = inside(owner, """echo more >>code; git commit -qam more; git status -suno; cat ../../file
                            cat ../../.env || true; ! touch ../../file""",
                  *DEV, cwd=top / "packages/a")
    assert (done.stdout, "needs more" in said(done)) == ("content\n", False)
    assert git(owner, "show", "--format=", "--name-only", cwd=top) == "packages/a/code"
    assert git(owner, "status", "-suno", cwd=top) == ""
    assert_whole(owner)


def test_a_home_folder_in_git_is_no_monorepo(caller):
    outside(caller, "git init -q ~")
    key = caller.file("../home/key")
    done = caller.shell(f"cat {key}", *DEV, cwd=caller.folder("../home/work"))
    assert (done.returncode, done.stdout) == (1, "")
