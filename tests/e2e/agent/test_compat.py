"""What a release has promised. A file in tests/compat/ may gain lines, and never lose one."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from harness import REPOSITORY, read_events

pytestmark = [pytest.mark.host, pytest.mark.once]
COMPAT = REPOSITORY / "tests/compat"


def assert_kept(name, present):
    """A new name is promised from its release on, so it must be written down too."""
    promised = set((COMPAT / f"{name}.txt").read_text().splitlines())
    assert sorted(promised - set(present)) == [], "these were promised"
    assert not set(present) - promised, "\n".join(["Add:", *sorted(set(present) - promised)])


def test_flags(user):
    def flags(*words):
        text = user.host(user.programs / words[0], *words[1:], "--help").stdout
        return [" ".join([*words, flag, *["VALUE"] * bool(value)])
                for long, value, rest in re.findall(r"^  (--\S+) (\S*) +(.*)", text, re.M)
                for flag in [long, *re.findall(r"also (-\w)$", rest)]]

    verbs = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", user.verb("--help").stdout, re.M)
    assert_kept("flags", [*flags("baileyd"), *flags("bailey-node"),
                          *(flag for verb in verbs for flag in flags("bailey", *verb.split()))])


def shapes(path, value):
    if isinstance(value, dict):
        return [shape for key, item in value.items() for shape in shapes(f"{path}.{key}", item)]
    if isinstance(value, list) and value:
        return [shape for item in value for shape in shapes(f"{path}[]", item)]
    return [f"{path} {type(value).__name__}"]


def test_the_values_of_the_chart():
    values = yaml.safe_load((REPOSITORY / "deploy/chart/values.yaml").read_text())
    assert_kept("chart", [f"{key}.{inner}" if inner else key for key, value in values.items()
                          for inner in ["", *(value if isinstance(value, dict) else [])]])


def test_the_fields_of_events_and_receipts(root, agents_world):
    audit, report, host = root.top / "audit", root.top / "report", "app.example.test"
    script = (f'curl -s -H "X: $TOKEN" https://{host}/ https://{host}:7/ http://192.0.2.1/; '
              "getent hosts denied.example.test; echo >new; kill -9 $$")
    agents_world.call(
        root.bailey, "run", "--audit", audit, "--report", report, "--review", "--write", ".",
        "--secret", f"TOKEN@{host}", "--allow", f"{host}:7", "sh", "-c", script, check=False,
        cwd=root.project, env=root.environment | {
            "TOKEN": "real", "SSL_CERT_FILE": str(agents_world.folder / "ca.pem")})
    events, (_, refusal) = read_events(audit), root.receipt("-p", "missing", "true")
    assert_kept("fields", [
        *shapes("event", events), *shapes("receipt", json.loads(report.read_text())),
        *shapes("receipt", {"error": refusal["error"]}),
        *(f"event kind {event['kind']}" for event in events)])


def test_exit_statuses_and_outcomes(user):
    runs = [["true"], ["sh", "-c", "exit 7"], ["sh", "-c", "kill $$"], ["-p", "missing", "true"],
            ["--timeout", "50ms", "sleep", "99"], ["/etc/passwd"], ["no-such-program"]]
    assert [(done.returncode, receipt["outcome"])
            for done, receipt in (user.receipt(*words) for words in runs)] == [
        (0, "exited"), (7, "exited"), (143, "signaled"), (125, "error"), (124, "timeout"),
        (126, "not-permitted"), (127, "not-found")]


def test_the_agents_metrics(agent):
    agent.start().run("true")
    page = agent.get("/metrics")[1]
    assert_kept("metrics", [
        *re.findall(r"^# TYPE (.*)", page, re.M),
        *(f"{name} {{{label}}}" for name, labels in re.findall(r"^(\w+){(.*)}", page, re.M)
          for label in re.findall(r'(\w+)="', labels))])


def test_the_node_agents_metrics():
    """Only a cluster can scrape them, so here the program is searched for them."""
    program = (REPOSITORY / "build/bailey-node").read_bytes()
    names = (COMPAT / "node-metrics.txt").read_text().split()
    assert names and [name for name in names if name.encode() + b"\0" not in program] == []


def test_the_api(tmp_path):
    def wire(folder):
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}",
                        f"-o{tmp_path}/set", "agent.proto"], check=True)
        (file,) = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
        return {f"{file.package}.{whole.name} {part}" for whole, parts in [
            *((each, each.field) for each in file.message_type),
            *((each, each.value) for each in file.enum_type),
            *((each, each.method) for each in file.service)] for part in parts}

    promised = wire(COMPAT)
    assert len(promised) > 50 and promised - wire(REPOSITORY / "userspace/api") == set()


def test_policy_version_1_keeps_its_meaning(root):
    root.file("data/a"), root.folder("out/bin")
    done = root.verb("policy", "test", COMPAT / "policy-1.yaml")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("old", sorted(COMPAT.glob("presets-1/*")), ids=lambda path: path.stem)
def test_no_preset_widens(root, old):
    new = REPOSITORY / "policy/presets" / old.name
    keys = [yaml.safe_load(path.read_text()) for path in (old, new)]
    if keys[0] != keys[1]:
        # Only a built-in preset may have that section.
        assert keys[0].pop("preset", None) == keys[1].pop("preset", None)
        done = root.verb("policy", "diff", *(root.policy(**each) for each in keys))
        assert done.returncode == 0, done.stdout + done.stderr
    assert root.verb("policy", "presets", old.stem).stdout == new.read_text()


def test_a_record_in_the_first_format_is_undone(user):
    state, empty, watched = user.folder("../run"), user.folder("empty"), user.file("commondir")
    state.chmod(0o700)
    record = user.file("../run/bailey/sandboxes/0123456789ab",
                       f"bailey-record-1\0folder\0{empty}\0watched\0{watched}\0")
    (state / "bailey").chmod(0o700)
    assert user.run("true", env={"XDG_RUNTIME_DIR": str(state)}).returncode == 0
    assert not record.exists()
    assert [path.name for path in user.project.iterdir()] == ["commondir.untrusted-0123456789ab"]


def test_the_agents_state_in_the_first_format_opens(agent, root):
    line = '{"sandbox":"0123456789ab"}\n'
    root.file(agent.state / "format", "baileyd-state-1\n")
    root.file(agent.state / "audit.jsonl", line), root.folder(agent.state / "supervisors")
    assert agent.start().run("echo ran").stdout == b"ran\n"
    assert (agent.state / "audit.jsonl").read_text().startswith(line)


def test_a_sandbox_of_the_first_release_takes_its_calls_and_no_others(agent, root):
    agent.start().stop()
    box, data = "0123456789ab", "data\n" * 100000
    root.file("tree/deep/file", data), root.link("tree/link", "deep")
    with root.start(sys.executable, Path(__file__).with_name("supervisor_version_1.py"),
                    agent.state / "supervisors" / box, root.folder("workspace")) as supervisor:
        assert supervisor.stdout.readline() == "listening\n" and agent.start().ids() == {box}
        assert "link is left out" in agent.call("cp", "tree", f"{box}:").stderr
        assert agent.sh(box, "cat - tree/deep/file; exit 3", input="in", status=3).stdout == (
            "in" + data)
        agent.call("cp", f"{box}:tree", "back")
        assert (root.project / "back/deep/file").read_text() == data
        agent.call("update", box, "--block", "a.test")
        for words in ("exec -d {} true", "exec -t {} true", "exec --cwd tree {} true", "ps {}",
                      "kill {} 1", "file read {} a", "file write {} a", "file remove {} a",
                      "cp --keep-symlinks {}:tree .", "update {} --label a=b"):
            assert "earlier release" in agent.call(*words.format(box).split(), status=125).stderr
        agent.call("rm", box)
        assert supervisor.stdout.read() == "remove\n"
