"""The rules that bailey adds by itself are reported as they are held."""

import json
import os
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.once


def rules(caller, *words):
    return json.loads(caller.verb("policy", "check", "--json", *words).stdout)["rules"]


def test_a_levels_limits_are_warned_of_and_refused_like_written_ones(caller):
    check = ["policy", "check", "--strict", "--level", "high", caller.policy()]
    done = caller.verb(*check)
    if caller.has("cgroup-memory"):
        assert done.returncode == 0 and caller.run("--level", "high", "true").stderr == ""
        return
    assert done.returncode == 125 and "--level high (limits.memory 512M): strict" in done.stderr
    done = caller.shell("echo ran", "--level", "high")
    assert done.stdout == "ran\n"
    assert [line.split(": ")[2] for line in done.stderr.splitlines()] == [
        "--level high (limits.memory 512M)", "--level high (limits.cpus 0.5)"]
    done = caller.shell("echo ran", "--strict", "--level", "medium")
    assert (done.stdout, done.stderr) == ("ran\n", "")


@pytest.mark.lsm
def test_strict_says_where_baileys_own_files_are_partly_guarded(caller):
    policy = caller.file("bailey.yaml", "files: {write: .}")
    done = caller.shell("echo ran", "-p", policy, "--strict")
    assert done.stdout == "ran\n" and ("partial: baseline:policy" in done.stderr) != caller.lsm
    assert caller.run("-p", policy, "true").stderr == ""


@pytest.mark.lsm
def test_what_is_open_to_git_while_a_task_runs_is_named(caller):
    policy = caller.policy(files={"write": "."})
    limits = {rule["rule"]: rule.get("limit") for rule in rules(caller, policy)}
    assert all(word in limits["baseline:git-nested"] for word in ("gitlink", "ends", "--review"))
    assert limits["baseline:git-nested"] in caller.verb("policy", "check", policy).stdout
    _, receipt = caller.receipt("--review", "-p", policy, "true")
    assert [rule["status"] for rule in receipt["rules"] if rule["rule"] == "baseline:git-nested"
            ] == ["enforced"]


def test_git_settings_that_cannot_be_read_are_warned_of(root):
    root.host("git", "init", "-q", check=True)
    assert root.run("--write", ".", "true").stderr == ""
    root.host("sh", "-c", "echo [ >>.git/config")
    done, strict = (root.run("--write", ".", *flags, "echo", "ran") for flags in ([], ["--strict"]))
    assert (done.stdout, strict.stdout, strict.returncode) == ("ran\n", "", 125)
    assert "partial: baseline:git-settings" in done.stderr and "config: line 6" in strict.stderr


@pytest.mark.host
def test_gits_protection_needs_no_git(root):
    root.host("sh", "-ec", "git init -q; git config core.hooksPath tools; mkdir tools", check=True)
    done = root.host("unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /usr/bin/git; "$@"',
                     "-", root.bailey, "run", "--write", ".", "touch", "tools/pre-commit", "twin")
    assert done.returncode == 1 and "bailey" not in done.stderr
    assert sorted(path.name for path in root.project.glob("t*/**/*")) == []
    assert (root.project / "twin").exists()


@pytest.mark.parametrize("who", ["user", pytest.param("root", marks=pytest.mark.guest)])
def test_an_image_cache_that_is_missing_cannot_be_planted(request, who):
    caller = request.getfixturevalue(who)
    cache = caller.folder("../home/.cache") if caller.uid else Path("/var/cache")
    shutil.rmtree(cache / "bailey", ignore_errors=True)
    cache.mkdir(exist_ok=True)
    done = caller.shell("mkdir -p bailey/images/planted || ln -s /tmp bailey; mkdir a; rmdir a",
                        "--write", ".", cwd=cache)
    assert done.returncode == 0 and not os.path.lexists(cache / "bailey/images"), done.stderr
    assert not (cache / "bailey").is_symlink()


def keyed(caller, path):
    return caller.policy(secrets={"KEY": {"from": f"file:{path}", "to": "a.test"}})


@pytest.mark.lsm
def test_a_rotated_key_stays_unreadable_or_the_secret_is_partial(caller):
    key = caller.file("key")
    flags = ["--read", ".", "-p", keyed(caller, key)]
    done = caller.shell("echo ran", "--strict", *flags)
    assert (done.returncode, done.stdout) == caller.either((0, "ran\n"), (125, ""))
    with caller.probe(*flags) as box:
        assert box("read", key) == "EACCES"
        caller.file("next").rename(key)
        assert box("read", key) == "EACCES" or not caller.lsm
    assert ("once the host replaces it" in box.stderr) != caller.lsm


@pytest.mark.lsm
@pytest.mark.parametrize("link, target, name, is_partial", [
    ("data", "v1", "data/key", True),
    ("key", "../store/key", "key", True),
    ("../current", "project/v1", "../current/key", True),
    ("../current", "store", "../current/key", False)])
def test_a_symlink_to_a_key_matters_where_a_grant_shows_either_end(caller, link, target, name,
                                                                   is_partial):
    caller.file("v1/key"), caller.file("../store/key"), caller.link(link, target)
    done = caller.shell("echo ran", "--strict", "--read", ".", "-p", keyed(caller, name))
    assert (done.returncode, done.stdout) == ((125, "") if is_partial else (0, "ran\n"))
    assert ("replaces a symlink" in done.stderr) == is_partial
