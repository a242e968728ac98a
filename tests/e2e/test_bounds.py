"""Each stated limit is refused by name, within a cap on memory and on processor time.

Where a value at the limit is cheap, it is the allowed twin. The limits of the gateway, the API and
the MCP server are tested with those, and their processes carry caps of their own.
"""

import json

import pytest

from harness import SANITIZED

pytestmark = [pytest.mark.host, pytest.mark.once]
# A sanitizer reserves terabytes of addresses.
CAPPED = ["prlimit", "--cpu=20", *([] if SANITIZED else [f"--as={512 << 20}"])]


def listed(key, items):
    section, _, name = key.partition(".")
    return json.dumps({section: {name: list(items)} if name else items})


def rules(count):
    return listed("files.deny", (f"/missing/{number}" for number in range(count)))


def secrets(count):
    return listed("secrets", {f"S{number}": {"from": "env:KEY", "to": "a.test"}
                              for number in range(count)})


POLICIES = {
    "size": (lambda size: "version: 1\n".ljust(size, "#"), 4 << 20, "larger than the limit"),
    "rules": (rules, 10000, "at most 10000 rules"),
    "variables": (lambda count: listed("env", {f"V{number}": "1" for number in range(count)}),
                  10000, "at most 10000"),
    "tests": (lambda count: listed("tests", [{"deny": "read /x"}] * count), 10000,
              "at most 10000 tests"),
    "secrets": (secrets, 256, "at most 256 secrets"),
    "url": (lambda size: listed("net.allow", ["GET https://a.test" + "/".ljust(size, "a")]), 1024,
            "longer than 1024 bytes"),
    "name": (lambda size: listed("files.deny", ["/tmp/" + "a" * size]), 255, "too long"),
}


@pytest.mark.parametrize("make, limit, cause", POLICIES.values(), ids=POLICIES)
def test_a_policy_at_a_limit_is_taken_and_one_past_it_is_not(user, make, limit, cause):
    def check(amount):
        return user.host(*CAPPED, user.bailey, "policy", "check", user.file("p.yaml", make(amount)))

    assert check(limit).returncode == 0
    done = check(limit + 1)
    assert done.returncode == 125 and cause in done.stderr


@pytest.mark.parametrize("text, cause", [
    ("files: " + "[" * 1000000, "32"),
    ("files:\n" + "".join(f"{' ' * depth}a:\n" for depth in range(1, 2000)), "32"),
    ("a: &a [x, x]\n" + "".join(f"a{n}: &a [*a, *a, *a]\n" for n in range(60)), "alias"),
    (listed("files.deny", ["/**/a/" + "*/" * 40 + "b"]), "states"),
    (listed("files.deny", (f"/**/*{number}*x*{number}*" for number in range(5000))), "states"),
    ("use: [./p.yaml]", "circle"),
    ("tests:\n" + f"- {{{','.join(f'{key:04x}' for key in range(10000))}}}\n" * 80, "a test is"),
], ids=["flow", "block", "aliases", "automaton", "patterns", "use", "keys"])
def test_a_policy_made_to_cost_much_is_refused(user, text, cause):
    done = user.host(*CAPPED, user.bailey, "run", "-p", user.file("p.yaml", text), "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr


@pytest.mark.parametrize("key, form", [
    ("files.write", "./link/{}"), ("net.allow", "GET https://a.test/" + "a" * 300 + "{}")])
def test_rules_that_are_much_alike_are_checked_within_the_cap(user, key, form):
    (user.project / "link").symlink_to(user.folder("real"))
    policy = user.file("p.yaml", listed(key, map(form.format, range(10000))))
    assert user.host(*CAPPED, user.bailey, "policy", "check", policy).returncode == 0


@pytest.mark.parametrize("flags, cause", [
    (["-p", "/dev/zero"], "larger than the limit"),
    ([word for port in range(65) for word in ("--publish", f"{20000 + port}:80")], "at most 64"),
    (["--memory", "9" * 30 + "G"], "--memory"),
    (["--read", "a/" * 60000], "longer than 4095 bytes"),
], ids=["endless", "ports", "number", "path"])
def test_a_flag_past_a_limit_is_refused(user, flags, cause):
    done = user.host(*CAPPED, user.bailey, "run", *flags, "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr


@pytest.mark.parametrize("source", ["file:/dev/zero", "command:head -c 16385 /dev/zero", "env:BIG"])
def test_a_secret_may_have_16_kib(user, source):
    def run(source, size):
        policy = user.policy(secrets={"KEY": {"from": source, "to": "a.test"}})
        return user.host(*CAPPED, user.bailey, "run", "-p", policy, "echo", "ran",
                         env={"BIG": "x" * size})

    done = run(source, 16385)
    assert (done.returncode, done.stdout) == (125, "") and "16 KiB" in done.stderr
    assert run("env:BIG", 16384).stdout == "ran\n"


def test_a_wildcard_grant_may_match_10000_paths(user):
    folder = user.folder("many")
    for number in range(10001):
        (folder / f"{number}.txt").touch()
    done = user.host(*CAPPED, user.bailey, "run", "--read", "many/*.txt", "true")
    assert done.returncode == 125 and "more than 10000 paths" in done.stderr
    assert user.host(*CAPPED, user.bailey, "run", "--read", "many/99*.txt", "true").returncode == 0


@pytest.mark.parametrize("depth, status", [(255, 0), (256, 125)])
def test_a_copy_may_be_256_folders_deep(user, depth, status):
    user.folder("deep/" + "d/" * depth)
    done = user.host(*CAPPED, user.bailey, "run", "--in", "deep", "true")
    assert done.returncode == status and ("256 folders deep" in done.stderr) == bool(status)


def test_an_images_index_may_have_4_mib(user):
    user.file("image/oci-layout", "{}")
    user.file("image/index.json", " " * (4 << 20) + "{}")
    done = user.host(*CAPPED, user.bailey, "run", "--image", "image", "true")
    assert done.returncode == 125 and "larger than the limit" in done.stderr
