"""Presets at the agent, where only root's may add to a policy."""

import pytest

pytestmark = [pytest.mark.host, pytest.mark.once]
RUNS = "mkdir -p .venv && cp /bin/echo .venv && .venv/echo ran"


def test_an_installed_policy_and_root_may_use_a_preset_and_others_may_not(agent, user):
    agent.install("py", use=["python", "git"])
    agent.start()
    assert agent.sh(agent.create("-p", "py", by=user), RUNS, by=user).stdout == "ran\n"
    assert agent.sh(agent.create("--use", "python"), RUNS).stdout == "ran\n"
    box = agent.create(by=user)
    for name in ("python", "git", "anthropic"):
        for words in (["--use", name], ["-p", user.policy(use=name)]):
            done = agent.call("create", *words, by=user, status=125)
            assert f"preset:{name}" in done.stderr and "only root may" in done.stderr
        agent.call("update", box, "--use", name, by=user, status=125)
    agent.sh(box, RUNS, by=user, status=126)


def test_the_agent_keeps_no_home_for_anyone(agent, user):
    agent.install("homely", home="x")
    agent.start()
    for done in (agent.call("create", "--home", "x", status=125),
                 agent.call("create", "-p", "homely", by=user, status=125)):
        assert "the agent keeps no home" in done.stderr
