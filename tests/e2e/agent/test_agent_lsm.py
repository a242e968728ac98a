"""File and exec rules that change while a task runs."""

import json

import pytest

from harness import Probe

pytestmark = [pytest.mark.guest, pytest.mark.once]


def test_file_and_exec_rules_change_within_the_mounts_and_outlast_the_agent(agent, root):
    program, tool = root.programs / "probe", root.program("tools/tool")
    secret, twin = root.file("data/secret"), root.file("data/twin")
    keys = {"exec": {"allow": [str(program)]},
            "files": {"write": [str(secret.parent)], "read": [str(tool.parent)]}}
    agent.install("own", **keys)
    box = agent.start("--warm", "").create("-p", "own")
    with agent.live(box, program) as process:
        probe = Probe(process, None, None)
        assert (probe("read", secret), probe("exec", tool)) == ("ok", "EACCES")
        agent.call("update", box, "--deny", "**/secret", "--exec", tool)
        assert (probe("read", secret), probe("read", twin)) == ("EACCES", "ok")
        assert probe("exec", tool) == "ok"

        for flags in (["--read", root.home], ["--write", tool.parent]):
            done = agent.call("update", box, "--deny", twin, *flags, status=125)
            assert "was not mounted for that" in done.stderr and probe("read", twin) == "ok"
        agent.stop(9)
        assert (probe("read", secret), probe("read", twin)) == ("EACCES", "ok")
        agent.install("own", **keys | {"files": {"read": [str(secret.parent), str(tool.parent)]}})
        agent.start("--warm", "").call("update", box, "-p", "own")
        assert (probe("read", secret), probe("truncate", twin)) == ("ok", "EACCES")
        assert probe("exec", tool) == "EACCES"

        agent.install("own", exec=keys["exec"])
        done = agent.call("update", box, "-p", "own", status=None)
        assert "stays mounted" in done.stderr or probe("read", twin) == "EACCES"
        assert f"denied read {secret} (update --deny **/secret)" in process.communicate()[1]
    assert agent.metric("bailey_enforcer_proved", enforcer="bpf-lsm") == 1


def test_a_running_bailey_run_takes_file_rules_too(root):
    secret, twin = root.file("secret"), root.file("twin")
    with root.probe("--write", ".") as probe:
        assert probe("read", secret) == "ok"
        (sandbox,) = json.loads(root.verb("ps", "--json").stdout)
        assert root.verb("update", sandbox["sandbox"], "--deny", "secret").returncode == 0
        assert (probe("read", secret), probe("read", twin)) == ("EACCES", "ok")
    assert probe.denials == [("read", str(secret), "update --deny secret")]
