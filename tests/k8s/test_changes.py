"""Rules hold while the ConfigMap, a secret, the agent or the node changes."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from cluster import CURRENT, HAS_NRI, METADATA, eventually, host
from rollout import (BOUND, FAILS_CLOSED, FREE, NAMESPACES, POLICY, TRY, UNLISTED, WITH_TOKEN,
                     check_tries, helm, programs_in_kernel, start_trying)
from workloads import Pod, container

DAEMON_SET = "/apis/apps/v1/namespaces/bailey/daemonsets/bailey"


@pytest.mark.whole
def test_audit_mode_stops_nothing_and_switches_live(world):
    pod = Pod(world.cluster, "trial-1", "trial", "not-permitted").ready()
    assert pod.run(TRY) == FREE
    assert pod.curl("http://unlisted.example.test/") == "unlisted.example.test"
    assert pod.curl(f"http://{METADATA}/") == "failed 7"
    eventually(lambda: {"/etc/private", "/usr/bin/tool", f"{UNLISTED}:80", "unlisted.example.test"}
               <= {event["target"] for event in world.agent.events(verdict="would-deny")})
    assert "not-permitted" in world.agent.events(pod="trial", target="unsupported")[0]["error"]
    for mode, expected in ("enforce", BOUND), ("audit", FREE):
        entry = {"policy": "agent", "mode": mode}
        world.agent.configure(namespaces={**NAMESPACES, "trial-1": entry})
        eventually(lambda: pod.run(TRY) == expected)
    world.agent.configure(namespaces={name: NAMESPACES[name] for name in ("tenant", "site")})
    eventually(lambda: pod.curl(f"http://{METADATA}/") == "metadata")
    assert pod.run("ls /sys/class/net") == "eth0\nlo" and pod.restarts() == 0
    pod.delete()


@pytest.mark.optional
def test_a_configmap_edit_is_live_and_a_broken_one_changes_nothing(world):
    agent, worker = world.agent, world.worker
    edited = {**POLICY, "files": {"deny": ["/etc/public"]},
              "net": {"allow": ["unlisted.example.test"]}}

    def holds_edit():
        return (worker.run(TRY), worker.curl("http://unlisted.example.test/"),
                worker.curl("http://open.example.test/")) == (
            "yes no no yes no", "unlisted.example.test", "failed 6")

    agent.configure(agent=edited)
    eventually(holds_edit)
    agent.configure(agent="version: 1\nfiles: {denny: [/etc]}\n", namespaces={})
    assert "agent.yaml:2:9: unknown key" in agent.log()
    assert [agent.metric(f"bailey_config_{name}") for name in ("valid", "errors_total")] == [0, 1]
    assert holds_edit()
    # An agent that starts with the broken one goes on with the last good one.
    before = agent.pid()
    os.kill(before, signal.SIGKILL)
    eventually(lambda: agent.pid() != before)
    eventually(holds_edit)
    assert agent.metric("bailey_config_valid") == 0
    agent.configure(agent=POLICY, namespaces=NAMESPACES)
    eventually(lambda: worker.run(TRY) == BOUND)
    assert agent.metric("bailey_config_valid") == 1 and worker.restarts() == 0


@pytest.mark.whole
def test_a_changed_secret_is_used(world):
    def token():
        world.agent.poke()
        world.worker.curl(WITH_TOKEN, "https://api.example.test/rotated")
        return [call[3] for call in world.mocks.calls_to("/rotated")][-1:]

    world.cluster.patch("/api/v1/namespaces/bailey/secrets/bailey-secrets",
                        {"stringData": {"token": "the-next-token"}})
    eventually(lambda: token() == ["Bearer the-next-token"])


@contextlib.contextmanager
def trying(pod, expected):
    """The pod tries all along. Afterwards the address that it had for a name still works."""
    address = pod.curl("-o /dev/null -w '%{remote_ip}' https://api.example.test/")
    start_trying(pod)
    yield
    eventually(lambda: pod.curl(WITH_TOKEN, f"--resolve api.example.test:443:{address}",
                                "https://api.example.test/") == "api.example.test")
    check_tries(pod, expected)


@pytest.mark.whole
def test_rules_hold_while_the_agent_is_deleted_and_upgraded(world):
    agent, sets = world.agent, Path("/sys/fs/bpf/bailey")
    with trying(world.worker, BOUND), trying(world.guarded, "yes yes yes yes no"):
        old = agent.ready()["metadata"]
        world.cluster.request("DELETE", f"/api/v1/namespaces/bailey/pods/{old['name']}")
        old = agent.ready(other_than=old["uid"])["metadata"]
        helm("upgrade", "--set=image.tag=second", "--force-conflicts")
        agent.ready(other_than=old["uid"])
        eventually(lambda: [each.name for each in sets.iterdir()] == ["v1-" + "0" * 16])
        eventually(lambda: programs_in_kernel().count("ct_egress") == 1)
    world.guarded.delete()
    assert not agent.metric("bailey_containers_bound_late_total")
    done = host("kubectl", "exec", "-n", "tenant", "worker", "-c", "main", "--", "sh", "-c", TRY)
    assert done.stdout.strip() == BOUND


@contextlib.contextmanager
def agent_down(world):
    old = world.agent.ready()["metadata"]["uid"]

    def select(value):
        world.cluster.patch(DAEMON_SET, {"spec": {"template": {"spec": {
            "nodeSelector": {"nowhere": value}}}}})

    select("true")
    eventually(lambda: not world.agent.pods())
    yield
    select(None)
    world.agent.ready(other_than=old)


def test_a_new_pod_while_the_agent_is_down(world):
    with agent_down(world):
        assert world.worker.run(TRY) == BOUND
        pod, audited = Pod(world.cluster, "tenant", "new"), Pod(world.cluster, "trial-1", "new")
        assert audited.ready().run(TRY) == FREE
        if FAILS_CLOSED:
            assert "agent is not running" in pod.refusal()
        else:
            assert pod.ready().run(TRY) == FREE
    assert pod.ready().run(TRY) == BOUND
    if not CURRENT:
        # There it depends on whether NRI was back when the kubelet made the container anew.
        assert world.agent.metric("bailey_pod_needs_restart", namespace="tenant",
                                  pod="new") == HAS_NRI
    # What was denied meanwhile is reported now.
    assert world.agent.events(pod="worker", target="/etc/private")
    pod.delete()
    audited.delete()


class Restarter:
    """A pod whose containers end at once, and so are started again and again."""

    # Before it runs any other program, the shell tries the denied file and its twin.
    FIRST = ("for name in private public; do true 2>&- </etc/$name && seen=\"$seen yes\" || "
             "seen=\"$seen no\"; done; echo $seen >>/out/runs")

    def __init__(self, world, namespace, count):
        mounts = [{"name": "out", "mountPath": "/out"}]
        self.pod = Pod(world.cluster, namespace, "restarter", declares=False,
                       volumes=[{"name": "out", "emptyDir": {}}],
                       containers=[container(f"c{number}", ["sh", "-c", self.FIRST],
                                             volumeMounts=mounts) for number in range(count)])
        self.file = Path(f"/var/lib/kubelet/pods/{self.pod.uid}/volumes/kubernetes.io~empty-dir/"
                         "out/runs")

    def runs(self):
        return self.file.read_text().splitlines() if self.file.exists() else []

    def await_more(self, count=1):
        before = len(self.runs())
        eventually(lambda: len(self.runs()) >= before + count)


@pytest.mark.whole
@pytest.mark.current
def test_none_of_50_containers_runs_unbound_whatever_befalls_the_agent(world):
    agent = world.agent
    assert agent.metric("bailey_node_fails_closed") == 2
    enforced, audited = Restarter(world, "tenant", 4), Restarter(world, "trial-1", 1)
    enforced.await_more(4)
    for _ in range(3):
        before = agent.pid()
        os.kill(before, signal.SIGKILL)
        eventually(lambda: agent.pid() != before)
        enforced.await_more(4)
    with agent_down(world):
        world.cluster.restart_containerd()
        assert "agent is not running" in enforced.pod.refusal()
        count = len(enforced.runs())
        audited.await_more(2)
        assert len(enforced.runs()) == count
    enforced.await_more(4)
    world.cluster.restart_containerd()
    enforced.await_more(4)
    old = agent.ready()["metadata"]["uid"]
    helm("upgrade", "--set=image.tag=first", "--force-conflicts")
    agent.ready(other_than=old)
    enforced.await_more(max(4, 50 - len(enforced.runs())))
    assert set(enforced.runs()) == {"no yes"} and set(audited.runs()) == {"yes yes"}
    assert not agent.metric("bailey_containers_bound_late_total", namespace="tenant")
    enforced.pod.delete()
    audited.pod.delete()


@pytest.mark.whole
def test_a_node_without_bpf_lsm_says_so_and_holds_the_network(world):
    # The next agent finds the pins as a kernel that refuses LSM programs would leave them.
    pins, before = next(Path("/sys/fs/bpf/bailey").iterdir()), world.agent.pid()
    os.symlink("turned off for a test", pins / "no_lsm")
    for link in pins.glob("lsm_*"):
        link.unlink()
    os.kill(before, signal.SIGKILL)
    eventually(lambda: world.agent.pid() != before)
    assert world.agent.metric("bailey_node_enforces") == 3
    assert world.agent.metric("bailey_pod_bound", pod="worker", status="unsupported") == 1
    refused = Pod(world.cluster, "tenant", "needy", restartPolicy="Never")
    pod = Pod(world.cluster, "tenant", "modest", "network").ready()
    assert "need BPF-LSM" in refused.refusal()
    assert pod.run(TRY) == "yes yes yes yes no"
    assert pod.curl(WITH_TOKEN, "https://api.example.test/") == "api.example.test"
    assert world.agent.metric("bailey_pod_bound", pod="modest", status="partial") == 1
