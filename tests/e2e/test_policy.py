"""Policy files and flags as people write them, through the command line."""

import json
import re

import pytest

from harness import REPOSITORY

pytestmark = pytest.mark.host
CLEAN = "version: 1\nfiles:\n  write: [.]\n  deny: ['**/.env']\nlimits:\n  memory: 512M\n"


def checked(user, content):
    done = user.verb("policy", "check", "--json", user.file("../policy.yaml", content))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("content, cause", [
    (None, "No such file"),
    ("", "empty"),
    ("# only a comment\n", "empty"),
    ("version: 1\nfiles:\n  raed: [.]\n", "policy.yaml:3:3: unknown key 'raed' in files; did you "
                                          "mean 'read'?"),
    ("files: {}\nfiles: {}\n", "policy.yaml:2:1: the key 'files' is repeated"),
    ("version: 2\n", "version '2' is unknown"),
    ("tests: [read ./a]\n", "policy.yaml:1:9: a test is 'allow' or 'deny'"),
    ("substrate: docker\n", "use native, runc, gvisor or microvm"),
    ("level: highest\n", "use low, medium, high or critical"),
    ("use: [pyton]\n", "no preset 'pyton'; did you mean 'python'?"),
    ("net: {allow: [169.254.169.254]}\n", "cloud metadata"),
    ("use: [./policy.yaml]\n", "circle"),
    ("#" * (4 << 20) + "\n", "larger than the limit"),
], ids=lambda value: str(value)[:20])
def test_a_bad_policy_runs_nothing(user, content, cause):
    if content is not None:
        user.file("policy.yaml", content)
    done, receipt = user.receipt("-p", "policy.yaml", "--", "echo", "ran")
    assert (done.returncode, done.stdout, receipt["outcome"]) == (125, "", "error")
    assert cause in done.stderr and cause in receipt["error"]
    assert user.verb("policy", "check", "-p", "policy.yaml").returncode == 125


@pytest.mark.parametrize("words, cause", [
    (["run", "--wirte", ".", "true"], "did you mean --write?"),
    (["run", "--write", "--", "true"], "needs a value"),
    (["run", "--memory", "lots", "true"], "not a size"),
    (["run"], "needs a command"),
    (["rnu"], "did you mean 'run'?"),
    (["policy", "why", "eat", "x"], "needs read, write, exec or connect"),
])
def test_a_bad_command_line_names_the_cause(user, words, cause):
    done = user.verb(*words)
    assert done.returncode == 125 and cause in done.stderr


@pytest.mark.parametrize("empty", [[], None])
def test_an_empty_list_allows_nothing(user, empty):
    policy = user.policy(files={"read": empty, "write": empty}, net={"allow": empty},
                         exec={"system": False, "allow": empty})
    assert user.run("-p", policy, "true").returncode == 126
    for question in (["read", user.file("file")], ["connect", "192.0.2.1:80"], ["exec", "true"]):
        assert user.why("-p", policy, *question)["verdict"] == "deny"
    assert user.run("-p", policy, "--exec", "true", "true").returncode == 0


@pytest.mark.parametrize("content", [
    CLEAN.replace("\n", "\r\n"), CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"),
    CLEAN.replace("512M", "512MiB"), CLEAN.replace("512M", "0.5 gb"), CLEAN.replace("[.]", "."),
    "---\n" + CLEAN + "...\n",
    '{"limits": {"memory": "512m"}, "files": {"deny": ["**/.env"], "write": ["."]}}',
], ids=range(8))
def test_other_ways_to_save_a_policy_mean_the_same(user, content):
    assert checked(user, content)["policy_hash"] == checked(user, CLEAN)["policy_hash"]
    assert checked(user, CLEAN.replace("512", "513"))["policy_hash"] != \
        checked(user, CLEAN)["policy_hash"]


@pytest.mark.once
@pytest.mark.parametrize("save", [
    lambda text: text.replace("\n", "\r\n"), lambda text: text.replace("\n", "\r"),
    lambda text: text.encode("utf-8-sig"), lambda text: text.encode("utf-16"),
    lambda text: b"\xfe\xff" + text.encode("utf-16-be"), lambda text: text.rstrip(),
    lambda text: text.replace("\n", "  \n\n"), lambda text: text.replace("512M", "512MiB"),
    lambda text: text.replace("512M", "512m"), lambda text: re.sub("/.*/home", "~", text),
    lambda text: text.replace("/data]", "/data/]"), lambda text: text.replace("[python]", "Python"),
    lambda text: text.replace("[", "").replace("]", ""),
    lambda text: text.replace("[a.test]", "[https://A.test/]"),
], ids=range(14))
def test_a_policy_as_people_save_it_gives_the_same_answers(user, save):
    clean = (f"use: [python]\nfiles:\n  read: [{user.home}/data]\nnet:\n  allow: [a.test]\n"
             "limits:\n  memory: 512M\n")
    user.file("../home/data/file")
    policy = user.file("../saved.yaml", save(clean))
    tests = user.policy(tests=[
        {"allow": ["read ~/data/file", "GET https://a.test/", "exec /workspace/.venv/tool"]},
        {"deny": ["write ~/data/file", "read ~/other", "connect b.test:443"]}])
    assert user.verb("policy", "test", policy, tests).stdout.endswith("6 passed, 0 failed\n")
    changes = user.verb("policy", "diff", user.file("../clean.yaml", clean), policy)
    assert changes.returncode == 0 and "limits" not in changes.stdout


@pytest.mark.once
@pytest.mark.parametrize("content, cause", [
    (CLEAN.encode("utf-16-le"), "save it as UTF-8"), ("# caf\xe9\n".encode("latin-1"), "UTF-8"),
    ("files:\n  read: [a]\n  deny: ~\n", 'write "~"'), ("files:\n\tread: a\n", "not tabs"),
    ("files: {deny: https://a.test/}", "is a URL"), ("use: python, git", "several presets"),
    ("net: {allow: ['https://a.test/b?c=d']}", "leave out the query"),
    ("```yaml\n" + CLEAN + "```\n", "remove the ```"), ("limits: {memory: 512}", "give a unit"),
    ("tests: {deny: read\xa0a}", "no-break space"),
], ids=range(10))
def test_what_cannot_be_read_names_its_cause(user, content, cause):
    done = user.verb("policy", "check", user.file("../policy.yaml", content))
    assert done.returncode == 125 and cause in done.stderr


def test_lists_are_joined_and_a_flag_beats_a_file_beats_what_it_uses(user):
    user.file("../base/team.yaml",
              "files: {deny: [secret]}\nlimits: {pids: 10, disk: 1M, memory: 1G}")
    policy = user.file("../own.yaml", "limits: {pids: 20, memory: 2G}\nuse: base/team.yaml\n")
    done = user.verb("policy", "check", "--json", "--memory", "3G", "-p", policy, "--write", ".")
    values = {rule["key"]: rule["value"] for rule in json.loads(done.stdout)["rules"]}
    assert [values[f"limits.{key}"] for key in ("disk", "pids", "memory")] == ["1M", "20", "3G"]
    assert (values["files.deny"], values["files.write"]) == ("secret", ".")


def test_no_policy_is_picked_up_from_the_current_folder(user):
    for name in ("bailey.yaml", ".bailey.yaml", "policy.yaml"):
        user.file(name, "files: {read: [.]}\n")
    assert user.run("pwd").stdout == "/workspace\n"


def test_why_names_the_line_and_the_remedy(user):
    policy = user.file("../policy.yaml", CLEAN)
    assert user.why("-p", policy, "read", "a/.env")["rule"] == f"{policy}:4"
    assert user.why("-p", policy, "write", "a/b")["rule"] == f"{policy}:3"
    done = user.verb("policy", "why", "-p", policy, "read", "/opt/it's")
    assert (done.returncode, done.stdout) == (
        1, "deny: read /opt/it's (default-deny)\nremedy: add --read '/opt/it'\"'\"'s'\n")


def test_why_answers_for_the_hosts_file_where_a_private_folder_hides_it(user):
    user.file("../home/.bashrc")
    for question in (["read", "~/.ssh/id"], ["write", "~/.bashrc"], ["write", "new"]):
        assert user.why(*question)["verdict"] == "deny"
    for question in (["write", "~/new"], ["write", "/tmp/bailey-new/x"], ["read", "/workspace/x"]):
        assert user.why(*question)["verdict"] == "allow"


def test_a_lone_double_star_denies_in_every_grant_and_spares_the_system(user):
    flags = ["--read", user.file("../elsewhere/file").parent]
    assert user.why(*flags, "read", "../elsewhere/file")["verdict"] == "allow"
    assert user.why(*flags, "--deny", "**", "read", "../elsewhere/file")["verdict"] == "deny"
    assert user.why(*flags, "--deny", "**", "read", "/usr/bin/env")["verdict"] == "allow"


def test_the_most_rules_work_and_one_more_is_refused(caller):
    names = [f"**/secret-{number}.*" if number % 2 else f"d{number % 50}/file-{number}"
             for number in range(9998)]
    policy = caller.policy(files={"write": ".", "deny": names})
    with caller.probe("-p", policy) as box:
        assert box("create", "twin") == "ok"
    assert caller.why("-p", policy, "read", "x/secret-9997.txt")["verdict"] == "deny"
    done = caller.run("-p", policy, "--read", "a", "--read", "b", "true")
    assert done.returncode == 125 and "at most 10000 rules" in done.stderr


@pytest.mark.parametrize("example", sorted(REPOSITORY.glob("policy/examples/*.yaml")), ids=str)
def test_the_examples_are_valid(root, example):
    assert root.verb("policy", "check", example).returncode == 0
