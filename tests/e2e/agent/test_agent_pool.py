"""The pool and the lifecycle."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import grpc
import pytest

from agents import children_of, is_alive
from harness import wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]


def states(agent, sandbox):
    return [each["target"] for each in agent.audit
            if each["sandbox"] == sandbox and each["kind"] == "lifecycle"]


def test_fifty_claims_on_a_pool_of_five_get_fifty_clean_sandboxes(agent):
    agent.start("--pool-min", "5", "--pool-max", "5").wait_for_pool(5)
    script = ("find . /tmp /dev/shm ~ -mindepth 1; touch mark /tmp/mark /dev/shm/mark ~/mark;"
              "cat /proc/self/uid_map")
    with ThreadPoolExecutor(50) as pool:
        results = list(pool.map(agent.run, [script] * 50))
    assert all(each.result.exit_code == 0 and b"mark" not in each.stdout for each in results)
    assert len({each.sandbox.sandbox for each in results}) == 50
    assert len({each.stdout for each in results}) == 50
    hits, misses = (agent.metric(f"bailey_pool_{kind}_total") for kind in ("hits", "misses"))
    assert hits >= 5 and hits + misses == 50
    wait_until(lambda: agent.metric("bailey_sandboxes") == 5)


def test_a_broken_template_backs_off_and_recovers(agent, root):
    agent.install("broken", image=str(root.top / "absent"))
    agent.start("--warm", "broken,medium")
    wait_until(lambda: len([each for each in agent.audit if each["target"] == "error"]) >= 5)
    times = [datetime.fromisoformat(each["time"]).timestamp()
             for each in agent.audit if each["target"] == "error"]
    assert all(times[i + 1] - times[i] >= 0.09 * 2 ** i for i in range(4))
    assert "absent" in agent.call("create", "-p", "broken", status=125).stderr
    assert (agent.get("/readyz")[0], agent.get("/healthz")[0]) == (503, 200)
    agent.create()
    agent.install("broken")
    wait_until(lambda: agent.get("/readyz")[0] == 200)
    agent.create("-p", "broken")


@pytest.mark.parametrize("substrate", ["native", "gvisor"])
def test_an_image_has_a_pool_of_its_own(agent, root, substrate):
    image = root.file("image/tools/echo", Path("/bin/busybox").read_bytes(), 0o755).parents[1]
    agent.install("own", image=str(image), substrate=substrate, env={"PATH": "/usr/bin:/tools"},
                  exec={"allow": ["/tools"]})
    agent.start("--warm", "own,medium", "--pool-min", "1").wait_for_pool(2)
    box = agent.create("-p", "own")
    assert agent.call("exec", box, "echo", "inside").stdout == "inside\n"
    agent.call("exec", box, "id", status=127)
    assert agent.run("id").result.exit_code == 0 and agent.metric("bailey_pool_hits_total") == 2


def test_a_claim_right_after_a_policy_is_tightened_obeys_it(agent):
    agent.install("own")
    agent.start("--warm", "own").wait_for_pool(2)
    assert agent.run("id", "own").result.exit_code == 0
    agent.wait_for_pool(2)
    agent.install("own", exec={"deny": ["id"]})
    assert agent.run("id", "own").result.exit_code in (126, 127)
    assert agent.run("ls", "own").result.exit_code == 0
    (agent.policies / "own.yaml").write_text("exec: {dney: [id]}")
    assert "own.yaml:1" in agent.call("create", "-p", "own", status=125).stderr


def test_a_file_that_appears_before_the_claim_is_denied(agent, root):
    agent.install("own", files={"read": [str(root.project)], "deny": ["**/.env"]})
    agent.start("--warm", "own")
    wait_until(lambda: agent.get("/readyz")[0] == 200)
    secret, twin = root.file(".env"), root.file("twin")
    assert agent.run(f"cat {secret} {twin}", "own").stdout == b"content\n"


def test_a_pool_grows_with_demand_and_shrinks_without(agent):
    agent.start("--pool-min", "1", "--pool-max", "4", "--pool-idle", "1s").wait_for_pool(1)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(agent.run, ["true"] * 12))
    wait_until(lambda: agent.metric("bailey_sandboxes", state="warm") > 1)
    wait_until(lambda: agent.metric("bailey_sandboxes") == 1)
    made = agent.metric("bailey_start_seconds_count")
    wait_until(lambda: agent.metric("bailey_start_seconds_count") > made)


def test_idle_sandboxes_give_way_at_the_limit(agent):
    agent.start("--max-sandboxes", "2", "--pool-idle", "1h").wait_for_pool(2)
    boxes = [agent.create("--level", "low"), agent.create("--memory", "64M")]
    assert "limit of 2" in agent.call("create", status=125).stderr
    agent.call("rm", boxes[0])
    agent.create()


def test_idle_timeouts_and_deadlines_end_a_sandbox(agent):
    agent.start()
    kept, idle = agent.create(), agent.create("--idle-timeout", "2s")
    agent.sh(idle, "sleep 2.2")
    short = agent.create("--lifetime", "1s")
    assert agent.sh(short, "sleep 900", status=None).returncode in (125, 137)
    wait_until(lambda: agent.is_gone(idle) and agent.is_gone(short))
    wait_until(lambda: states(agent, idle)[-1:] == ["teardown"])
    assert states(agent, idle) == ["provisioning", "running", "executing", "completed", "expired",
                                   "teardown"]
    assert agent.ids() == {kept}


@pytest.mark.parametrize("victim", ["init", "supervisor"])
def test_a_faulty_sandbox_is_destroyed_and_its_command_is_not_run_again(agent, root, victim):
    box = agent.start().create("--write", ".")
    supervisor = agent.supervisor(box)
    with agent.live(box, "sh", "-c", "echo once >>count; echo on; sleep 900") as command:
        assert command.stdout.readline() == "on\n"
        (init,) = children_of(supervisor, "bailey-init")
        os.kill(init if victim == "init" else supervisor, signal.SIGKILL)
        assert command.wait() == 125 and "ended" in command.stderr.read()
    wait_until(lambda: agent.is_gone(box))
    assert agent.ids() == set() and (root.project / "count").read_text() == "once\n"
    wait_until(lambda: agent.metric("bailey_unclean_ends_total" if victim == "supervisor"
                                    else "bailey_sandbox_errors_total") == 1)


def test_an_idle_sandbox_that_breaks_is_replaced(agent):
    agent.start("--pool-min", "1", "--pool-max", "1").wait_for_pool(1)
    (supervisor,) = children_of(agent.process.pid, "bailey-super")
    os.kill(children_of(supervisor, "bailey-init")[0], signal.SIGKILL)
    wait_until(lambda: agent.metric("bailey_start_seconds_count") == 2)
    assert agent.run("echo fresh").stdout == b"fresh\n"


def test_a_launcher_that_is_killed_is_replaced_and_ends_with_its_agent(agent):
    box = agent.start("--warm", "", "--pool-min", "0", "--pool-max", "0").create()
    (first,) = children_of(agent.process.pid, "bailey-launcher")
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not is_alive(first))
    assert agent.run("echo fresh").stdout == b"fresh\n" and agent.ids() == {box}
    (second,) = children_of(agent.process.pid, "bailey-launcher")
    agent.restart()
    wait_until(lambda: not is_alive(second))
    assert agent.ids() == {box}


def test_a_command_that_is_sent_with_a_claim_runs_only_if_the_claim_succeeds(agent, root):
    token = root.top / "token"
    agent.install("needy", files={"write": [str(root.project)]},
                  secrets={"TOKEN": {"from": f"file:{token}", "to": ["a.test"]}})
    agent.start()
    with pytest.raises(grpc.RpcError, match="TOKEN"):
        agent.run(f"touch {root.project}/early", "needy")
    root.file(token, "a-value-of-some-length", mode=0o600)
    agent.run(f"touch {root.project}/twin", "needy")
    assert [path.name for path in root.project.iterdir()] == ["twin"]


def test_among_many_sandboxes_a_freed_slot_is_used_again(agent):
    """A slot keeps its ring buffer, and so its memory, whoever has it."""
    def ring_of(box):
        described = map(Path.read_text, Path(f"/proc/{agent.supervisor(box)}/fdinfo").iterdir())
        return next(re.findall(r"map_id:\s+(\d+)", text)[0] for text in described
                    if re.search(r"map_type:\s+27\n", text))

    agent.start("--warm", "", "--pool-min", "0", "--pool-max", "0")
    boxes = [agent.create() for _ in range(70)]
    rings = [ring_of(box) for box in boxes[-4:]]
    agent.call("rm", boxes[-3])
    assert len(set(rings)) == 4 and ring_of(agent.create()) == rings[1]


@pytest.mark.extra
def test_memory_and_descriptors_stay_flat(agent, api):
    """BAILEY_TEST_TASKS=10000 makes it longer."""
    tasks = int(os.environ.get("BAILEY_TEST_TASKS", "2000"))
    agent.start("--pool-min", "4", "--pool-max", "4")

    def task(number):
        done = agent.run("cat a >b", collect="b", files=[{"path": "a", "data": b"%d" % number}])
        assert done.files[0].data == b"%d" % number

    def measure(count):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(task, range(count)))
        wait_until(lambda: agent.metric("bailey_sandboxes") == 4)
        agent.wait_for_pool(4)
        pid, figures = agent.process.pid, []
        for each in (pid, children_of(pid, "bailey-api")[0], *children_of(pid, "bailey-audit")):
            status = dict(line.split(":", 1) for line in Path(f"/proc/{each}/status").open())
            figures.append((int(status["RssAnon"].split()[0]), len(os.listdir(f"/proc/{each}/fd"))))
        return figures

    before, after = measure(tasks // 8), measure(tasks - tasks // 8)
    print("KiB and descriptors of the manager, the frontend and the audit writer:", before, after)
    for (old_memory, old_count), (memory, count) in zip(before, after, strict=True):
        assert memory <= old_memory + 256 and count <= old_count + 1
