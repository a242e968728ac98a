"""`policy init`, `policy learn --from`, and the schema. Nothing here is sent anywhere."""

import json
import os
import pty
import re

import jsonschema
import pytest
import yaml

from harness import PATIENCE, REPOSITORY

pytestmark = [pytest.mark.host, pytest.mark.once]
SCHEMA = json.loads((REPOSITORY / "policy/schema.json").read_text())


def written(user, *words, **options):
    """The policy that a verb prints, which must suit the schema, and its text."""
    done = user.verb("policy", *words, **options)
    assert done.returncode == 0, done.stderr
    jsonschema.validate(yaml.safe_load(done.stdout), SCHEMA)
    return yaml.safe_load(done.stdout), done.stdout


def test_init_writes_a_policy_that_is_clean_tested_and_runs(caller):
    for name in ("pyproject.toml", "package.json", ".env"):
        caller.file(name)
    assert caller.verb("policy", "init", "--allow", "a.test").returncode == 0
    path = caller.project / "bailey.yaml"
    policy = yaml.safe_load(path.read_text())
    assert (policy["level"], policy["use"]) == ("medium", ["python", "node"])
    assert "a.test" in policy["net"]["allow"] and path.read_text().count("\n# ") >= 5
    assert caller.verb("policy", "check", path).stderr == ""
    assert "4 passed" in caller.verb("policy", "test", path).stdout
    assert caller.shell("cat package.json .env; echo >>bailey.yaml || echo kept", "-p",
                        path).stdout == "content\nkept\n"


def test_init_replaces_nothing_unasked(user):
    path = user.file("bailey.yaml", "mine")
    done = user.verb("policy", "init")
    assert (done.returncode, path.read_text()) == (125, "mine") and "--force" in done.stderr
    user.link("link.yaml", path)
    assert user.verb("policy", "init", "-o", "link.yaml", "--force").returncode == 125
    assert user.verb("policy", "init", "--force").returncode == 0 and path.read_text() != "mine"
    assert sorted(each.name for each in user.project.iterdir()) == ["bailey.yaml", "link.yaml"]
    assert "holds too much" in user.verb("policy", "init", cwd=user.home).stderr


@pytest.mark.parametrize("flags, answers, level", [
    ([], "\n\n\n", "medium"), (["--code", "own"], "1\nn\ny\n", "low"),
    (["--code", "untrusted"], "what\n3\nno\nNo\n", "high"), (["--regulated"], "2\ny\n\n", "high"),
])
def test_init_takes_the_level_from_flags_or_questions(user, flags, answers, level):
    policy, text = written(user, "init", "-o", "-", *flags)
    assert policy["level"] == level and ("write" in policy["files"]) == (level != "high")
    assert ("dev" in policy.get("use", [])) == ("own" in flags)
    assert ("a kernel of their own" in text and "gVisor" in text) == ("--regulated" in flags)
    master, terminal = pty.openpty()
    with user.start(user.bailey, "policy", "init", "-o", "-", stdin=terminal,
                    stderr=terminal) as process:
        os.write(master, answers.encode())
        assert process.communicate(timeout=PATIENCE)[0] == text
    assert b"Who writes the code" in os.read(master, 4096)
    os.close(master), os.close(terminal)


def test_init_refuses_a_level_too_low_for_the_code(user):
    done = user.verb("policy", "init", "--code", "untrusted", "--level", "low")
    assert done.returncode == 125 and "needs the level high" in done.stderr


def test_init_reads_the_users_mirrors_without_their_logins(user):
    uses = ("init", "-o", "-", "--use", "python", "--use", "node", "--use", "go", "--use", "rust")
    user.file("../home/.config/pip/pip.conf",
              "\ufeff[global]\r\nindex_url: https://me:hu/sh@pip.test/simple\r\n"
              "extra-index-url =\r\n  http://localhost:3141/a\r\n  https://192.0.2.5/b\r\n"
              "[search]\r\nindex-url = https://no.test\r\n")
    user.file("../home/.npmrc", '; registry=https://no.test\nregistry="https://npm.test:8443/"\n'
                                "//npm.test:8443/:_authToken=hush\n")
    user.file("../home/.cargo/config.toml", '[source.crates-io]\nreplace-with = "ours"\n'
              '[source.ours]\nregistry = "sparse+https://cargo.test/index/" # a comment\n')
    project = user.file("../home/project/.npmrc", "registry=https://no.test\n").parent
    options = {"cwd": project, "env": {"GOPROXY": "https://go.test|direct"}}
    policy, text = written(user, *uses, **options)
    assert set(policy["net"]["allow"]) == {"192.0.2.5:443"} | {f"GET,HEAD {url}/**" for url in (
        "https://pip.test", "http://host.bailey.internal:3141", "https://npm.test:8443",
        "https://go.test", "https://cargo.test")}
    assert policy["env"]["PIP_INDEX_URL"] == "https://pip.test/simple"
    assert policy["files"]["read"] == ["~/.cargo/config.toml"]
    assert not re.search("hu/?sh|no.test", text) and "The login for https://pip.test" in text
    assert written(user, *uses, "--offline", **options)[0]["net"] == {"allow": []}


def event(operation, target, verdict="would-deny", rule="default-deny", pod="web-1", **others):
    kind = {"exec": "exec", "load": "exec", "connect": "connect", "resolve": "dns",
            "request": "http"}.get(operation, "file")
    return json.dumps({"time": "2026-01-01T00:00:00.000000Z", "sandbox": f"id-of-{pod}",
                       "kind": kind, "verdict": verdict, "operation": operation, "target": target,
                       "rule": rule, "pid": 7, "namespace": "shop", "pod": pod, "container": "app",
                       "policy": "audit", **others}) + "\n"


def test_a_clusters_log_teaches_a_short_policy_with_nothing_that_it_must_not_have(user):
    log = "baileyd: started\n" + '{"level": "info"}\n' + "".join([
        *(event("read", f"/app/lib/part{number}/file{other}.py")
          for number in range(30) for other in range(9)),
        event("read", "/etc"), event("read", "/etc/app.conf"), event("read", "/app/lib/.env"),
        event("read", "/var/run/secrets/kubernetes.io/serviceaccount/token"),
        event("read", "/srv/jobs/48213/input"), event("read", "/srv/odd/a\\x0ab"),
        event("read", "/srv/../etc/hostname"), event("read", "/proc/77/status"),
        event("read", "/srv/private", rule="audit.yaml:4"),
        event("create", "/data/out/tmpab12cd"), event("write", "/data/out/tmpab12cd"),
        event("create", "/run/app-4711.pid"), event("socket", "/run/docker.sock"),
        event("exec", "/usr/bin/python3.11"), event("load", "/app/native.so"),
        event("exec", "/tmp/build123456/tool"),
        "[pod/agent-x/agent] 2026-01-01T00:00:00Z " + event("connect", "192.0.2.7:5432"),
        event("connect", "udp://192.0.2.53:53", "allow", "audit.yaml:6").replace("\n", "\r\n"),
        event("connect", "169.254.169.254:80", "deny", "metadata"),
        event("connect", "[::ffff:169.254.169.254]:80"), event("connect", "169.254.7.7:80"),
        event("connect", "metadata.google.internal:80"), event("connect", "alias.test:80"),
        event("connect", "alias.test:80", "deny", "metadata"), event("connect", "*.a.test:80"),
        event("connect", "198.18.0.9:443"), event("resolve", "typo.test"),
        *(event("request", f"GET https://api.test/v1/{name}") for name in "abcdef"),
        event("connect", "other.test:443", pod="db-0"), event("read", "/cut/off")[:70]])
    policy, text = written(user, "learn", "--from", user.file("log", log), "--pod", "web-*")
    assert policy == {
        "version": 1,
        "files": {"read": ["/app/lib", "/etc/app.conf", "/srv/jobs", "/srv/odd"],
                  "write": ["/data/out", "/run/app*"], "deny": ["/app/lib/.env"]},
        "exec": {"system": False, "allow": ["/tmp", "/app/native.so", "/usr/bin/python3.11"]},
        "net": {"allow": ["192.0.2.7:5432", "udp://192.0.2.53:53", "GET https://api.test/v1/**"]}}
    for said in ("shop/web-1/app", "as credentials", "as cloud metadata", "never reached: typo",
                 "could not be read: 1"):
        assert said in text
    assert len(text.splitlines()) < 40


@pytest.mark.parametrize("flags, hosts", [
    ([], "abcd"), (["--namespace", "other"], "c"), (["--pod", "db"], "b"),
    (["--container", "app", "--namespace", "shop"], "ad"), (["--sandbox", "id-of-d"], "b"),
])
def test_events_can_be_chosen(user, flags, hosts):
    log = (event("connect", "a.test:1") + event("connect", "b.test:1", pod="db", container="sql") +
           event("connect", "c.test:1", namespace="other") +
           event("connect", "d.test:1", container=None))
    policy, _ = written(user, "learn", "--from", "-", *flags, input=log.replace("\n", "\r", 1))
    assert policy["net"]["allow"] == [f"{host}.test:1" for host in hosts]


@pytest.mark.parametrize("content, flags, cause", [
    ("", [], "there is no event"), ("plain text\n", [], "there is no event"),
    (event("read", "/a").encode("utf-16"), [], "UTF-16"), (b"\x1f\x8b\x08", [], "compressed"),
    (event("read", "/a"), ["--pod", "db"], "there are events of shop/web-1/app"),
    ("", ["--", "true"], "either a command"),
], ids=range(6))
def test_a_log_that_teaches_nothing_is_an_error(user, content, flags, cause):
    done = user.verb("policy", "learn", "--from", user.file("log", content), *flags)
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr


def parser_says(user, policy):
    """Its complaint, or nothing. diff reads a policy, and asks nothing of this host."""
    path = user.file("../p.json", json.dumps(policy))
    return user.verb("policy", "diff", path, path).stderr


def places(schema=SCHEMA, path=()):
    """Each key of the schema, and the way to it."""
    for key, below in schema.get("properties", {}).items():
        yield (*path, key), below
        yield from places(below, (*path, key))


def nested(path, value):
    return {path[0]: nested(path[1:], value)} if path else value


def test_the_schema_has_the_parsers_keys_and_presets(user):
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert json.loads(user.verb("policy", "schema").stdout) == SCHEMA
    for path, schema in [((), SCHEMA), *places()]:
        if "properties" in schema:
            known = parser_says(user, nested(path, {"zzz": 1})).split("The keys there are ")[1]
            assert set(known.strip().split(", ")) == set(schema["properties"])
    names = [line.split()[0] for line in user.verb("policy", "presets").stdout.splitlines()]
    assert SCHEMA["definitions"]["use"]["anyOf"][0]["enum"] == names


def test_the_schema_and_the_parser_agree_on_each_key(user):
    validator = jsonschema.Draft7Validator(SCHEMA)
    for path, schema in places():
        good = schema.get("enum") or schema.get("examples") or [{}]
        for value in [*good, None, [], [[]], "", {"zz z": []}, -1]:
            policy = nested(path, value)
            if value == -1 and path[0] in ("files", "exec", "net", "image"):
                continue  # to the parser every value is text, and that is a path's or a host's name
            assert validator.is_valid(policy) == (not parser_says(user, policy)), policy
            assert value not in good or validator.is_valid(policy)


@pytest.mark.parametrize("text", [
    *(path.read_text() for path in sorted(REPOSITORY.glob("policy/examples/*.yaml"))),
    *(text for page in ("policy", "writing-policies") for text in re.findall(
        r"```yaml\n((?:#[^\n]*\n)*version: 1.*?)```", (REPOSITORY / f"docs/{page}.md").read_text(),
        re.S)),
], ids=lambda text: text[:20])
def test_the_examples_suit_the_schema(text):
    jsonschema.validate(yaml.safe_load(text), SCHEMA)
