"""The manual's examples run, or where they need a cluster or a real host, are read by bailey.

The quick start is in test_install.py, and a coding agent's review in network/test_coders.py.
Those of the Python client are in test_python_client.py.
"""

import re
import shlex

import pytest
import yaml

from agents import generated
from harness import SYSTEM_PATH
from manual import PAGES, blocks

pytestmark = [pytest.mark.host, pytest.mark.once]
POLICY_KEYS = {"version", "secrets", "tests"}


def commands(page):
    """Those that are not a synopsis, without what the shell would take for itself."""
    text = "\n".join(blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"(?:^|\| |\$\()(?:build/)?bailey ([^\n)]*(?:\).*)?)", text, re.M)
    return [shlex.split(line.rstrip(")").split(" | ")[0], comments=True)
            for line in lines if not re.search(r"\[|\bID\b|PATH|\w\|\w|'$", line)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_policies_and_links_of_each_page_are_sound(root, page):
    for words in commands(page):
        count = 2 if words[0] in ("policy", "review", "file", "image", "audit") else 1
        done = root.verb(*words[:count], "--help", *words[count:])
        assert done.returncode == 0, (words, done.stderr)
    root.file("team.yaml", "version: 1"), root.file("Makefile")
    for text in blocks(page, "yaml"):
        if POLICY_KEYS & set(yaml.safe_load(text) or ()):
            root.file("p.yaml", re.sub(r"/(opt|srv)/data[/\w]*", ".", text))
            done = root.verb("policy", "check", "p.yaml")
            assert done.returncode == 0, (text, done.stderr)
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        other = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", other.read_text(), re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def follow(caller, script, **env):
    done = caller.host("sh", "-ec", script, env={"PATH": f"{caller.programs}:{SYSTEM_PATH}", **env})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_reviewing(user):
    user.file("task.py", "open('made', 'w').write('new\\n')")
    assert "+new" in follow(user, blocks("docs/review.md", "sh")[0])
    assert (user.project / "made").read_text() == "new\n"


def test_writing_policies(user):
    user.file("test_sum.py", "def test_sum():\n    assert 1 + 1 == 2\n")
    user.file("requirements.txt", "")
    script = blocks("docs/writing-policies.md", "sh")[0]
    follow(user, re.sub(r"# exits 1.*", "|| [ $? = 1 ]", script), PATH=f"{user.programs}:/usr/bin")
    assert "python3" in (user.project / "tight.yaml").read_text()


def test_asking_why_of_the_network(user):
    user.file("policy.yaml", "net: {allow: ['git.example.com:22', api.example.com]}")
    assert follow(user, blocks("docs/network.md", "sh")[1]).count("allow: ") == 2


def test_the_agents_verbs(agent, user):
    agent.start()
    user.file("data.csv", "a,b\n")
    (script,) = (each for each in blocks("docs/agent.md", "sh") if "bailey create" in each)
    assert follow(user, script, **agent.environment) == "4\n"


def test_the_snapshot_example(agent, user):
    agent.start()
    output = follow(user, blocks("docs/snapshots.md", "sh")[0], **agent.environment)
    assert "\nbuilt\n" in f"\n{output}" and "changed" not in output and agent.ids() == set()


def test_the_workspace_example(enclosed, agents_world, user):
    """It runs in a network of its own, where its port is free."""
    enclosed.start()
    output = agents_world.call("sh", "-ec", blocks("docs/workspaces.md", "sh")[0], env={
        "PATH": f"{user.programs}:{SYSTEM_PATH}", **enclosed.environment})
    assert output.startswith("hello\n") and enclosed.ids() == set()


def test_the_grpc_example(agent):
    import grpc

    agent.start()
    messages, stubs = generated()
    names = {"grpc": grpc, "agent_pb2": messages, "agent_pb2_grpc": stubs}
    (raw,) = blocks("docs/agent.md", "python")
    exec(raw.replace("/run/baileyd/api.sock", str(agent.socket)), names)
    assert names["answer"].stdout == b"Linux\n"
