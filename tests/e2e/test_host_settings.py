"""Settings that the host runs: protected under `dev`, and named under any other policy."""

import json
import os
import signal

import pytest
import yaml

from harness import REPOSITORY, descendants, is_alive, read_events, status_of, wait_until
from repositories import git, inside, outside, running, said

DEV = ["--use", "dev", "--write", "."]
LIST = yaml.safe_load((REPOSITORY / "policy/host-settings.yaml").read_text())


def quick(test):
    return pytest.mark.once(pytest.mark.host(test))


def kept(path):
    """What was set aside from that path."""
    (aside,) = path.parent.glob(f"{path.name}.untrusted-*")
    return aside


def review(caller, *words):
    done = caller.verb("review", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@quick
def test_every_entry_of_the_list_is_set_aside_or_named(user):
    names = [pattern.replace("*", "x") for pattern in LIST["settings"]]
    assert not [pattern for pattern in LIST["settings"]
                if pattern.endswith("*") or any(name.count("*") > 1 for name in pattern.split("/"))]
    plant = "".join(f"mkdir -p $(dirname $top/{name}); echo task >$top/{name}\n" for name in names)
    named = said(inside(user, f"top=plain\n{plant}"))
    protected = said(inside(user, f"top=a/b\n{plant}", *DEV))
    for name in names:
        assert f"plain/{name} was made" in named and (user.project / "plain" / name).exists()
        assert f"a/b/{name} is set aside" in protected
        assert not (user.project / "a/b" / name).exists()
        assert kept(user.project / "a/b" / name).read_text() == "task\n"
    assert "plain/" not in protected and "may run" not in said(inside(user, "true", *DEV))


@pytest.mark.lsm
def test_those_that_are_there_are_read_only_and_the_rest_is_not(caller):
    for name in (".envrc", "a/b/.vscode/tasks.json", ".claude/skills/s/SKILL.md", "shared/mcp"):
        caller.file(name)
    caller.link(".mcp.json", "shared/mcp")
    done = inside(caller, """
        for try in 'echo x >>.envrc' 'rm .envrc' 'touch a/b/.vscode/new' 'echo x >shared/mcp' \\
                   'rm .claude/skills/s/SKILL.md' 'ln -sf other .mcp.json' 'ln .envrc second' \\
                   'python3 -c "import os; os.rename(\\"a\\", \\"c\\")"'
        do ! sh -c "$try" 2>/dev/null || echo "$try"; done
        touch a/b/code shared/other .claude/notes.md CLAUDE.md; cat .envrc""", *DEV)
    assert done.stdout == "content\n" and "may run" not in said(done)
    assert ("(baseline:host-settings)" in said(done)) == caller.lsm
    assert caller.why(*DEV, "write", "./.envrc")["rule"] == "baseline:host-settings"
    assert caller.why("--write", ".", "write", "./.envrc")["verdict"] == "allow"


ROUTES = {
    "renamed folder": ("mkdir x; echo task >x/tasks.json; mv x .vscode", ".vscode/tasks.json"),
    "renamed old folder": ("mv old .vscode", ".vscode/tasks.json"),
    "out of packages": ("mv node_modules/p sub", "sub/leaf/.envrc"),
    "symlink": ("echo task >x; ln -s x .envrc", ".envrc"),
    "symlinked folder": ("mkdir x; echo task >x/settings.json; ln -s x .claude",
                         ".claude/settings.json"),
    "through /proc": ("ln -s /proc/self/cwd/old .claude", ".claude"),
    "hard link": ("ln old/tasks.json .mcp.json", ".mcp.json"),
    "dangling symlink": ("mkdir gone; echo task >gone/rc", "linked/.envrc"),
    "the user's symlinked folder": ("echo task >old/settings.json", "linked/.claude/settings.json"),
    "closed folders": ("mkdir -p x/.claude; echo task >x/.claude/settings.json\n"
                       "chmod 100 x/.claude x", "x/.claude/settings.json"),
    "a plugin's packages": ("mkdir -p .opencode/node_modules/p; echo >.opencode/node_modules/p/i",
                            ".opencode/node_modules"),
}


@quick
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("how", ["direct", "reviewed", "named"])
def test_no_route_leaves_one(user, route, how):
    script, path = ROUTES[route]
    for name in ("old/tasks.json", "node_modules/p/leaf/.envrc"):
        user.file(name)
    user.link("linked/.envrc", "../gone/rc"), user.link("linked/.claude", "../old")
    flags = {"direct": DEV, "reviewed": [*DEV, "--review"], "named": ["--write", "."]}[how]
    told = said(inside(user, script, *flags))
    if how == "reviewed":
        told += review(user, "apply")
    assert "a program on the host may run" in told
    there = user.project / path
    assert (there.exists() or route == "through /proc" and there.is_symlink()) == (how == "named")


@quick
def test_one_with_a_second_name_is_put_back(user):
    tool = user.file("mise-tasks/build", "mine\n", 0o755)
    os.link(tool, user.project / "other")
    assert said(inside(user, "cat other", *DEV)) == ""
    assert f"{tool} is put back" in said(inside(user, "echo task >other", *DEV))
    assert (tool.read_text(), tool.stat().st_mode & 0o777) == ("mine\n", 0o755)
    assert os.listdir(tool.parent) == ["build"]
    assert kept(user.project / "build").read_text() == "task\n"


@quick
def test_what_comes_out_of_the_workspace_is_held_to_the_same(caller):
    tasks, envrc = caller.file("out/.vscode/tasks.json"), caller.file("out/.envrc")
    caller.link("out/.vscode/link", "tasks.json")
    inside(caller, """mkdir .vscode; echo content >.envrc
                      for name in .vscode/tasks.json .mcp.json result; do echo task >$name; done""",
           "--use", "dev", "--out", "out")
    assert (tasks.parent / "link").read_text() == envrc.read_text() == "content\n"
    assert (kept(tasks.parent) / "tasks.json").read_text() == "task\n"
    assert {path.name.split(".untrusted")[0] + "!" * ("untrusted" in path.name)
            for path in envrc.parent.iterdir()} == {
        ".vscode", ".vscode!", ".envrc", ".mcp.json!", "result"}


@pytest.mark.lsm
def test_the_users_edits_during_the_task_stay(caller):
    names = [".envrc", ".vscode/tasks.json", ".mcp.json"]
    for name in names:
        caller.file(name)
    with running(caller, "PAUSE", *DEV) as task:
        outside(caller, f"""echo mine >.envrc; sed -i s/content/mine/ {' '.join(names[1:])}
                            echo mine >.vscode/launch.json""")
        task.finish()
    assert {(caller.project / name).read_text() for name in [*names, ".vscode/launch.json"]} == {
        "mine\n"}
    assert task.errors.count("\n") == task.errors.count(".mcp.json was replaced") == (
        0 if caller.host_lsm else 1)


@quick
def test_a_second_task_does_not_make_the_firsts_its_users(user):
    envrc = user.project / ".envrc"
    with running(user, "echo first >.envrc; PAUSE", *DEV) as first:
        with running(user, "PAUSE; echo second >.envrc", *DEV) as second:
            first.finish()
            second.finish()
    assert not envrc.exists() and len(list(user.project.glob(".envrc.untrusted-*"))) == 2


def test_a_killed_bailey_leaves_none(caller):
    with running(caller, "echo task >.envrc; PAUSE", *DEV):
        assert (caller.project / ".envrc").exists()
    wait_until(lambda: not (caller.project / ".envrc").exists())
    assert kept(caller.project / ".envrc").read_text() == "task\n"


@quick
def test_packages_and_empty_folders_are_left_alone(user):
    user.file("node_modules/old/.vscode/tasks.json")
    done = inside(user, """rm -r node_modules; mkdir -p node_modules/p/.vscode .codex .claude/hooks
                           touch node_modules/p/.vscode/tasks.json node_modules/p/.envrc""", *DEV)
    assert said(done) == "" and (user.project / "node_modules/p/.envrc").exists()


@quick
def test_git_with_tracked_ones(owner):
    owner.file(".vscode/tasks.json"), owner.file(".envrc")
    outside(owner, """git add .; git commit -qm settings; git checkout -qb other
                      echo theirs >.envrc; git commit -qam theirs; git checkout -q main""")
    done = inside(owner, """echo more >>file; git stash -q; git checkout -qb new; git stash pop -q
                            git commit -qam more; git worktree add -q same; git clone -q . clone
                            git worktree add -q differs other""", *DEV)
    assert git(owner, "status", "-s", cwd=owner.project / "same") == ""
    assert {line.split()[1] for line in said(done).splitlines() if "set aside" in line} == {
        str(owner.project / name) for name in ("clone/.envrc", "clone/.vscode", "differs/.envrc")}
    outside(owner, "git worktree remove --force differs")
    done = owner.shell("git checkout -q other", *DEV)
    assert "git now has another version of .envrc" in said(done)
    assert (owner.project / ".envrc").read_text() == "content\n"


@quick
def test_a_grant_by_name_or_the_key_lets_it_change(user):
    tasks, envrc = user.file(".vscode/tasks.json"), user.file(".envrc")
    for flags, path in (([*DEV, "--write", ".vscode"], tasks), (["--write", ".envrc"], envrc),
                        ([*DEV, "-p", user.policy(protect_settings=False)], envrc)):
        before = path.read_text()
        assert "was changed" in said(inside(user, f"echo more >>{path}", *flags))
        assert path.read_text() == before + "more\n"
    policy = user.policy(protect_settings=True)
    assert "Read-only" in user.shell("echo more >>.envrc", "--write", ".", "-p", policy).stderr


@quick
def test_only_real_changes_are_named_and_each_is_an_event(user):
    for name in (".envrc", ".mcp.json", ".zed/tasks.json", "mise.toml", "a/leaf/.envrc"):
        user.file(name)
    user.link("a/leaf/.claude", user.folder("shared"))
    audit = user.top / "audit"
    done = inside(user, """echo content >.envrc; rm .mcp.json; touch shared/settings.json
                           echo x | tee -a .zed/tasks.json a/leaf/.envrc""",
                  "--write", ".", "--audit", audit)
    told = [event["target"] for event in read_events(audit)
            if (event.get("operation"), event["rule"]) == ("setting", "baseline:host-settings")]
    assert {line.split(" during")[0].removeprefix(f"{user.project}/") for line in told} == {
        ".zed was changed", "a/leaf/.envrc was changed", ".mcp.json was removed",
        "shared/settings.json was made"}
    assert said(done).splitlines() == [f"bailey: {line}" for line in told]


@quick
@pytest.mark.parametrize("protected", [False, True])
def test_a_review_names_them_and_withholds_them_if_protected(user, protected):
    envrc, target = user.file(".envrc"), user.file("shared/mcp")
    user.link(".mcp.json", "shared/mcp")
    done = inside(user, "for name in .envrc shared/mcp code; do echo task >>$name; done",
                  *(DEV if protected else ["--write", "."]), "--review")
    assert f"changes {envrc}" in said(done) and f"changes {target}" in said(done)
    diff = review(user, "diff")
    assert "may run what .envrc says" in diff and diff.count("+task") == 3
    if not protected:
        assert user.host("git", "apply", "--check", input=diff).returncode == 0
    assert [(each["setting"], "withheld" in each) for each in json.loads(
        user.verb("review", "diff", "--json").stdout)["changes"]] == [
        (True, protected), (False, False), (True, protected)]
    if protected:
        assert "withheld" in user.verb("review", "apply", ".envrc").stderr
        inside(user, "grep task .envrc", "--write", ".", "--continue", "latest")
    review(user, "apply")
    assert ("task" in envrc.read_text(), "task" in target.read_text()) == (not protected,) * 2


@quick
def test_the_status_says_what_is_open(user):
    def status(*flags):
        rules = user.receipt(*flags, "--", "true")[1]["rules"]
        return [(rule["status"], rule.get("limit", "")) for rule in rules
                if rule["rule"] == "baseline:new-settings"]
    ((state, limit),) = status(*DEV)
    assert state == "partial" and "live until the task ends" in limit and "replaced" in limit
    assert status(*DEV, "--review") == [("enforced", "")] and status("--write", ".") == []


@quick
def test_past_the_limit_of_mounts_they_are_put_back(user):
    files = [user.file(f"{number}.code-workspace") for number in range(1002)]
    done = inside(user, "for name in *; do echo task 2>/dev/null >$name || true; done", *DEV)
    assert said(done).count("is put back") == 2
    assert {file.read_text() for file in files} == {"content\n"}


@quick
@pytest.mark.parametrize("caller", ["user"], indirect=True)
@pytest.mark.parametrize("lost", ["bailey-git", "the machine"])
def test_the_next_run_sets_aside_what_a_lost_sweep_did_not(owner, lost):
    state, mine = owner.folder("../run"), owner.file(".vscode/tasks.json")
    state.chmod(0o700)
    owner.environment["XDG_RUNTIME_DIR"] = str(state)
    with running(owner, "echo task >.envrc; PAUSE", *DEV) as task:
        (guard,) = [pid for pid in descendants(task.pid) if status_of(pid)["Name"] == "git-guard"]
        others = descendants(task.pid)
        os.kill(guard, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, others)))
    if lost == "the machine":
        for job in state.glob("bailey/git/*"):
            job.unlink()
    mine.write_text("mine\n")
    assert ".envrc is set aside" in said(inside(owner, "test ! -e .envrc", *DEV))
    assert mine.read_text() == "mine\n"
