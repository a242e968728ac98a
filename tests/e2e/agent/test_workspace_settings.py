"""Published ports, labels and lifetimes."""

import json
import socket

import pytest

from agents import free_port
from harness import PATIENCE, wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]


def test_only_root_publishes_a_port_below_1024(enclosed, user):
    """The agent has a network of its own here, so the port is not the host's."""
    agent = enclosed.start()
    for words in (["create"], ["update", agent.create("--publish", "1024:80", by=user)]):
        done = agent.call(*words, "--publish", "1023:80", by=user, status=125)
        assert "only root may publish port 1023" in done.stderr
    agent.create("--publish", "1023:80")
    assert sorted(each["published"] for each in agent.ps()) == [["1023:80"], ["1024:80"]]


def test_an_update_whose_port_is_taken_changes_nothing(agent):
    box, port = agent.start().create("--label", "a=1"), free_port()
    (before,) = agent.ps()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = agent.call("update", box, "--publish", port, "--publish", taken.getsockname()[1],
                          "--label", "a=2", "--block", "a.test", "--lifetime", "1s", status=125)
    assert "Address already in use" in done.stderr and agent.ps() == [before]
    socket.create_server(("127.0.0.1", port)).close()


def test_labels_select_sandboxes_and_outlast_the_agent(agent, api, user):
    def having(*labels):
        listed = agent.call("ps", "--json", *(f"--label={label}" for label in labels), by=user)
        return {each["sandbox"] for each in json.loads(listed.stdout)}

    agent.start()
    one, two = (agent.create("--label", "job=a b=ü", "--label", f"try={n}", by=user) for n in "12")
    agent.call("update", two, "--label", "try=", "--label", "best=yes", by=user)
    agent.restart()
    assert (having("job=a b=ü"), having("job=a b=ü", "try=1")) == ({one, two}, {one})
    (best,) = agent.api.List(api.ListRequest(labels={"best": "yes"})).sandboxes
    assert (best.sandbox, dict(best.labels)) == (two, {"job": "a b=ü", "best": "yes"})
    for label, cause in (("bare", "NAME=VALUE"), ("a b=1", "letters"), ("a=" + "x" * 1025, "1024")):
        assert cause in agent.call("create", "--label", label, status=125).stderr
    assert agent.ids() == {one, two}


def test_a_lifetime_is_extended_up_to_the_agents(agent, user):
    agent.start("--lifetime", "1h")
    extended = agent.create("--lifetime", "10m", by=user)
    (before,) = agent.ps()
    agent.call("update", extended, "--lifetime", "30m", by=user)
    assert agent.ps()[0]["expires"] > before["expires"]
    done = agent.call("update", extended, "--lifetime", "2h", by=user, status=125)
    assert "only root" in done.stderr
    agent.call("update", extended, "--lifetime", "2h")
    agent.call("update", extended, "--lifetime", "50ms", by=user)
    wait_until(lambda: agent.is_gone(extended))


def test_create_says_whose_variable_a_secret_is_read_from(agent, root):
    agent.start(env={"THEIRS": "value"})
    agent.environment["MINE"] = "value"
    for name, status in (("MINE", 125), ("THEIRS", 0)):
        done = agent.call("create", "--secret", f"{name}@a.test", status=status)
        assert f"the agent reads its own variable {name}, not yours" in done.stderr


@pytest.mark.parametrize("words", [["rm"], ["update", "--lifetime", "1ms"]])
def test_a_run_that_is_ended_from_outside_says_so_and_keeps_its_results(user, words):
    with user.start(user.bailey, "run", "--out", "out", "sh", "-c", "echo | tee made; cat") as run:
        assert run.stdout.readline()
        (box,) = (each["sandbox"] for each in json.loads(user.verb("ps", "--json").stdout)
                  if each["pid"] == run.pid)
        assert user.verb(*words, box).returncode == 0
        assert run.wait(PATIENCE) == 137 and "removed, or its lifetime" in run.stderr.read()
    assert (user.project / "out/made").exists()
