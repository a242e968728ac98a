"""`policy test`, `why`, `diff` and the warnings of `check`."""

import json
import socket

import pytest

pytestmark = [pytest.mark.host, pytest.mark.once]

TESTED = """\
files: {write: ., deny: "**/.env"}
exec: {deny: curl}
net: {allow: ["GET https://api.example.test/repos/**", "192.0.2.1:443"]}
secrets: {KEY: {from: "env:KEY", to: api.example.test}}
tests:
  - deny: read ./.env
  - allow: [write ./a file, exec sh, "GET https://api.example.test/repos/a"]
  - deny: [exec curl, "POST https://api.example.test/repos/a", connect example.test:443]
"""
SECRET = "secrets: {KEY: {from: 'env:KEY', to: a.test}}\n"


def test_tests_pass_and_a_failure_names_its_line_and_rule(user):
    done = user.verb("policy", "test", user.file("p.yaml", TESTED).name)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "7 passed, 0 failed")
    user.file("p.yaml", TESTED + "  - allow: read ./.env\n  - deny: read ./b\n")
    done = user.verb("policy", "test", "-p", "p.yaml")
    assert done.returncode == 1 and "7 passed, 2 failed" in done.stdout
    assert "FAIL p.yaml:9: allow: read ./.env\n       it is denied by p.yaml:1" in done.stdout
    answer = json.loads(user.verb("policy", "test", "--json", "p.yaml").stdout)
    assert [test["test"] for test in answer["tests"] if not test["passed"]] == [
        "p.yaml:9", "p.yaml:10"]
    assert user.run("-p", "p.yaml", "true", env={"KEY": "a-long-enough-key"}).returncode == 0


@pytest.mark.parametrize("content, cause", [
    ("version: 1", "has no tests"),
    ("tests: [{deny: eat ./a}]", "p.yaml:1:16: a question needs read"),
    ("tests: [{denied: read ./a}]", "p.yaml:1:10: a test is"),
    ("tests: [{deny: }]", "a test is"),
    ("tests: [{deny: connect 192.0.2.0/24}]", "the test at p.yaml:1: "),
])
def test_a_test_that_asks_nothing_is_an_error(user, content, cause):
    done = user.verb("policy", "test", user.file("p.yaml", content).name)
    assert done.returncode == 125 and cause in done.stderr


def test_why_answers_for_a_request_however_it_is_typed(user):
    flags, url = ("-p", user.file("p.yaml", TESTED)), "https://api.example.test/repos/a"
    for words in (["GET", url], [f"GET {url}"], ["connect", url], ["request", "GET", url + "?b"]):
        answer = user.why(*flags, *words)
        assert (answer["target"], answer["secrets"]) == (f"GET {url}", ["KEY"])
    denied = user.why(*flags, "POST", url)
    assert denied["remedy"] == f"add --allow 'POST {url}'" and "secrets" not in denied
    assert user.why(*flags, "GET", url + "/%2e%2e/b")["rule"] == "ambiguous-path"
    assert user.why(*flags, "GET", "https://192.0.2.1/a")["verdict"] == "allow"
    assert user.why(*flags, "GET", "http://192.0.2.1/a")["verdict"] == "deny"
    assert user.why(*flags, "GET", "http://169.254.169.254/")["rule"] == "metadata"


def diff(user, old, new, *flags):
    done = user.verb("policy", "diff", "--json", *flags, user.file("../old.yaml", old),
                     user.file("../new.yaml", new))
    assert done.returncode in (0, 1), done.stderr
    answer = json.loads(done.stdout)
    assert done.returncode == answer["widened"]
    return {change["kind"] for change in answer["changes"]}


@pytest.mark.parametrize("narrow, wide", [
    ("files: {read: ./a/b}", "files: {read: ./a}"),
    ("files: {read: .}", "files: {write: .}"),
    ("files: {read: './a/*.txt'}", "files: {read: ./a}"),
    ("files: {read: .}", "files: {read: [., ./out]}"),  # a symlink that leads elsewhere
    ("files: {read: /}", "files: {read: [/, /tmp]}"),
    ("files: {deny: a}", "files: {readonly: a}"),
    ("files: {deny: '**/.env'}", "files: {deny: ./.env}"),
    ("files: {deny: '**/*.pem'}", "files: {deny: '**/key.pem'}"),
    ("files: {deny: '/**/*.pem'}", "files: {deny: '**/*.pem'}"),
    ("exec: {allow: /tmp}", "exec: {allow: /tmp}\nfiles: {read: /tmp}"),
    ("exec: {system: false, allow: [sh]}", "version: 1"),
    ("exec: {deny: curl}", "version: 1"),
    ("version: 1", "use: python"),
    ("use: python", "use: python\nexec: {allow: ./.venv}"),
    ("net: {allow: 'a.test:443'}", "net: {allow: a.test}"),
    ("net: {allow: b.a.test}", "net: {allow: '*.a.test'}"),
    ("net: {allow: '*.a.test'}", "net: {allow: ['*.a.test', a.test]}"),
    ("net: {allow: 'GET https://a.test/b/**'}", "net: {allow: 'GET,PUT https://a.test/**'}"),
    ("net: {allow: 'GET https://a.test/b'}", "net: {allow: a.test}"),
    ("net: {allow: '192.0.2.1:80'}", "net: {allow: 192.0.2.0/24}"),
    ("net: {allow: 0.0.0.0/0}", "net: {allow: [0.0.0.0/0, 169.254.7.7]}"),
    ("net: {deny: a.test}", "net: {deny: 'a.test:443'}"),
    ("net: {allow: a.test}", SECRET),
    (SECRET + "net: {allow: 'GET https://a.test/b'}", SECRET),
    (SECRET.replace("a.test", "'*.a.test'") + "net: {allow: 'GET https://b.a.test/b'}",
     SECRET.replace("a.test", "'*.a.test'")),
    ("version: 1", "env: {TOKEN: }"),
    ("level: medium", "level: low"),
    ("level: high", "level: medium"),
    ("version: 1", "mode: audit"),
    ("strict: true", "version: 1"),
    ("limits: {memory: 64M}", "version: 1"),
    ("limits: {timeout: 1m}", "limits: {timeout: 61s}"),
    ("limits: {upload: 0}", "version: 1"),
], ids=lambda text: text[:40])
def test_diff_tells_wider_from_narrower(user, narrow, wide):
    user.link("out", "/opt")
    assert "widened" in diff(user, narrow, wide)
    back = diff(user, wide, narrow)
    assert "narrowed" in back and "widened" not in back


def test_diff_sees_through_spelling_and_says_what_changed(user):
    old = "files: {write: [.]}\nnet: {allow: [A.test.]}\nlimits: {memory: 1G}"
    assert not diff(user, old, "limits: {memory: 1024m}\nnet: {allow: a.test}\n"
                               f"files: {{write: {user.project}/, read: ./a}}")
    assert diff(user, "env: {A: hush}", "env: {A: other}") == {"changed"}
    done = user.verb("policy", "diff", user.file("a", old).name,
                     user.file("b", old.replace("A.test.", "b.test")).name)
    assert done.stdout == ("widened: net.allow gains b.test (b:2)\n"
                           "narrowed: net.allow loses A.test. (a:2)\n")
    assert user.verb("policy", "diff", "a", "missing").returncode == 125


def test_diff_knows_that_a_container_without_a_list_has_no_limit(user):
    old, new = "net: {allow: [192.0.2.1]}", "version: 1"
    assert "widened" not in diff(user, old, new)
    assert "widened" in diff(user, old, new, "--containers")


def warnings(user, content):
    done = user.verb("policy", "check", "--json", user.file("../p.yaml", content))
    assert done.returncode == 0, done.stderr
    return [f"{each['kind']}: {each['message']}" for each in json.loads(done.stdout)["warnings"]]


@pytest.mark.parametrize("content, warning, twin", [
    ("files: {read: /}", "dangerous: / is every file", "files: {read: /opt}"),
    ("files: {read: '~'}", "dangerous: ~ is your whole home", "files: {read: ~/.config/tool}"),
    ("files: {read: ~/.ssh}", "dangerous: ~/.ssh holds credentials", "files: {deny: ~/.ssh}"),
    ("files: {read: ~/.config}", "dangerous: ~/.config opens ~/.config/gh",
     "files: {read: ~/.config, deny: ~/.config/gh}"),
    ("files: {write: ./docker.sock}", "dangerous: ./docker.sock is a container engine's socket",
     "files: {write: ./other.sock}"),
    ("files: {write: /usr/local}", "dangerous: /usr/local opens", "files: {read: /usr/local}"),
    ("net: {allow: 0.0.0.0/0}", "dangerous: 0.0.0.0/0 is every", "net: {allow: 192.0.2.0/24}"),
    ("net: {allow: '*.test'}", "dangerous: *.test is a whole", "net: {allow: '*.a.test'}"),
    ("env: {API_KEY: }", "dangerous: API_KEY looks like a key", "env: {TZ: }"),
    ("mode: audit", "dangerous: audit mode", "mode: enforce"),
    ("files: {read: a/b, deny: a}", "dead: a/b is taken away by a", "files: {read: a, deny: a/b}"),
    ("files: {write: a, readonly: a}", "dead: a is taken away", "files: {write: ., readonly: a}"),
    ("files: {write: ., read: a}", "dead: a is already covered by .", "files: {read: ., write: a}"),
    ("files: {read: [a, ./a/]}", "dead: ./a/ is already covered", "files: {read: a}"),
    ("files: {read: nothing}", "dead: nothing does not exist", "files: {write: nothing}"),
    ("files: {deny: /opt/a}", "dead: /opt/a is outside", "files: {read: /opt, deny: /opt/a}"),
    ("exec: {allow: nothing}", "dead: nothing is not on PATH", "use: [python, node, c, go, rust]"),
    ("net: {allow: b.a.test, deny: '*.a.test'}", "dead: b.a.test is taken away",
     "net: {allow: '*.a.test', deny: b.a.test}"),
    ("net: {allow: a.test, deny: b.test}", "dead: b.test denies a host that nothing allows",
     "net: {allow: a.test, deny: 192.0.2.1}"),
    (SECRET + "net: {deny: a.test}", "dead: the secret is never sent", SECRET),
], ids=lambda text: text[:30])
def test_check_warns_and_passes_the_harmless_twin(user, content, warning, twin):
    for name in ("a/b", "../home/.ssh/id", "../home/.config/gh/hosts", "../home/.config/tool"):
        user.file(name)
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(str(user.project / "docker.sock"))
        assert [each for each in warnings(user, content) if each.startswith(warning)]
        assert not warnings(user, twin)


def test_a_warning_names_its_line_and_refuses_nothing(user):
    done = user.verb("policy", "check", user.file("p.yaml", "version: 1\nmode: audit").name)
    assert (done.returncode, done.stderr) == (
        0, "warning: dangerous: audit mode lets the command reach any host (p.yaml:2)\n")
