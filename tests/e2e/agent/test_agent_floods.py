"""One sandbox's flood of denials costs it its own events, and no other sandbox any."""

import signal
import time

import pytest

from harness import read_events, status_of, wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]

KNOCK = """
import socket, sys
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
    print(sum(sender.connect_ex(("192.0.2.1", 9)) == 1 for _ in range(int(sys.argv[1]))))
"""


def test_a_flood_does_not_push_another_sandbox_out_of_the_agents_log(agent):
    agent.start("--audit-size", "1M")
    loud, quiet, began = agent.create(), agent.create(), time.monotonic()

    def knock(sandbox, count):
        return agent.call("exec", sandbox, "--", "python3", "-c", KNOCK, count).stdout

    assert knock(quiet, 50) == "50\n"
    with agent.live(loud, "python3", "-c", KNOCK, 100000) as flood:
        assert knock(quiet, 50) == "50\n"
        assert flood.stdout.read() == "100000\n"
    assert knock(quiet, 50) == "50\n"

    def logged(sandbox):
        return sum(f'"sandbox":"{sandbox}","kind":"connect","verdict":"deny"' in line
                   for path in agent.state.glob("audit.jsonl*") for line in path.open())

    wait_until(lambda: logged(quiet) == 150)
    wait_until(lambda: logged(loud) + agent.metric("bailey_events_lost_total") == 100000)
    assert 0 < logged(loud) <= 2000 + 200 * (time.monotonic() - began)


def test_a_full_ring_still_denies_and_is_one_sandboxs_own(root):
    with root.probe() as loud, root.probe() as quiet:
        loud.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: status_of(loud.process.pid)["State"].startswith("T"))
        assert {loud("tcp", "192.0.2.1", 1) for _ in range(3000)} == {"EPERM"}
        assert {quiet("tcp", "192.0.2.1", 2) for _ in range(50)} == {"EPERM"}
        loud.process.send_signal(signal.SIGCONT)
    assert 0 < loud.report["events_lost"] == 3000 - len(loud.denials)
    assert (quiet.report["events_lost"], len(quiet.denials)) == (0, 50)
    assert len({event["sandbox"] for event in read_events(quiet.audit)}) == 1
