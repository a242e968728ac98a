"""What the values become, those of the first release included."""

import shutil

import pytest
import yaml

from charts import ALL_ON, CHART, REPOSITORY, arguments, helm, pod_of, render

SELECTOR = {"app.kubernetes.io/name": "bailey", "app.kubernetes.io/instance": "bailey",
            "app.kubernetes.io/component": "node"}


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """With --reuse-values, helm puts the old release's defaults in place of the new chart's."""
    chart = shutil.copytree(CHART, tmp_path_factory.mktemp("upgraded") / "chart")
    shutil.copy(REPOSITORY / "tests/compat/chart-values-1.yaml", chart / "values.yaml")
    return chart


def test_an_upgrade_that_reuses_values_changes_no_setting(upgraded):
    objects = render({}, chart=upgraded)
    assert arguments(objects) == [
        "--namespace=guard", "--daemon-set=bailey", "--metrics=$(POD_IP):9464", "--exempt=",
        "--cluster-domain=cluster.local", "--cri=/run/containerd/containerd.sock",
        "--nri=/run/nri/nri.sock", "--containerd-config=/etc/containerd/config.toml",
        "--restart=systemctl restart containerd"]
    assert objects["DaemonSet/bailey"]["spec"]["selector"] == {"matchLabels": SELECTOR}
    assert set(objects) == set(render({}))


def test_such_an_upgrade_can_turn_the_new_objects_on(upgraded):
    old, new = render(ALL_ON, chart=upgraded), render(ALL_ON)
    assert [name for name in new if old[name] != new[name]] == ["DaemonSet/bailey"]


@pytest.mark.parametrize("values, argument", [
    ("exemptNamespaces={a,7}", "--exempt=a,7"), ({"exemptNamespaces": "a,b"}, "--exempt=a,b"),
    ("exemptNamespaces=null", "--exempt="), ("logAllowed=1", "--log-allowed"),
    ({"metrics": {"port": "9000"}}, "--metrics=$(POD_IP):9000"),
    ("nri.enabled=false,nri.socket=null", "--nri=off"),
    ("baseRuntimeSpec.restart=null", "--restart="),
    ({"baseRuntimeSpec": {"restart": "kill $(pidof a): b"}}, "--restart=kill $$(pidof a): b"),
    ("runtimeHandlers={a,b}", "--runtime-handlers=a,b"),
    ("gateway.memory=2Gi", "--gateway-memory=2Gi")])
def test_the_agents_arguments(values, argument):
    assert argument in arguments(render(values))


@pytest.mark.parametrize("value, flags", [
    ("auto", ["--try-base-runtime-spec"]),
    *((value, ["--base-runtime-spec"]) for value in (True, "true", 1)),
    *((value, []) for value in (False, None, "", 0))])
def test_the_base_spec(value, flags):
    given = arguments(render({"baseRuntimeSpec": {"enabled": value}}))
    assert [each for each in given if "runtime-spec" in each] == flags


def test_every_value_that_is_not_needed_can_be_null():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    needed = {"image", "image.repository", "secretName", "nri", "nri.enabled", "metrics",
              "metrics.port"}
    inner = [f"{key}.{name}" for key, value in values.items() if isinstance(value, dict)
             for name in value if key != "nodeSelector"]
    for names in values, inner:
        objects = render(",".join(f"{name}=null" for name in names if name not in needed))
        assert "nil" not in str(objects) and "--nri=off" not in arguments(objects)
        assert objects["ConfigMap/bailey"]["data"] == {"namespaces.yaml": "{}\n"}


def test_an_empty_value_may_be_of_another_kind():
    assert render({"env": {}, "namespaces": [], "image": {"pullSecrets": ""}}) == render({})


def test_policies_and_bindings_reach_the_agent_as_written():
    namespaces = {"a": {"policy": 2024, "mode": "audit", "choices": "map", "privileged": "true"}}
    mapped, text = {"version": 1, "use": [".part.yaml"]}, "# {{ kept }}\nversion: 1\n"
    data = render({"namespaces": namespaces, "image": {"tag": 1.5}, "policies": {
        "2024": text, "map": mapped, ".part": text}})["ConfigMap/bailey"]["data"]
    assert yaml.safe_load(data["namespaces.yaml"]) == namespaces
    assert yaml.safe_load(data["map.yaml"]) == mapped
    assert data["2024.yaml"] == data[".part.yaml"] == text


def test_labels_annotations_affinity_and_the_update_strategy():
    nodes = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}}
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}}
    objects = render(ALL_ON | {
        "labels": {"team": "a", "tier": "1", "bare": ""}, "podLabels": {"tier": "2"},
        "annotations": {"set": "x: y"}, "podAnnotations": {"pod": "true"},
        "affinity": {"nodeAffinity": nodes}, "updateStrategy": strategy}, kubernetes="1.29.0")
    agents, job = objects["DaemonSet/bailey"], objects["Job/bailey-uninstall"]["spec"]["template"]
    for each in *objects.values(), job:
        assert each["metadata"]["labels"].items() >= {"team": "a", "tier": "1", "bare": ""}.items()
    assert agents["metadata"]["annotations"] == {"set": "x: y"}
    assert agents["spec"]["selector"] == {"matchLabels": SELECTOR}
    assert agents["spec"]["updateStrategy"] == strategy
    assert pod_of(objects)["metadata"] == {
        "labels": SELECTOR | {"team": "a", "tier": "2", "bare": ""},
        "annotations": {"pod": "true",
                        "container.apparmor.security.beta.kubernetes.io/agent": "unconfined"}}
    assert pod_of(objects)["spec"]["affinity"] == job["spec"]["affinity"] == {"nodeAffinity": nodes}


def notes(values, **options):
    done = helm("install", values, "--dry-run=client", **options)
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split("\nNOTES:\n")[1].split())


@pytest.mark.parametrize("values, said, unsaid", [
    ({}, "uses NRI alone", "WARNING"),
    ("baseRuntimeSpec.enabled=true", "the agent is not ready", "NRI alone"),
    ("nri.enabled=false", "since NRI is off", "NRI alone"),
    ("baseRuntimeSpec.enabled=false", "WARNING: no node fails closed", "RESTARTS")])
def test_the_notes_say_when_a_node_fails_open(values, said, unsaid):
    text = notes(values)
    assert said in text and unsaid not in text and "bailey_node_fails_closed is 0" in text
    assert ("RESTARTS CONTAINERD ONCE" in text) == ("WARNING" not in text)


def test_the_notes_say_what_is_bound(upgraded):
    web = "namespaces.web.policy=no-egress,namespaces.web.mode=audit"
    assert "Nothing is bound" in notes({})
    assert "web: no-egress (audit)" in notes(web, chart=upgraded)
    assert "`namespaces` is ignored" in notes(f"{web},existingConfigMap=own")


def test_only_gke_gets_a_quota_for_the_agents_priority_class():
    gke = "v1.34.1-gke.1829001"
    (scope,) = render({}, gke)["ResourceQuota/bailey"]["spec"]["scopeSelector"]["matchExpressions"]
    assert scope["values"] == [pod_of(render({}, gke))["spec"]["priorityClassName"]]
    assert "ResourceQuota/bailey" not in {*render({}), *render("priorityClassName=high", gke)}


def test_baileyds_replicas_know_each_other_by_name_and_have_time_to_drain():
    assert not any("sandboxes" in name for name in render({}))
    objects = render({"baileyd": {"enabled": True, "behindProxy": True, "replicas": 3,
                                  "drainSeconds": 90, "storage": "5Gi"}})
    replicas = objects["StatefulSet/bailey-sandboxes"]["spec"]
    pod = replicas["template"]
    names = [f"bailey-sandboxes-{number}.{replicas['serviceName']}.guard.svc.cluster.local:8080"
             for number in range(3)]
    assert {f"--replicas={','.join(names)}", "--drain=90s", "--behind-proxy"} <= set(
        pod["spec"]["containers"][0]["args"])
    assert pod["spec"]["terminationGracePeriodSeconds"] > 90
    assert [each["metadata"]["name"] for each in replicas["volumeClaimTemplates"]] == ["data"]
    selecting = {name for name, each in objects.items() if name.startswith("Service/")
                 and each["spec"]["selector"].items() <= pod["metadata"]["labels"].items()}
    assert selecting == {"Service/bailey-sandboxes", f"Service/{replicas['serviceName']}"}
