"""A private home that lasts, and the files that a policy imports or creates."""

import json
import os

import pytest


@pytest.fixture(autouse=True)
def own_store(request):
    """Root's homes are in a folder of the host's otherwise."""
    for name in {"caller", "user", "root"} & set(request.fixturenames):
        caller = request.getfixturevalue(name)
        caller.environment["XDG_STATE_HOME"] = str(caller.top / "state")


def homes(caller):
    return {home["name"]: home for home in json.loads(caller.verb("home", "list", "--json").stdout)}


def out(caller, script, *flags, **options):
    done = caller.shell(script, *flags, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.core
@pytest.mark.lsm
def test_it_lasts_under_its_name_and_is_not_the_real_home(caller):
    real = caller.file("../home/.profile")
    out(caller, "mkdir ~/.app; echo kept >~/.app/state; ! cat ~/.profile", "--home", "work")
    look = "cat ~/.app/state 2>/dev/null || echo none"
    assert out(caller, look, "--home", "work") == "kept\n"
    assert out(caller, look, "--home", "other") == out(caller, look) == "none\n"
    assert list(caller.home.iterdir()) == [real]
    assert os.stat(homes(caller)["work"]["path"] + "/.app/state").st_uid == caller.uid


def test_two_runs_share_it_and_it_is_removed_only_when_idle(caller):
    with caller.probe("--home", "work") as probe:
        out(caller, "mkdir -p ~/a/b; echo >~/note; chmod 0 ~/a/b ~/a", "--home", "work")
        assert probe("read", caller.home / "note") == "ok"
        listed = homes(caller)["work"]
        assert listed["in_use"] and listed["folder"] == str(caller.project)
        assert "is in use" in caller.verb("home", "remove", "work").stderr
    assert caller.verb("home", "list").stdout.splitlines()[1].split()[:2] == ["work", "idle"]
    assert caller.verb("home", "remove", "work").stdout == "Removed work.\n" and not homes(caller)
    for name in "work", "..", "../homes":
        assert "there is no home" in caller.verb("home", "remove", name).stderr


def test_a_profile_has_one_for_each_project_unless_it_is_given_a_name(user):
    for folder in "a/my app", "b/my app", "a/my app":
        out(user, "true", "--use", "codex", cwd=user.folder(folder))
    out(user, "true", "--use", "codex", "--home", "mine")
    assert [name[:13] for name in homes(user)] == ["codex-my_app-"] * 2 + ["mine"]


@pytest.mark.once
@pytest.mark.parametrize("name", ["", "../x", "/tmp/x", ".x", "a b", "{other}", "x" * 101])
def test_a_name_is_no_path(user, name):
    done = user.run(f"--home={name}", "true")
    assert done.returncode == 125 and "a home has a name and not a path" in done.stderr


@pytest.mark.host
def test_placeholders_stay_the_same_only_for_one_home(user):
    def show(*flags):
        return out(user, "echo $A $B", "--secret", "A@a.test", "--secret", "B@a.test", *flags,
                   env={"A": "value", "B": "value"}).split()

    assert show("--home", "x") == show("--home", "x")
    assert len({*show("--home", "x"), *show("--home", "y"), *show(), *show()}) == 8


@pytest.mark.lsm
def test_a_project_in_the_home_is_mounted_whatever_a_task_left_in_its_place(caller):
    project, outside = caller.folder("../home/src/app"), caller.folder("../outside")
    tools = caller.file("../home/.tools/lib/file").parent
    flags = "--home", "x", "--write", project, "--read", tools
    for plant in (f"ln -s {outside} ~/src; ln -s {outside} ~/.tools", "echo mine >~/src"):
        out(caller, f"rm -rf ~/src ~/.tools; {plant}", "--home", "x")
        assert out(caller, f"touch {project}/made; cat {tools}/file", *flags) == "content\n"
        (project / "made").unlink()
    assert not list(outside.iterdir())
    assert "mine" in out(caller, "cat ~/src.~*~ 2>/dev/null; true", "--home", "x")


def test_programs_run_there_only_where_the_policy_says(caller):
    script = "mkdir -p ~/bin; cp /bin/echo ~/bin; cp /bin/echo ~; ~/bin/echo a; ~/echo b; true"
    assert out(caller, script, "--home", "x") == ""
    assert out(caller, script, "--home", "x", "--exec", "~") == "a\nb\n"


def test_it_is_in_no_review_and_no_other_sandbox_sees_it(caller):
    flags = "--home", "x", "--write", caller.project, "--review"
    out(caller, "echo private >~/state; echo >made", *flags)
    changes = json.loads(caller.verb("review", "diff", "--json").stdout)["changes"]
    assert [change["path"] for change in changes] == [str(caller.project / "made")]
    assert out(caller, "cat ~/state", *flags) == "private\n"
    caller.file("../state/other")
    look = f"cat {homes(caller)['x']['path']}/state {caller.top}/state/other || true"
    assert out(caller, look, "--write", caller.top / "state") == "content\n"


def test_it_cannot_stand_where_the_real_home_is_granted(user):
    done = user.run("--home", "x", "--read", "~", "true")
    assert done.returncode == 125 and "grant a project's folder" in done.stderr


@pytest.mark.lsm
def test_an_imported_file_is_a_copy_that_follows_the_users_own(caller):
    mine = caller.file("../dotfiles/settings", "first\n")
    caller.link("../home/.app/settings", mine)
    caller.file("../home/.app/login")
    flags = "-p", caller.policy(home="x", files={"import": ["~/.app/settings", "~/.app/missing"]})
    assert out(caller, "ls ~/.app; cd ~/.app; cat settings; echo own >new; mv new settings",
               *flags) == "settings\nfirst\n"
    assert out(caller, "cat ~/.app/settings", *flags) == "own\n" and mine.read_text() == "first\n"
    mine.write_text("second\n")
    assert out(caller, "cat ~/.app/settings", *flags) == "second\n"
    assert out(caller, "ls ~/.app", *flags, "--deny", mine) == ""
    assert out(caller, "ls ~/.app", *flags) == "settings\n"
    mine.unlink()
    assert out(caller, "ls ~/.app", *flags) == ""


@pytest.mark.lsm
def test_an_imported_folder_is_read_and_run_but_not_changed(caller):
    hook = caller.file("../moved/hooks/hello", "#!/bin/sh\necho hello\n", 0o755)
    caller.file("../moved/hooks/key.pem")
    policy = caller.policy(home="x",
                           files={"import": "${APP_HOME:-~/.app}/hooks", "deny": "**/*.pem"})
    script = "cd ~/.app; hooks/hello; touch state; ! touch hooks/new && ! cat hooks/key.pem"
    assert out(caller, script, "-p", policy, env={"APP_HOME": str(hook.parents[1])}) == "hello\n"
    hook = caller.file("../home/.app/hooks/hello", "#!/bin/sh\necho usual\n", 0o755)
    assert out(caller, script, "-p", policy) == "usual\n"


def test_no_import_follows_a_symlink_that_a_task_could_have_made(user):
    user.link("../home/.apprc", user.link("apprc", user.file("../home/.ssh/id")))
    done = user.run("-p", user.policy(home="x", files={"import": "~/.apprc", "write": "."}), "true")
    assert done.returncode == 125 and "a sandbox could have made" in done.stderr


@pytest.mark.once
@pytest.mark.parametrize("key", ["ghp_0123456789abcdef", "four-words-of-passphrase"])
@pytest.mark.parametrize("text", [
    '\ufeff{"env": {"GITHUB_TOKEN":\r\n "%s", "MAX_TOKEN": "320", "keyFile": "/a/b/c/d/e/f/g/1"}}',
    "bearer_token_env_var = 'MY_SERVICE_ACCESS_TOKEN'\napi_key = '%s' # mine",
    '{"headers": {"Authorization": "%s"}, "apiKey": "{env:SOME_LONG_VARIABLE_1}"}',
    '{"args": ["--api-key", "%s"], "model": "a-model-with-a-long-name-4"}'])
def test_keys_are_left_out_of_an_imported_file(user, text, key):
    user.file("../home/.apprc", text % ("Bearer " * ("Auth" in text) + key))
    policy = user.policy(home="x", files={"import": "~/.apprc"})
    done = user.shell("od -An -v -tx1 ~/.apprc", "-p", policy)
    assert bytes.fromhex(done.stdout).decode() == text % ""
    assert "lacks what looks like a key" in done.stderr and key not in done.stderr
    assert user.run("-p", policy, "true").stderr == ""


@pytest.mark.lsm
def test_a_created_file_is_fixed_outside_the_home_and_a_start_within_it(caller):
    policy = caller.policy(home="x", files={"create": {"/etc/app/conf": "fixed\n", "~/.rc": "a\n"}})
    script = "cat /etc/app/conf ~/.rc; echo b >~/.rc; ! (echo >/etc/app/conf)"
    assert out(caller, script, "-p", policy) == "fixed\na\n"
    assert out(caller, script, "-p", policy) == "fixed\nb\n"


@pytest.mark.once
def test_the_new_keys_are_printed_and_compared(user):
    policy = user.policy(home="x-{project}", use="codex",
                         files={"import": ["~/.a", "/etc/b"], "create": {"~/.c": 'say "hi"\n'}})
    again = user.file("again.yaml", user.verb("policy", "init", "-p", policy, "-o", "-").stdout)
    assert "codex/responses" not in again.read_text()
    assert "import" not in user.verb("policy", "diff", policy, again).stdout
    told = user.verb("policy", "diff", user.policy(use="codex"), again).stdout
    for change in "~/.a is imported", "~/.c is created", "from codex-{project} to x-{project}":
        assert change in told
