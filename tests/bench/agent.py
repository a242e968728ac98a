"""Sandboxes through the agent: claims from a warm pool, and thousands that are idle."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Target, columns, report, rounds
from harness import descendants, wait_until
from stage import BUILD, Stage
from starts import BUBBLEWRAP, TRUE

SUBSTRATES = ("native", "runc", "gvisor")
COMPARED = 50


@contextlib.contextmanager
def agent(stage: Stage, *options: str) -> Iterator[int]:
    policies, log = stage.folder / "policies", stage.folder / "agent.log"
    policies.mkdir(exist_ok=True)
    for substrate in (*SUBSTRATES, "microvm"):
        (policies / f"{substrate}.yaml").write_text(f"version: 1\nsubstrate: {substrate}\n")
    stage.env["BAILEY_SOCKET"] = "/run/api.sock"
    with log.open("w") as errors:
        process = stage.world.start(
            stage.folder / "baileyd", "--socket", "/run/api.sock", "--state-dir", "/run/agent",
            "--metrics", "off", "--policies", policies, "--audit", stage.folder / "audit.jsonl",
            *options, env=stage.env, stderr=errors, stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: "listening" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def claims(stage: Stage) -> None:
    with agent(stage, "--warm", ",".join(SUBSTRATES), "--pool-idle", "1h"):
        for substrate in SUBSTRATES:
            count = rounds(200 if substrate == "native" else 40)
            bare, warm, cold = columns(
                stage.call(BUILD / "tests/claim_time", str(count), stage.bailey, substrate))
            work = f"Warm claim to exit on {substrate}"
            if substrate == "native":
                report(work, "ms", warm, "/bin/true", bare, Target(1.7))
            else:
                report(work, "ms", warm, "its cold start", cold,
                       Target(0.05) if substrate == "gvisor" else None)


def throughput(stage: Stage) -> None:
    with agent(stage, "--warm", "native"):
        ours, peer = columns(stage.call(BUILD / "tests/claim_time", str(rounds(5)), "--rate",
                                        "native", *BUBBLEWRAP, TRUE))
    report("Tasks through the agent, sustained", "/s", ours, "bubblewrap", peer,
           Target(1.0, is_rate=True))


# With the argument 1 each turn is denied, and with 0 it is allowed.
BUSY = """
import socket, sys
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
address = ("192.0.2.1" if sys.argv[1] == "1" else "127.0.0.1", 9)
print(flush=True)
while True:
    sender.connect_ex(address)
"""


def flood(stage: Stage) -> None:
    def claims_beside(denied: str) -> list[float]:
        sandbox = stage.call(stage.bailey, "create", "-p", "native").strip()
        busy = stage.world.start(stage.bailey, "exec", sandbox, "--", "python3", "-c", BUSY, denied,
                                 env=stage.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                 stderr=subprocess.DEVNULL)
        try:
            assert busy.stdout.readline()
            return columns(stage.call(BUILD / "tests/claim_time", "25", stage.bailey, "native"))[1]
        finally:
            stage.call(stage.bailey, "rm", sandbox)

    with agent(stage, "--warm", "native"):
        turns = [claims_beside(denied) for _ in range(rounds(3)) for denied in "10"]
    report("Warm claim beside a flood of denials", "ms", sum(turns[::2], []), "a busy loop",
           sum(turns[1::2], []))


def proportional_kib(pid: int) -> int:
    return int(re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[0])


def idle(stage: Stage) -> None:
    """The usual 5,000 take 2.5 GiB in user space, and more in the kernel."""
    count = rounds(5000)
    with agent(stage, "--warm", "", "--pool-min", "0", "--pool-max", "0", "--idle-timeout", "1h",
               "--max-sandboxes", str(count + 1)) as pid:
        try:
            (times,) = stage.race(count, (stage.bailey, "create", "-p", "native"))
            time.sleep(2)  # the last frontend ends
            total = sum(map(proportional_kib, [pid, *descendants(pid)]))
        finally:
            made = re.findall(r'"sandbox": ?"(\w+)"', stage.call(stage.bailey, "ps", "--json"))
            stage.call(stage.bailey, "rm", *made)
    report(f"Each of {len(made):,} idle sandboxes", "KiB", [total / len(made)], "512 KiB", [512],
           Target(1))
    report(f"Starting the last {COMPARED} of them", "ms", times[-COMPARED:],
           f"the first {COMPARED}", times[:COMPARED], Target(1.2))
