"""Metrics, alert rules and the audit log."""

import json
import os
import signal
import subprocess
import urllib.parse
import urllib.request

import pytest

from agents import children_of, free_port
from harness import REPOSITORY, read_events, wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]

RULES = REPOSITORY / "deploy/alerts.yaml"
DENIED_LOOKUPS = "for i in $(seq {}); do getent ahostsv4 n$i.test; done"


@pytest.mark.extra
def test_prometheus_scrapes_what_the_test_did(agent, root):
    agent.install("own", net={"allow": ["192.0.2.1:9"]})
    agent.start("--warm", "own", "--pool-min", "3", "--pool-max", "3").wait_for_pool(3)
    for _ in range(2):
        agent.run("true", "own")
    box = agent.create("-p", "own")
    denials = agent.sh(box, DENIED_LOOKUPS.format(5), status=2).stderr.count("denied resolve")
    agent.create("--level", "low")
    text = agent.get("/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    names = {word for word in RULES.read_text().translate(str.maketrans("(){[", "    ")).split()
             if word.startswith("bailey_")}
    assert len(names) > 8 and all(f"\n{name}" in text for name in names)

    address = f"127.0.0.1:{free_port()}"
    config = root.file("prometheus.yaml", json.dumps({
        "global": {"scrape_interval": "500ms"}, "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "baileyd",
                            "static_configs": [{"targets": [f"127.0.0.1:{agent.port}"]}]}]}))

    def query(expression):
        url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
                return [float(each["value"][1]) for each in json.load(answer)["data"]["result"]]
        except OSError:
            return []

    with root.start("prometheus", f"--config.file={config}", f"--web.listen-address={address}",
                    f"--storage.tsdb.path={root.project}/data", stderr=subprocess.DEVNULL):
        wait_until(lambda: query("up") == [1])
        expected = {
            'bailey_pool_hits_total{policy="own"}': 3, 'bailey_pool_misses_total{policy="low"}': 1,
            'bailey_commands_total{policy="own"}': 3, "bailey_claim_seconds_count": 4,
            'bailey_sandboxes{state="running"}': 1, 'bailey_sandboxes{state="completed"}': 1,
            'bailey_verdicts_total{policy="own",kind="dns",verdict="deny"}': 5,
            "sum(bailey_events_lost_total)": 0, 'bailey_enforcer_proved{enforcer="seccomp"}': 1,
            'bailey_enforcer_proved{enforcer="bpf-lsm"}': root.lsm,
            "bailey_map_slots_used >= bool 2": root.has("cgroup-bpf"),
        }
        assert {key: query(key) for key in expected} == {k: [v] for k, v in expected.items()}
    assert denials == 5


@pytest.mark.extra
def test_the_alerts_fire_on_trouble_and_not_without(root):
    def case(values, alerts):
        return {"interval": "1m",
                "input_series": [{"series": 'bailey_enforcer_proved{enforcer="bpf-lsm"}',
                                  "values": values}],
                "promql_expr_test": [{"expr": 'count(ALERTS{alertstate="firing"}) or vector(0)',
                                      "eval_time": "15m",
                                      "exp_samples": [{"labels": "{}", "value": alerts}]}]}

    tests = [case("1 1 0x20", 1), case("1x20", 0), case("0x20", 0)]
    path = root.file("alerts_test.yaml", json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    subprocess.run(["promtool", "test", "rules", path], check=True)


def test_labels_are_bounded(agent, api):
    agent.start("--pool-max", "0")
    for number in range(70):
        agent.install(f"p{number}")
        agent.run("true", f"p{number}")
    lines = [line for line in agent.get("/metrics")[1].splitlines()
             if line.startswith("bailey_commands_total")]
    assert len(lines) == 65 and lines[-1] == 'bailey_commands_total{policy="(other)"} 6'


def test_the_audit_log_rotates_without_losing_a_line(agent, user):
    agent.install("own", net={"allow": ["192.0.2.1:9"]})
    box = agent.start("--audit-size", "16K").create("-p", "own", by=user)
    agent.sh(box, DENIED_LOOKUPS.format(120), status=2)
    agent.stop()
    logs = sorted(agent.state.glob("audit.jsonl*"), reverse=True)
    assert len(logs) >= 3 and all(each.stat().st_size <= 16384 for each in logs)
    denials = [each for log in logs for each in read_events(log) if each["verdict"] == "deny"]
    assert [(each["target"], each["caller"], each["policy"]) for each in denials] == [
        (f"n{number}.test", user.uid, "own") for number in range(1, 121)]


def test_a_stuck_or_failing_audit_log_blocks_no_task(agent):
    agent.start()
    wait_until(lambda: children_of(agent.process.pid, "bailey-audit"))
    (writer,) = children_of(agent.process.pid, "bailey-audit")
    os.kill(writer, signal.SIGSTOP)
    box = agent.create("--allow", "192.0.2.1:9")
    code = "import socket\nfor i in range(900):\n try: socket.gethostbyname(f'n{i}.test')\n" \
           " except OSError: pass"
    assert "more denials" in agent.call("exec", box, "python3", "-c", code).stderr
    os.kill(writer, signal.SIGCONT)
    wait_until(lambda: "n899.test" in (agent.state / "audit.jsonl").read_text())

    agent.stop()
    agent.start("--audit", "/dev/full")
    assert agent.run("echo served").stdout == b"served\n"
    wait_until(lambda: agent.metric("bailey_events_lost_total", where="audit") > 0)
