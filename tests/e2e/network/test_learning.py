"""`policy learn` on real runs. Only the guest has BPF-LSM, which sees files and programs."""

import json
import os
import subprocess

import pytest

from box import CONNECT, Box
from containers import Engine
from harness import PATIENCE, REPOSITORY
from world import World

pytestmark = pytest.mark.once

TESTS = """
import os, pathlib, socket, subprocess, sys, tempfile, unittest
from app import double

class Tests(unittest.TestCase):
    def test_data(self):
        self.assertEqual(double(int(pathlib.Path(os.environ["DATA"]).read_text())), 42)
    def test_results(self):
        with tempfile.TemporaryDirectory(dir="out") as folder:
            pathlib.Path(folder, f"draft-{os.getpid()}").write_text("x")
            os.rename(f"{folder}/draft-{os.getpid()}", "out/result")
    def test_program(self):
        subprocess.run(["uname"], check=True)
    def test_host(self):
        with socket.create_connection(("app.example.test", 7000)) as connection:
            connection.sendall(b"ping")
            self.assertEqual(connection.recv(4), b"ping")
    def test_key(self):
        self.assertRaises(PermissionError, open, "app/.env")
"""

ATTEMPTS = CONNECT + """
import subprocess, sys
def tried(action, *arguments):
    try:
        action(*arguments)
        return "ok"
    except OSError:
        return "denied"
print(tried(open, "app/__init__.py"), tried(open, "notes/plans"), tried(open, "app/.env"))
print(tried(open, sys.argv[1] + "/number"), tried(open, sys.argv[1] + "/other"))
print(tried(open, "out/new", "w"), tried(open, "app/__init__.py", "a"))
print(tried(subprocess.check_output, "id"), tried(subprocess.check_output, "uname"))
print(attempt("app.example.test", 7000), attempt("six.example.test", 7000))
"""


def rules_of(text):
    return [line for line in text.splitlines() if not line.startswith("#")]


def python_project(caller):
    caller.file("app/__init__.py", "def double(number):\n    return 2 * number\n")
    caller.file("app/.env", "KEY=1\n")
    caller.file("test_app.py", TESTS)
    caller.file("notes/plans")
    caller.folder("out")
    caller.file("../data/other")
    return caller.file("../data/number", "21")


@pytest.fixture
def small_world(tmp_path):
    """Without nginx, which takes long to start under emulation."""
    world = World(tmp_path)
    try:
        world.start_mocks()
        yield world
    finally:
        world.close()


@pytest.mark.guest
@pytest.mark.extra
def test_a_python_projects_tests_pass_under_what_they_taught(small_world, root):
    box, data = Box(small_world, root), python_project(root)
    command = ("--", "python3", "-m", "unittest", "-q", "test_app")
    said = box.call("policy", "learn", "-o", "../learned.yaml", "--read", data.parent,
                    "--env", f"DATA={data}", *command)
    text = (root.top / "learned.yaml").read_text()
    print(text)
    assert len(text.splitlines()) < 40 and "lost" not in said
    assert "tmp" not in text.replace(str(root.top), "") and "draft" not in text
    assert "Left out, as credentials: ./app/.env" in text

    enforced = box.call("run", "--strict", "-p", "../learned.yaml", *command)
    assert "OK" in enforced and enforced.count("denied") == 1  # the key
    tried = box.call("run", "-p", "../learned.yaml", "--", "python3", "-c", ATTEMPTS, data.parent)
    assert tried.splitlines()[:5] == [
        "ok denied denied", "ok denied", "ok denied", "denied ok", "ping gaierror"]


@pytest.mark.guest
@pytest.mark.extra
def test_this_repositorys_build_passes_under_what_it_taught(root):
    """Emulation is slow, so a run makes one thing with each tool. With WHOLE set, all is made."""
    subprocess.run(["cp", "-a", f"{REPOSITORY}/.", root.project], check=True)
    goals = ["build/obj/userspace/base/limit.o", "build/bpf/link.bpf.o", "build/init/shim.so",
             "build/seccomp/modes.bpf", "build/api/agent.pb-c.c"]

    def build(*words):
        whole = os.environ.get("WHOLE")
        assert not root.host("sh", "-c", f"rm -r {'build/*' if whole else ' '.join(goals)}").stderr
        done = root.verb(*words, "--", "make", "-s", "CFLAGS=-O0", *(["all"] if whole else goals),
                         timeout=(20 if whole else 2) * PATIENCE)
        assert done.returncode == 0 and all((root.project / goal).exists() for goal in goals), done
        return done

    text = build("policy", "learn").stdout
    print(text)
    assert len(text.splitlines()) < 40 and "lost" not in text
    policy = root.file("../learned.yaml", text)
    assert "denied" not in build("run", "--strict", "-p", policy).stderr
    with root.probe("-p", policy) as box:
        assert [box("read", name) for name in ("Makefile", "LICENSE")] == ["ok", "EACCES"]
        assert [box("create", name) for name in ("build/new", "userspace/new")] == ["ok", "EROFS"]
        assert box("exec", "/usr/bin/uname") == "EACCES"
        assert box("tcp", "192.0.2.1", 80) == "EPERM"


@pytest.mark.guest
def test_what_a_run_makes_and_moves_is_learned_and_the_users_denials_hold(root):
    for name in ("a/file", "b/kept", "private/file", "source"):
        root.file(name)
    script = ("cp /bin/true /tmp/$$ && /tmp/$$ && cp /bin/true made && ./made && rm made && "
              "ln a/file b/$$ && rm b/$$ && read line <source && ! read line <private/file")
    learned = root.verb("policy", "learn", "--deny", "private", "--", "sh", "-c", script)
    assert learned.returncode == 0, learned.stderr
    assert rules_of(learned.stdout)[1:5] == [
        "files:", "  write: [.]", "  readonly: [./source]", "  deny: [private]"]
    assert root.shell(script, "-p", root.file("../p.yaml", learned.stdout)).returncode == 0

    # Between two grants a link would cross devices. And a symlink must not choose a grant.
    script = "ln a/file b/second && ln -s /opt ~/link && mkdir ~/made"
    learned = root.verb("policy", "learn", "--write", "~", "--", "sh", "-c", script)
    assert "  write: [~/made, .]" in rules_of(learned.stdout) and "home/link" in learned.stderr


@pytest.mark.guest
def test_a_container_runs_under_what_its_audit_file_taught(root):
    runc = Engine(root)
    used = [("read", "/etc/motd"), ("exec", "/opt/tool"), ("create", "/volume/out-12345"),
            ("tcp", "192.0.2.1", 80)]
    unused = [("read", "/etc/shadow"), ("exec", "/opt/curl"), ("create", "/app/new"),
              ("tcp", "192.0.2.1", 81)]
    hook = runc.hook(mode="audit", files={"read": []}, exec={"system": False}, net={})
    with runc.start(hook) as box:
        expected = [box(*call) for call in used]
    assert expected == ["ok", "ok", "ok", "ENETUNREACH"]
    learned = root.verb("policy", "learn", "--from", box.audit)
    print(learned.stdout)
    (runc.volume / "out-12345").unlink()
    with runc.start(runc.hook("-p", root.file("../p.yaml", learned.stdout))) as box:
        assert [box(*call) for call in used] == expected
        assert [box(*call) for call in unused] == ["EACCES"] * 3 + ["EPERM"]


@pytest.mark.host
def test_without_bpf_lsm_the_network_rules_are_learned_and_it_says_so(box):
    data = python_project(box.caller)
    command = ("--", "python3", "-m", "unittest", "-q", "test_app")
    said = box.call("policy", "learn", "-o", "learned.yaml", "--read", data.parent,
                    "--env", f"DATA={data}", *command)
    text = (box.folder / "learned.yaml").read_text()
    assert '  allow: ["app.example.test:7000"]' in rules_of(text) and "./app/.env" in text
    assert box.caller.lsm or all("for want of BPF-LSM" in each for each in (said, text))
    assert "OK" in box.call("run", "-p", "learned.yaml", *command)
    tried = box.call("run", "-p", "learned.yaml", "--", "python3", "-c", ATTEMPTS, data.parent)
    assert tried.splitlines()[0].endswith("denied") and tried.splitlines()[4] == "ping gaierror"


@pytest.mark.host
def test_addresses_and_requests_are_added_to_the_policy_given(box):
    script = """echo to stdout; curl -sf https://app.example.test/items/1234 >/dev/null
        curl -s telnet://private.example.test:9 </dev/null; getent hosts six.example.test
        curl -s http://host.bailey.internal:7000; exit 3"""
    base = box.caller.policy(net={"allow": ["GET https://app.example.test/listed"]},
                             limits={"disk": "9M"}, tests=[{"deny": "connect a.test"}])
    process = box.bailey("policy", "learn", "-p", base, "--", "sh", "-c", script)
    text, said = process.communicate(timeout=PATIENCE)
    assert process.returncode == 3 and "to stdout" in said and "status 3" in said
    assert "never reached: six.example.test" in text
    policy = box.caller.file("../learned.yaml", text)
    rules = json.loads(box.caller.verb("policy", "check", "--json", policy).stdout)["rules"]
    assert {rule["value"] for rule in rules if rule["key"] == "net.allow"} == {
        "GET https://app.example.test/listed", "GET https://app.example.test/items/*",
        "private.example.test:9", "10.9.0.1:9"}
    assert "disk: 9M" in text and box.caller.verb("policy", "test", policy).returncode == 0


@pytest.mark.host
def test_a_sandboxs_audit_file_teaches_what_was_allowed_and_what_was_not(box):
    code = "print(attempt('app.example.test', 7000), attempt('192.0.2.11', 7000))"
    done = box.python(code, "--allow", "app.example.test:7000", policy={"mode": "audit"},
                      prelude=CONNECT)
    log = "".join(json.dumps(event) + "\n" for event in done.events)
    policy = box.caller.verb("policy", "learn", "--from", "-", input=log).stdout
    assert rules_of(policy)[-1] == '  allow: ["192.0.2.11:7000", "app.example.test:7000"]'
    again = box.python(code, "-p", box.caller.file("../p.yaml", policy), prelude=CONNECT)
    assert again.lines == ["ping ping"]


@pytest.mark.host
def test_no_file_is_replaced_unasked_and_no_policy_is_lost(user):
    kept = user.file("kept.yaml", "mine\n")
    done = user.verb("policy", "learn", "-o", kept, "--", "touch", "ran")
    assert done.returncode == 125 and "--force" in done.stderr
    assert not (user.project / "ran").exists()
    done = user.verb("policy", "learn", "-o", "new.yaml", "--", "ln", "-s", kept, "new.yaml")
    assert done.returncode == 125 and "version: 1" in done.stdout and kept.read_text() == "mine\n"
    done = user.verb("policy", "learn", "-o", "none.yaml", "--", "no-such-program")
    assert done.returncode == 125 and not (user.project / "none.yaml").exists()
    assert user.verb("policy", "learn", "-o", kept, "--force", "--", "true").returncode == 0
    assert "write: [.]" in kept.read_text()


@pytest.mark.host
def test_a_learning_run_sees_no_credential_and_no_home_unless_named(user):
    key, settings = user.file("../home/.ssh/id_rsa"), user.file("../home/.toolrc")
    for flags, readable in [([], []), (["--read", "~"], [settings]), (["--read", key], [key])]:
        script = f"for f in {key} {settings}; do cat $f >/dev/null 2>&1 && echo $f; done; true"
        done = user.verb("policy", "learn", *flags, "-o", "p.yaml", "--force", "sh", "-c", script)
        assert done.stdout.split() == list(map(str, readable)), done.stderr
        assert user.shell(script, "-p", "p.yaml").stdout == done.stdout
    done = user.verb("policy", "learn", "--", "pwd", cwd=user.home)
    assert "files" not in rules_of(done.stdout) and "/workspace" in done.stderr
