"""The agent's pool of microVMs."""

import time

import pytest

from harness import wait_until

pytestmark = [pytest.mark.host, pytest.mark.once, pytest.mark.microvm]


def test_a_pool_gives_clean_guests_with_the_right_time_that_outlive_the_agent(agent, root):
    agent.install("vm", substrate="microvm", limits={"memory": "256M"})
    agent.start("--warm", "vm", "--pool-min", "2").wait_for_pool(2)
    start = int(time.time())
    boxes = [agent.create("-p", "vm") for _ in range(2)]
    script = "ls -A . /dev/shm | wc -w; touch mark; cat /proc/sys/kernel/random/boot_id; date +%s"
    first, second = (agent.sh(box, script).stdout.split() for box in boxes)
    assert first[0] == second[0] == "2" and first[1] != second[1]
    assert start <= int(first[2]) <= time.time()
    assert agent.metric("bailey_pool_hits_total") == 2
    assert not [each for each in agent.audit if each["target"].endswith("/true")]
    agent.restart()
    wait_until(lambda: set(boxes) <= agent.ids())
    assert agent.sh(boxes[0], "ls").stdout == "mark\n"
    assert "timed out" in agent.sh(boxes[0], "sleep 99", "--timeout", "1s", status=124).stderr
    assert agent.sh(boxes[0], "ls").stdout == "mark\n"
