"""What the chart refuses, each beside the nearest thing that it accepts."""

import json
import shutil

import pytest
import yaml

from charts import CHART, refusal, render


def bound(namespace="web", **keys):
    return {"namespaces": {namespace: {"policy": "no-egress", "mode": "enforce", **keys}}}


def policy(name, text="version: 1"):
    return {"policies": {name: text}}


SURGE, UNAVAILABLE = (f"updateStrategy.rollingUpdate.max{key}" for key in ("Surge", "Unavailable"))
TWINS = [
    ("baseRuntimeSpec.enable=true", "baseRuntimeSpec.enabled=true", "baseRuntimeSpec enable"),
    ("baseRuntimeSpec.enabled=always", "baseRuntimeSpec.enabled=auto", "enabled auto"),
    ({"baseRuntimeSpec": {"enabled": "false"}}, {"baseRuntimeSpec": {"enabled": False}}, "enabled"),
    ({"logAllowed": "false"}, {"logAllowed": "true"}, "logAllowed"),
    ({"namespace": {}}, {"namespaces": {}}, "namespace"),
    ("resources.limit.memory=1Gi", "resources.limits.memory=1Gi", "resources limit"),
    ("affinity.nodeAfinity.a=b", "affinity.nodeAffinity.a=b", "nodeAfinity"),
    ("image.pullSecrets[0]=key", "image.pullSecrets[0].name=key", "pullSecrets object"),
    ("env.NO_PROXY=a", "env[0].name=NO_PROXY,env[0].value=a", "env array"),
    ("metrics.port=65536", "metrics.port=65535", "port"),
    ("metrics.port=null", "containerd=null", "metrics port"),
    ("serviceMonitor.interval=30", "serviceMonitor.interval=30s", "interval"),
    (bound(mode="enforced"), bound(mode="audit"), "web mode audit enforce"),
    (bound(privileged="yes"), bound(privileged=True), "web privileged"),
    (bound(choice="no-egress"), bound(choices="no-egress"), "web choice"),
    ({"namespaces": {"web": {"policy": "no-egress"}}}, bound(), "web mode"),
    ({"namespaces": {"web": "no-egress"}}, bound(), "web object"),
    (bound(policy="mine"), bound(policy="mine") | policy("mine"),
     'namespaces.web.policy "mine" metadata-only, no-egress'),
    (bound(choices=["metadata-only", "mine"]), bound(choices=["metadata-only"]),
     'namespaces.web.choices "mine"'),
    (bound(choices="mine"), bound(choices=None), 'namespaces.web.choices "mine"'),
    (bound(choices=""), bound(choices=[]), 'namespaces.web.choices ""'),
    (bound() | policy("no-egress", None), bound() | policy("metadata-only", None), '"no-egress"'),
    (bound(policy=".part") | policy(".part"), policy(".part"), '".part"'),
    (bound("kube-system"), bound("kube-*"), "kube-system exempt boot"),
    (bound("guard"), bound("guard-1"), "guard exempt release's"),
    (bound() | {"exemptNamespaces": ["web"]}, bound() | {"exemptNamespaces": ["webs"]},
     "web exemptNamespaces"),
    (bound() | {"exemptNamespaces": "a,web"}, bound() | {"exemptNamespaces": "a,b"},
     "web exemptNamespaces"),
    (bound("*"), bound("a*"), '"*" namespace'),
    (bound("*-web"), bound("web-*"), '"*-web" namespace'),
    (bound("Web"), bound("web"), '"Web" namespace'),
    (bound("a" * 64), bound("a" * 63 + "*"), "namespace"),
    (policy("my.policy"), policy("My_policy-1"), '"my.policy" name'),
    (policy("a" * 64), policy("a" * 63), "63"),
    (policy("namespaces"), policy("namespace"), "namespaces.yaml"),
    (policy("mine", ""), policy("mine", {"version": 1}), "policies.mine empty"),
    (policy("mine", ["version"]), policy("mine"), "mine string"),
    (bound(policy="mine", mode="enforced"),
     bound(policy="mine", mode="enforced") | {"existingConfigMap": "own"}, "mode"),
    ("nri.enabled=false,baseRuntimeSpec.enabled=false", "nri.enabled=false",
     "NRI baseRuntimeSpec.enabled"),
    ("nri.socket=off,baseRuntimeSpec.enabled=null", "nri.socket=off,baseRuntimeSpec.enabled=true",
     "NRI baseRuntimeSpec.enabled"),
    ("baileyd.enabled=true", "baileyd.enabled=true,baileyd.tlsSecret=tls", "tlsSecret behindProxy"),
    ("baileyd.enabled=true,baileyd.behindProxy=true,baileyd.replicas=0",
     "baileyd.enabled=true,baileyd.behindProxy=true,baileyd.replicas=1", "replicas"),
    ("gateway.memory=15Mi", "gateway.memory=16Mi", "gateway.memory 16Mi"),
    ("gateway.memory=128M", "gateway.memory=100Mi", "gateway.memory 128M"),
    ("gateway.memory=0.5Gi", "gateway.memory=1Gi", "gateway.memory whole"),
    ("gateway.memory=0", "gateway.memory=null", "gateway memory"),
    (f"{SURGE}=1", f"{SURGE}=0", "maxSurge two agents"),
    (f"{SURGE}=10%", f"{SURGE}=0%,{UNAVAILABLE}=10%", "maxSurge two agents"),
    (f"{UNAVAILABLE}=0", f"{UNAVAILABLE}=2", "maxUnavailable OnDelete"),
    ("updateStrategy.type=Recreate", "updateStrategy.type=OnDelete", "type RollingUpdate"),
    ("podAnnotations.a=true", "podAnnotations.a=yes", "podAnnotations string"),
    ({"podLabels": {"app.kubernetes.io/name": "a"}},
     {"podLabels": {"app.kubernetes.io/part-of": "a"}}, "podLabels app.kubernetes.io/name"),
    ({"dashboard": {"labels": {"app.kubernetes.io/instance": "a"}}},
     {"dashboard": {"labels": {"instance": "a"}}}, "dashboard.labels app.kubernetes.io/instance"),
    ("prometheusRule.enabled=true,prometheusRule.disabledAlerts={BaileyPodsUnbound}",
     "prometheusRule.enabled=true,prometheusRule.disabledAlerts={BaileyPodUnbound}",
     '"BaileyPodsUnbound" BaileyPodUnbound,'),
]


@pytest.mark.parametrize("refused, accepted, words", TWINS, ids=[twin[2] for twin in TWINS])
def test_a_refusal_names_its_cause(refused, accepted, words):
    message = refusal(refused)
    assert [word for word in words.split() if word not in message] == [], message
    assert "DaemonSet/bailey" in render(accepted)


def test_the_schema_has_the_values_and_no_others():
    known = json.loads((CHART / "values.schema.json").read_text())["properties"]
    assert set(known) - set(yaml.safe_load((CHART / "values.yaml").read_text())) == {
        "global", "enabled"}


def test_it_can_be_a_subchart(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/bailey")
    (tmp_path / "Chart.yaml").write_text(json.dumps({
        "apiVersion": "v2", "name": "parent", "version": "1.0.0",
        "dependencies": [{"name": "bailey", "version": "*", "condition": "bailey.enabled"}]}))
    objects = render("global.a=b,bailey.enabled=true,bailey.prometheusRule.enabled=true",
                     chart=tmp_path)
    assert {"DaemonSet/bailey", "PrometheusRule/bailey"} <= set(objects)
    assert render("bailey.enabled=false", chart=tmp_path) == {}
    assert "logAlowed" in refusal("bailey.logAlowed=true", chart=tmp_path)
