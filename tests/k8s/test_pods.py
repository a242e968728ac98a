"""What the chart does to pods of each kind."""

import contextlib
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from cluster import CURRENT, HAS_NRI, METADATA, NODE, PATIENCE, ROUTE, TOP, eventually, host
from harness import REPOSITORY, processes_matching
from rollout import (BOUND, FAILS_CLOSED, FREE, NAMESPACES, TOKEN, TRY, UNLISTED, WITH_TOKEN,
                     check_tries, containerd_files)
from workloads import Pod, container, hanging_mount, shell_at


def check_egress(world, pod):
    path = f"/{pod.name}"
    assert pod.curl(WITH_TOKEN, f"https://api.example.test{path}") == "api.example.test"
    assert pod.curl(WITH_TOKEN, f"https://open.example.test{path}") == "open.example.test"
    assert pod.curl(f"http://192.0.2.11{path}") == "open.example.test"
    assert pod.curl(f"https://unlisted.example.test{path}") == "failed 6"
    assert [pod.curl(f"http://{to}{path}") for to in (UNLISTED, METADATA)] == ["failed 7"] * 2
    placeholder = f"bailey_API_TOKEN_{pod.uid}"
    assert [(name, token) for name, _, _, token in world.mocks.calls_to(path)] == [
        ("api.example.test", f"Bearer {TOKEN}"), ("open.example.test", f"Bearer {placeholder}"),
        ("open.example.test", None)]
    assert pod.curl("-6", "https://open.example.test/") == "open.example.test"
    assert pod.curl("http://[2001:db8::11]/") == "open.example.test"
    assert pod.curl("http://[2001:db8::12]/") == "failed 7"
    assert TOKEN not in pod.run("cat /proc/*/environ /etc/bailey/trust/*")


def test_a_pod_that_the_released_chart_bound_stays_bound_through_the_upgrade(world):
    check_tries(world.veteran, BOUND)
    assert world.agent.events(pod="veteran", operation="adopt")
    assert world.veteran.curl(WITH_TOKEN, "https://api.example.test/veteran") == "api.example.test"
    assert world.mocks.calls_to("/veteran")[0][3] == f"Bearer {TOKEN}"
    assert world.veteran.curl(f"http://{METADATA}/") == "failed 7"
    world.veteran.delete()


def test_the_node_says_whether_it_fails_closed(world):
    assert [world.agent.metric("bailey_node_fails_closed", during=when)
            for when in ("agent-down", "reboot")] == [FAILS_CLOSED] * 2
    assert world.agent.metric("bailey_node_ready") == 1
    changed = {path.name for path, text in containerd_files().items()
               if world.config.get(path) != text and path.suffix == ".toml"}
    assert changed == {"current": {"zz-bailey.toml"}, "nri": set()}.get(ROUTE, {"config.toml"})
    assert Path("/etc/bailey-node/hook").exists() == CURRENT


def test_a_pod_is_denied_a_file_a_program_a_host_and_metadata(world):
    assert world.worker.run(TRY) == world.worker.run(TRY, port=7001) == BOUND
    check_egress(world, world.worker)
    # To the servers, and to network policies, it is the pod that calls.
    assert {call[2] for call in world.mocks.calls_to("/worker")} == {world.worker.address}
    assert "unlisted" not in (TOP / "coredns.log").read_text()


def test_a_lookup_cannot_carry_data_past_the_gateway(world):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as resolver, \
            socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as errors:
        resolver.bind((UNLISTED, 53))
        errors.bind((UNLISTED, 0))
        assert "NXDOMAIN" in world.worker.run(f"nslookup stolen.test. {UNLISTED}")
        assert "198.18." in world.worker.run(f"nslookup -type=a open.example.test. {UNLISTED}")
        # The error for an answer that nobody takes would quote it. A long query is in fragments.
        assert world.worker.run(f"query {UNLISTED} 29; query {UNLISTED} 4000") == "ok\nEPERM"
        eventually(lambda: len(world.agent.events(target="stolen.test")) == 3)
        assert world.outsider.run(f"query {UNLISTED} 4000") == "ok"
        query, sender = resolver.recvfrom(100)
        assert sender[0] == world.outsider.address
        resolver.sendto(query, sender)
        error, sender = errors.recvfrom(200)
        assert sender[0] == world.outsider.address and b"stolen" in error


def test_a_resolver_on_the_metadata_address_is_reached_only_through_the_gateway(world):
    dns = {"dnsPolicy": "None", "dnsConfig": {"nameservers": [METADATA]}}
    listed, relayed, closed = pods = [Pod(world.cluster, "legacy", policy, policy, **dns)
                                      for policy in ("agent", "metadata-only", "no-egress")]
    for pod in pods:
        assert pod.ready().curl(f"http://{METADATA}/by-resolver") == "failed 7"
        assert pod.curl(f"https://{METADATA}/by-resolver") == "failed 7"
    assert not world.mocks.calls_to("/by-resolver")
    assert listed.curl("http://open.example.test/") == "open.example.test"
    assert listed.curl("http://not-listed.test/") == "failed 6"
    assert closed.curl("http://open.example.test/ http://not-listed.test/") == "failed 6"
    assert "not-listed" not in (TOP / "coredns.log").read_text()
    # With no net section every name has its real records.
    assert UNLISTED in relayed.run("nslookup -type=a unlisted.example.test.")
    assert "80 open.example.test" in relayed.run("nslookup -type=srv _http._tcp.example.test.")
    assert "NXDOMAIN" in relayed.run("nslookup -type=a missing.test.")
    assert relayed.curl("http://unlisted.example.test/") == "unlisted.example.test"
    # The mock logs each query's id, which here is the letters "id".
    query = r"\0\33id\1\0\0\1\0\0\0\0\0\0\4mark\4test\0\0\20\0\1"
    send, logged = f"(printf '{query}'; sleep 5) | nc {METADATA} 53", '26980 "TXT IN mark.test'
    assert "mark" in listed.run(send) and "mark" in relayed.run(send)
    assert logged not in (TOP / "coredns.log").read_text()
    world.outsider.run(send)
    eventually(lambda: logged in (TOP / "coredns.log").read_text())
    for pod in pods:
        pod.delete()


def test_a_gateway_that_runs_out_of_memory_is_killed_alone(world):
    cgroup = Path(f"/sys/fs/cgroup/bailey/bailey-gateway-{world.worker.uid}")
    gateway, agent = (cgroup / "cgroup.procs").read_text(), world.agent.pid()
    assert "bailey-gateway" in Path(f"/proc/{int(gateway)}/cmdline").read_text()
    assert (cgroup / "memory.max").read_text() == f"{128 << 20}\n"
    (cgroup / "memory.max").write_text("4096")
    eventually(lambda: "oom_kill 0" not in (cgroup / "memory.events").read_text())
    assert world.worker.run(TRY) == BOUND
    (cgroup / "memory.max").write_text("128M")
    eventually(lambda: world.worker.curl("http://open.example.test/") == "open.example.test")
    assert (cgroup / "cgroup.procs").read_text() != gateway and world.agent.pid() == agent


@pytest.mark.current
def test_a_pod_with_a_user_namespace_and_a_host_port_is_bound(world):
    ports = [{"containerPort": 7000, "hostPort": 7700}]
    pod = Pod(world.cluster, "tenant", "mapped", hostUsers=False,
              containers=[container("main", ports=ports)]).ready()
    assert pod.run("cat /proc/self/uid_map").split()[1] != "0"
    assert pod.run(TRY) == BOUND
    check_egress(world, pod)
    pod.address = NODE
    assert pod.run(TRY, port=7700) == BOUND
    assert not world.agent.metric("bailey_containers_bound_late_total", pod="mapped")
    pod.delete()


def test_kubectl_exec_obeys_the_same_policy(world):
    script = f"{TRY}; curl -s {WITH_TOKEN} https://api.example.test/exec"
    done = host("kubectl", "exec", "-n", "tenant", "worker", "-c", "main", "--", "sh", "-c", script)
    assert done.stdout.split() == [*BOUND.split(), "api.example.test"]
    assert world.mocks.calls_to("/exec")[0][3] == f"Bearer {TOKEN}"


def test_a_pod_in_another_namespace_is_untouched(world):
    assert world.outsider.run(TRY) == FREE
    assert world.outsider.curl("http://unlisted.example.test/") == "unlisted.example.test"
    assert world.outsider.curl("http://[2001:db8::12]/") == "unlisted.example.test"
    assert world.outsider.curl(f"http://{METADATA}/") == "metadata"
    assert world.outsider.run("env | grep -c -e bailey; ls /sys/class/net; ulimit -n") == \
        f"0\neth0\nlo\n{world.early.run('ulimit -n')}"
    assert not world.agent.metric("bailey_pod_bound", namespace="other")


def test_events_and_metrics_name_the_namespace_pod_and_container(world):
    where = {"namespace": "tenant", "pod": "worker", "container": "side", "policy": "agent"}
    eventually(lambda: world.agent.metric("bailey_verdicts_total", verdict="deny", **where) == 3)
    assert {(event["kind"], event["target"], event["rule"])
            for event in world.agent.events(verdict="deny", **where)} == {
        ("file", "/etc/private", "agent.yaml:1"), ("exec", "/usr/bin/tool", "agent.yaml:1"),
        ("connect", f"{UNLISTED}:80", "default-deny")}
    eventually(lambda: world.agent.metric("bailey_secret_uses_total", pod="worker") == 2)
    assert world.agent.metric("bailey_pod_bound", pod="worker", status="enforced") == 1
    assert world.agent.metric("bailey_node_enforces") == 5
    assert world.agent.metric("bailey_route_active", route="nri") == HAS_NRI
    denial = {"pod": "worker", "kind": "file", "verdict": "deny", "rule": "agent.yaml:1"}
    assert world.agent.metric("bailey_denials_total", **denial) == len(world.agent.events(**denial))
    assert not world.agent.metric("bailey_pod_unbound")
    assert not world.agent.metric("bailey_containers_bound_late_total", pod="worker")
    assert not world.agent.events(target="open.example.test.tenant.svc.cluster.local")
    assert TOKEN not in world.agent.log() + world.agent.fetch("/metrics")
    host("promtool", "check", "metrics", input=world.agent.fetch("/metrics"))
    rules = REPOSITORY / "deploy/node-alerts.yaml"
    host("promtool", "check", "rules", rules)
    assert set(re.findall(r"bailey_\w+", rules.read_text())) <= set(
        re.findall(r"^# TYPE (bailey_\w+)", world.agent.fetch("/metrics"), re.M))


def test_a_pod_from_before_the_install_is_bound_and_needs_a_restart(world):
    assert world.early.run(TRY) == BOUND
    assert world.early.curl("http://open.example.test/") == "open.example.test"
    assert world.early.restarts() == 0
    assert world.agent.metric("bailey_containers_bound_late_total", pod="early") == 1
    assert [world.agent.metric("bailey_pod_needs_restart", pod=name)
            for name in ("early", "worker")] == [1, 0]
    assert world.agent.events(pod="early", target="needs-restart")
    world.early.delete()


def test_nginx_stays_ready_and_serves_under_default_deny(world):
    probe = {"httpGet": {"path": "/", "port": 80}, "periodSeconds": 5, "timeoutSeconds": 30}
    labels = {"app": "web"}
    nginx = container("nginx", ["nginx", "-g", "daemon off;"], readinessProbe=probe,
                      livenessProbe={**probe, "initialDelaySeconds": 10})
    world.cluster.request("POST", "/apis/apps/v1/namespaces/site/deployments", {
        "metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels}, "spec": {"containers": [nginx]}}}})
    for name in "web", "other":
        world.cluster.request("POST", "/api/v1/namespaces/site/services", {
            "metadata": {"name": name},
            "spec": {"clusterIP": "None", "selector": labels, "ports": [{"port": 80}]}})
    eventually(lambda: world.outsider.curl("http://other.site/") == "welcome")
    for name in "web.site", "web.site.svc.cluster.local":
        eventually(lambda: world.worker.curl(f"http://{name}/") == "welcome")
    assert world.worker.curl("http://other.site/") == "failed 6"
    done = host("kubectl", "exec", "-n", "site", "deployment/web", "--", "sh", "-c", TRY)
    assert done.stdout.strip() == "yes yes yes yes no"


@pytest.mark.optional
def test_a_gvisor_pod_has_the_same_egress(world):
    pod = Pod(world.cluster, "tenant", "guarded", "network", runtimeClassName="gvisor").ready()
    assert "gVisor" in pod.run("dmesg")
    check_egress(world, pod)
    assert pod.curl("http://web.site/") == "welcome"
    eventually(lambda: world.agent.events(pod="guarded", container="main", rule="metadata"))
    assert not world.agent.metric("bailey_containers_bound_late_total", pod="guarded")
    world.guarded = pod
    if not os.environ.get("WHOLE"):
        pod.delete()


@pytest.mark.optional
def test_init_containers_and_brief_ones_are_bound_from_the_start(world):
    names = [f"brief-{number}" for number in range(5)]
    reading = ["busybox", "cat", "/etc/private", "/etc/public"]
    first = [container(name, reading) for name in names[2:]]
    pod = Pod(world.cluster, "tenant", "brief", restartPolicy="Never", containers=first,
              initContainers=[container(name, ["sh", "-c", TRY]) for name in names[:2]])
    eventually(lambda: pod.status["phase"] == "Failed")
    assert [pod.log(name).strip() for name in names[:2]] == [BOUND] * 2
    for name in names[2:]:
        assert sorted(pod.log(name).splitlines()) == [
            "cat: can't open '/etc/private': Permission denied", "public"]
    eventually(lambda: world.agent.metric("bailey_verdicts_total", pod="brief", kind="file") == 5)
    pod.delete()


@pytest.mark.optional
def test_a_pod_that_resists_is_bound_and_tightened(world):
    """Its namespace is bound only after it has arranged itself."""
    ports = {"headless": 7000, "hanging": 7001, "long": 7002, "loop": 7003}
    containers = [container(name, ["headless"] * (name == "headless") + shell_at(port))
                  for name, port in ports.items()]
    if os.environ.get("WHOLE"):
        # containerd refuses to send a status that holds all of these, escaped, twice.
        ports["large"] = 7004
        copies = [{"name": f"V{number}", "value": "$(SEED)" * 100} for number in range(15)]
        containers.append(container("large", ["busybox", "env", "-i", "PATH=/usr/bin",
                                              *shell_at(7004)],
                                    env=[{"name": "SEED", "value": "<" * 1000}, *copies]))
    pod = Pod(world.cluster, "wild", "stubborn", declares=False, containers=containers).ready()
    for port in ports.values():
        assert eventually(lambda: pod.run(TRY, port)) == FREE
    assert not os.path.exists(f"/proc/{pod.pid('headless')}/root")
    pod.run("cd /usr/bin; rm tool; ln -s turn tool; ln -s tool turn", ports["loop"])
    pod.run(f"rm /usr/bin/tool; ln -s {'x' * 300} /usr/bin/tool", ports["long"])
    pod.run("mkdir -p /usr/local/sbin", ports["hanging"])

    def bind(policy):
        world.agent.configure(
            namespaces={**NAMESPACES, "wild": {"policy": policy, "mode": "enforce"}})

    def limit(name):
        events = world.agent.events(pod="stubborn", container=name, target="partial")
        return events and events[0]["error"]

    with contextlib.ExitStack() as stack:
        # No program starts once every file is denied, so these shells are started before.
        shells = {name: stack.enter_context(socket.create_connection(
            (pod.address, ports[name]), PATIENCE).makefile("rw")) for name in ("hanging", "long")}

        def reads(name):
            print("read _ 2>&- </etc/public && echo yes || echo no", file=shells[name], flush=True)
            return shells[name].readline().strip()

        stack.enter_context(hanging_mount(pod.pid("hanging"), "/usr/local/sbin"))
        bind("network")
        eventually(lambda: pod.run(TRY) == "yes yes yes yes no")
        eventually(lambda: pod.curl("http://open.example.test/") == "open.example.test")
        assert [reads(name) for name in shells] == ["yes", "yes"]
        bind("agent")
        for name in ports.keys() - shells.keys():
            eventually(lambda: pod.run(TRY, ports[name]) == BOUND)
        assert "loop of symlinks" in eventually(lambda: limit("loop"))
        assert pod.run("for name in tool turn other; do rm /usr/bin/$name 2>/dev/null; echo $?; "
                       "done", ports["loop"]).split() == ["1", "1", "0"]
        for name, cause in ("hanging", "no answer"), ("long", "too long"):
            assert re.search(f"{cause}.*every file is denied", eventually(lambda: limit(name)))
            assert reads(name) == "no"
            eventually(lambda: world.agent.events(container=name, target="/etc/public",
                                                  verdict="deny", rule="baseline:unresolved"))
        assert not limit("headless") and pod.restarts() == 0
        eventually(lambda: world.agent.metric("bailey_pod_bound", pod="stubborn", status="partial"))
        assert world.worker.run(TRY) == BOUND
    if os.environ.get("WHOLE"):
        # With the mount's device closed, a lookup there fails at once, and the mount can go.
        host("nsenter", "-m", "-t", pod.pid("hanging"), "/usr/bin/busybox", "umount", "-l",
             "/usr/local/sbin")
        eventually(lambda: pod.run(TRY, ports["hanging"]) == BOUND)
    # runc 1.4 does not end a container whose first thread has exited.
    os.kill(pod.pid("headless"), signal.SIGKILL)
    pod.delete()


@pytest.mark.optional
def test_a_virtual_machine_is_refused_by_its_runtime_handler(world):
    causes = {"kata-qemu": "starts a virtual machine", "secure": "is io.containerd.other.v2"}
    for name in causes:
        world.cluster.request("POST", "/apis/node.k8s.io/v1/runtimeclasses",
                              {"metadata": {"name": name}, "handler": name})
    pods = [Pod(world.cluster, "tenant", name, runtimeClassName=name, restartPolicy="Never")
            for name in causes]
    twin = Pod(world.cluster, "other", "twin", declares=False, runtimeClassName="kata-qemu")
    for pod in pods:
        assert causes[pod.name] in pod.refusal()
        # NRI refuses before there is a container for a runtime to start without the hook.
        assert ("waiting" in pod.status["containerStatuses"][0]["state"]) == HAS_NRI
    assert twin.ready().run(TRY) == FREE
    for pod in *pods, twin:
        world.cluster.request("DELETE", pod.path)


def test_the_nri_plugin_is_confined_like_the_metrics_server(world):
    def confinement(pid):
        return re.findall(r"^(?:Uid|Gid|Groups|CapEff|CapPrm|NoNewPrivs|Seccomp\w*):.*",
                          Path(f"/proc/{pid}/status").read_text(), re.M)

    [frontend] = processes_matching("bailey-metrics")
    plugins = processes_matching("bailey-nri")
    assert [confinement(pid) for pid in plugins] == [confinement(frontend)] * HAS_NRI
    assert "Uid:" + "\t2147483000" * 4 in confinement(frontend)


@pytest.mark.whole
def test_a_pod_cannot_opt_out_and_says_why_it_does_not_start(world):
    once = {"restartPolicy": "Never"}
    admin = container("main", securityContext={"capabilities": {"add": ["NET_ADMIN"]}})
    pods = {
        "asks for 'no-egress', and its namespace permits only 'agent' and":
            Pod(world.cluster, "tenant", "choosy", "no-egress", **once),
        "it could go round the policy": Pod(world.cluster, "tenant", "admin", **once,
                                            containers=[admin]),
        "a pod with hostNetwork cannot have": Pod(world.cluster, "tenant", "hosted", **once,
                                                  hostNetwork=True),
        "does not see a gVisor container": Pod(world.cluster, "tenant", "unseen", **once,
                                               runtimeClassName="gvisor")}
    for cause, pod in pods.items():
        assert cause in pod.refusal().replace("\\", "")
    assert "its namespace permits only" in host("kubectl", "describe", "-n", "tenant",
                                                "pod/choosy").stdout
    for pod in pods.values():
        eventually(lambda: world.agent.metric("bailey_containers_refused_total", pod=pod.name) == 1)
        pod.delete()
