"""What BPF-LSM adds to an open and a close, counted in instructions in the test guest."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from figures import Target, report

ROOT = Path(__file__).resolve().parents[2]
OPEN_COST = ROOT / "build/tests/open_cost"
PROJECT = Path("/var/tmp/project")
FILE = PROJECT / "src/main/app/core/file.c"


def measure(*words: str | Path) -> list[float]:
    return list(map(float, subprocess.check_output(words).split()))


def inside(rules: int, *flags: str) -> list[float]:
    """Under the LSM programs and nothing else. The other rules name the grant's neighbours."""
    others = "".join(f"    - {PROJECT}{number}/secret.key\n" for number in range(rules - 3))
    policy = Path("/tmp/policy.yaml")
    policy.write_text(f"version: 1\nfiles:\n  read: [{PROJECT}]\n  deny:\n{others}")
    return measure(ROOT / "build/tests/bound", "files", "--audit", "/tmp/events", "-p", policy,
                   "--exec", OPEN_COST, *flags, "--", OPEN_COST, FILE)


def in_guest() -> None:
    FILE.parent.mkdir(parents=True)
    FILE.touch()
    # As a service is: three cgroups deep, with its memory counted, which a sandbox's is too.
    Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+memory +pids +cpu")
    cgroup = Path("/sys/fs/cgroup/system/group/service")
    cgroup.mkdir(parents=True)
    (cgroup / "cgroup.procs").write_text(str(os.getpid()))
    bare, confined = measure(OPEN_COST, FILE), measure(OPEN_COST, FILE, PROJECT)

    def added(samples: list[float]) -> list[float]:
        return [each - statistics.median(bare) for each in samples]

    few, many, pattern = map(added, (inside(10), inside(10000), inside(10, "--deny", "**/.env")))
    work, unit = f"Linux {os.environ['BAILEY_GUEST']}: open+close", "instr."
    report(f"{work}, added inside", unit, few, "Landlock", added(confined), Target(1.0))
    report(f"{work}, with **/.env", unit, pattern, "Landlock", added(confined))
    report(f"{work}, with 10,000 rules", unit, many, "10 rules", few, Target(1.1))
    report(f"{work} outside", unit, measure(OPEN_COST, FILE), "no hook", bare, Target(1.06))


def counting() -> None:
    for kernel in ("6.12", "6.1"):
        subprocess.run([ROOT / "tests/vm/run", "--kernel", kernel, "--icount", "--", sys.executable,
                        "tests/bench/lsm.py"], stdin=subprocess.DEVNULL, cwd=ROOT, check=True)


if __name__ == "__main__":
    in_guest()
