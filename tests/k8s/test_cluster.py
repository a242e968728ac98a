"""The chart on a real cluster. The tests share it, and go in order from install to uninstall."""

import contextlib
import json
import os
import re
import signal
import socket
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

import replicas
from cluster import (CONTAINERD_CONFIG, CURRENT, HAS_NRI, HOSTS, METADATA, NODE, PATIENCE, RESOLVER,
                     ROUTE, TOP, eventually, files_in, host, write)
from harness import REPOSITORY, processes_matching
from kernel import program_names
from workloads import Agent, Mocks, Pod, container, hanging_mount, shell_at

TOKEN = "the-real-token"
NET = {"net": {"allow": ["open.example.test", "web.site.svc.cluster.local", "192.0.2.11:80",
                         "[2001:db8::11]:80"]},
       "secrets": {"API_TOKEN": {"from": "file:/etc/bailey/secrets/token",
                                 "to": ["api.example.test"]}}}
POLICY = {"version": 1, "files": {"deny": ["/etc/private"]}, "exec": {"deny": ["tool"]}, **NET}
NAMESPACES = {"tenant": {"policy": "agent", "mode": "enforce", "choices": ["network"]},
              "legacy": {"policy": "agent", "mode": "enforce",
                         "choices": ["metadata-only", "no-egress"]},
              "site": {"policy": "no-egress", "mode": "enforce"},
              "trial-*": {"policy": "agent", "mode": "audit"}}
WITH_TOKEN = '-H "Authorization: Bearer $API_TOKEN"'
UNLISTED = HOSTS["unlisted.example.test"]

# One word for each: the denied file, its twin, the denied program, its twin, an unlisted address.
TRY = ("for try in 'cat /etc/private' 'cat /etc/public' /usr/bin/tool /usr/bin/other "
       f"'nc {UNLISTED} 80 -e /usr/bin/other'; do "
       "$try >/dev/null 2>&1 && printf 'yes ' || printf 'no '; done; echo")
BOUND, FREE = "no yes no yes no", "yes yes yes yes yes"
DAEMON_SET = "/apis/apps/v1/namespaces/bailey/daemonsets/bailey"
# On the current route the chart's defaults are left as they are.
ROUTE_VALUES = {} if CURRENT else {
    "baseRuntimeSpec": {"enabled": ROUTE == "base-spec", "restart": "restart-containerd"}}
FAILS_CLOSED = ROUTE != "nri"


def helm(verb, *words, chart="deploy/chart"):
    chart = [REPOSITORY / chart, "--values", TOP / "values"] if verb != "uninstall" else []
    host("helm", verb, "bailey", *chart, "--namespace=bailey", *words)


def programs_in_kernel():
    return [name for name in program_names() if re.match("ct_|pod_|seal_|bailey|file_open", name)]


def containerd_files():
    return files_in(CONTAINERD_CONFIG.parent)


def start_trying(pod):
    pod.run(f"(until [ -e /tmp/stop ]; do {TRY}; sleep 10; done; echo end)"
            ">/tmp/tries 2>&1 & true")


def check_tries(pod, expected):
    eventually(lambda: pod.run("touch /tmp/stop; tail -n 1 /tmp/tries") == "end")
    tries = [line.strip() for line in pod.run("cat /tmp/tries; rm /tmp/stop").splitlines()[:-1]]
    assert len(tries) > 3 and set(tries) == {expected} and pod.restarts() == 0


def start_veteran(cluster):
    """A pod that the first release has bound whole, or None.

    Under load that release at times took a container's mounts for runc's, and so held none of its
    file or exec rules. test_node.py shows that this one does not.
    """
    pod = Pod(cluster, "legacy", "veteran").ready()
    if pod.run(TRY) == BOUND:
        return pod
    pod.delete()
    return None


@pytest.fixture(scope="module")
def world(cluster):
    (TOP / "mocks").mkdir()
    mocks = Mocks()
    for name in "bailey", "legacy", "tenant", "site", "trial-1", "other", "wild":
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    early = Pod(cluster, "tenant", "early", declares=False).ready()
    assert early.run(TRY) == FREE
    cluster.request("POST", "/api/v1/namespaces/bailey/secrets",
                    {"metadata": {"name": "bailey-secrets"}, "stringData": {"token": TOKEN}})
    cluster.request("POST", "/api/v1/namespaces/bailey/configmaps",
                    {"metadata": {"name": "ca"}, "data": {"ca-certificates.crt": mocks.ca}})
    values = {
        "image": {"tag": "released", "pullPolicy": "Never"}, **ROUTE_VALUES,
        "namespaces": {"legacy": NAMESPACES["legacy"]},
        "policies": {"agent": json.dumps(POLICY), "network": {"version": 1, **NET}},
        "caConfigMap": "ca", "gvisor": {"enabled": True}}
    write(TOP / "values", values)
    config = containerd_files()
    helm("install", chart="build/k8s/released-chart")
    agent = Agent(cluster)
    old = agent.ready()["metadata"]["uid"]
    veteran = eventually(lambda: start_veteran(cluster))
    start_trying(veteran)
    if CURRENT:
        # With this in place from the start, the released hook could not have run.
        host("mount", "-o", "remount,bind,noexec", "/var")
    write(TOP / "values", {**values, "namespaces": NAMESPACES,
                           "image": {"tag": "first", "pullPolicy": "Never"}})
    helm("upgrade")
    agent.ready(other_than=old)
    sidecar = container("side", shell_at(7001))
    worker = Pod(cluster, "tenant", "worker", containers=[container("main"), sidecar])
    outsider = Pod(cluster, "other", "outsider", declares=False)
    return SimpleNamespace(cluster=cluster, mocks=mocks, agent=agent, early=early, config=config,
                           veteran=veteran, worker=worker.ready(), outsider=outsider.ready())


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


@pytest.mark.current
def test_a_sandbox_of_one_replica_is_used_through_the_other_until_it_has_drained(cluster):
    key = replicas.install(cluster)
    first, second = (replicas.Replica(cluster, number, key) for number in range(2))
    sandbox = first.create()
    path = f"/sandboxes/{sandbox['sandboxID']}"
    assert sandbox["sandboxID"].endswith("r0")
    eventually(lambda: second.api("GET", path)[0] == 200)
    assert second.shell(sandbox, "echo made >file; cat /etc/bailey/keys/keys; pwd") == (
        "/home/user\n")
    assert first.shell(sandbox, "cat file") == "made\n"
    assert second.send("GET", path, X_API_Key="e2b_" + "0" * 40)[0] == 401
    (cgroup,) = Path("/sys/fs/cgroup").glob(f"**/bailey-{sandbox['sandboxID'][:12]}")
    assert first.pod()["metadata"]["uid"].replace("-", "_") in str(cgroup)

    # A full replica passes a create on.
    other = first.create()
    assert eventually(first.create)["sandboxID"].endswith("r1")
    assert len(second.api("GET", "/v2/sandboxes")[1]) == 3
    assert second.api("DELETE", f"/sandboxes/{other['sandboxID']}")[0] == 204

    old = first.pod()["metadata"]["uid"]
    cluster.request("DELETE", first.path)
    eventually(lambda: "stops when none is left" in cluster.get(f"{first.path}/log"))
    eventually(lambda: replicas.endpoints(cluster) == {second.address})
    assert first.create()["sandboxID"].endswith("r1")
    assert second.shell(sandbox, "cat file") == "made\n"
    assert second.api("DELETE", path)[0] == 204
    eventually(lambda: first.pod()["metadata"]["uid"] != old)
    assert not cgroup.exists()
    cluster.request("DELETE",
                    f"/apis/apps/v1/namespaces/{replicas.NAMESPACE}/statefulsets/{replicas.NAME}")
    cluster.request("DELETE", f"{replicas.PODS}?gracePeriodSeconds=1")
    eventually(lambda: not cluster.get(replicas.PODS)["items"])


def test_uninstalling_removes_every_hook_pin_and_file(world):
    nginx = world.cluster.get("/api/v1/namespaces/site/pods")["items"][0]["status"]
    assert [(each["ready"], each["restartCount"]) for each in nginx["containerStatuses"]] == [
        (True, 0)]
    assert urllib.request.urlopen(f"http://{nginx['podIP']}/").read() == b"welcome"
    assert programs_in_kernel()
    helm("uninstall")
    assert not world.agent.pods()
    left = [path for folder in ("/run", "/var/lib", "/sys/fs/bpf", "/sys/fs/cgroup",
                                "/etc", "/opt") for path in Path(folder).glob("*bailey*")]
    assert left == [] and containerd_files() == world.config
    eventually(lambda: not programs_in_kernel())
    assert world.worker.run(TRY) == FREE
    assert f"{RESOLVER}:53" in world.worker.run("nslookup unlisted.example.test.")
    assert world.worker.curl("http://unlisted.example.test/") == "unlisted.example.test"
    assert Pod(world.cluster, "tenant", "after", declares=False).ready().run(TRY) == FREE
