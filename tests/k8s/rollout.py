"""The chart and the pods that the cluster's tests share, and what those pods try."""

import json
import re
from types import SimpleNamespace

from cluster import (CONTAINERD_CONFIG, CURRENT, HOSTS, ROUTE, TOP, eventually, files_in, host,
                     write)
from harness import REPOSITORY
from kernel import program_names
from workloads import Agent, Mocks, Pod, container, shell_at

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


def roll_out(cluster):
    """Installs the first release's chart, and upgrades from it."""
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
