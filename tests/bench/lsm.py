"""What BPF-LSM costs, inside a sandbox and beside one, in instructions of the test guest."""

import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from figures import Samples, Target, report, show
from tree import COMMIT, fill_tree

ROOT = Path(__file__).resolve().parents[2]
OPEN_COST = ROOT / "build/tests/open_cost"
PROJECT = Path("/var/tmp/project")
FILE = PROJECT / "src/main/app/core/file.c"
BAILEY, BOUND = ROOT / "build/bailey", ROOT / "build/tests/bound"

# It counts CPU time, since the guest's clock runs on while it waits for the disk.
COPY = """
import os
for _ in range(5):
    words = ["cp", "-a", "tree", f"copy-{os.urandom(4).hex()}"]
    _, status, used = os.wait4(os.posix_spawnp("cp", words, os.environ), 0)
    assert status == 0
    print((used.ru_utime + used.ru_stime) * 1e6)
"""
CPU_TIME = """
import os, sys
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
assert status == 0
print((used.ru_utime + used.ru_stime) * 1e3)
"""
DATAGRAMS = """
import os, socket, time
ends = [socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2)]
ends[0].bind("socket")
for _ in range(20):
    start = time.monotonic_ns()
    for _ in range(20):
        ends[1].sendto(b"x", "socket")
        ends[0].recv(1)
    print((time.monotonic_ns() - start) / 20)
os.unlink("socket")
"""
OPENS = """
import contextlib, itertools, os
print(flush=True)
for number in itertools.count():
    with contextlib.suppress(OSError):
        os.close(os.open(f"tree/{number % 200}", os.O_RDONLY))
"""


def measure(*words: str | Path) -> list[float]:
    return list(map(float, subprocess.check_output(words, cwd=PROJECT).split()))


def inside(rules: int, *flags: str) -> list[float]:
    """Under the LSM programs and nothing else. The other rules name the grant's neighbours."""
    others = "".join(f"    - {PROJECT}{number}/secret.key\n" for number in range(rules - 3))
    policy = Path("/tmp/policy.yaml")
    policy.write_text(f"version: 1\nfiles:\n  read: [{PROJECT}]\n  deny:\n{others}")
    return measure(BOUND, "files", "--audit", "/tmp/events", "-p", policy,
                   "--exec", OPEN_COST, *flags, "--", OPEN_COST, FILE)


def among_grants(count: int, script: str) -> Samples:
    """In a whole sandbox, where each grant is a mount."""
    others = [Path(f"{PROJECT}-{number}") for number in range(count - 1)]
    for other in others:
        other.mkdir(exist_ok=True)
    return measure(BAILEY, "run", "--write", ".", *(f"--read={other}" for other in others), "--",
                   sys.executable, "-Sc", script)


def spin() -> float:
    start = time.monotonic()
    for _ in range(3_000_000):
        pass
    return (time.monotonic() - start) * 1000


def spin_beside(*flags: str) -> Samples:
    """A loop outside shares the guest's one CPU with a sandbox that opens files without pause."""
    words: list[str | Path] = [BAILEY, "run", "--write", ".", "--audit", "/tmp/events", *flags]
    with subprocess.Popen([*words, "--", sys.executable, "-Sc", OPENS], cwd=PROJECT,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as busy:
        assert busy.stdout and busy.stdout.readline()
        # The first 2,000 denials are read at once. Reading then comes in bursts, hence the means.
        spin()
        samples = [statistics.mean(spin() for _ in range(2)) for _ in range(3)]
        busy.terminate()
    return samples


def whole_sandboxes(kernel: str) -> None:
    (PROJECT / "tree").mkdir()
    for number in range(200):
        (PROJECT / f"tree/{number}").write_text("content")
    for work, unit, script in ("cp -a", "k instr.", COPY), ("unix datagram", "instr.", DATAGRAMS):
        report(f"{kernel}: {work}, with 500 grants", unit, among_grants(500, script), "10 grants",
               among_grants(10, script), Target(1.1))
    report(f"{kernel}: a loop beside a flood of denials", "M instr.",
           spin_beside("--deny", "tree/*"), "allowed opens", spin_beside(), Target(1.03))


def make_packages(folder: Path) -> None:
    """A project that depends on 20 archives, of 100 files each."""
    names = [f"package{number}" for number in range(20)]
    for name in names:
        files = {f"lib/part{each % 10}/{each}.js": f"exports.n = {each}\n" for each in range(99)}
        files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
        with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
    needs = {name: f"file:{name}.tgz" for name in names}
    (folder / "package.json").write_text(json.dumps({"dependencies": needs}))


def real_programs(kernel: str) -> None:
    """The hooks stay once they are loaded, so the bare runs come first."""
    def times(count: int, *before: str | Path) -> list[Samples]:
        def timed(*words: str) -> float:
            return measure(*before, sys.executable, "-Sc", CPU_TIME, *words)[-1]

        def install() -> float:
            subprocess.run(["rm", "-rf", "node_modules", "cache"], cwd=packages, check=True)
            return timed("npm", "install", "--silent", "--offline", "--no-audit",
                         "--no-package-lock", "--prefix", "packages", "--cache", "packages/cache")

        return [[timed("git", "-C", "repository", "status", "--short") for _ in range(count)],
                [install() for _ in range(count)]]

    repository, packages = PROJECT / "repository", PROJECT / "packages"
    packages.mkdir(parents=True)
    make_packages(packages)
    fill_tree(repository)
    subprocess.run(COMMIT, cwd=repository, check=True)
    times(1)  # fills the caches
    bare = times(3)
    ours = times(3, BOUND, "files", "--audit", "/tmp/events", "--write", ".", "--deny", "**/.env",
                 "--")
    for work, inside, outside in zip(("git status", "npm install"), ours, bare):
        report(f"{kernel}: {work}", "M instr.", inside, "no hook", outside, Target(1.05))


def opens(kernel: str) -> None:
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
    plain_target, pattern_target = (2.0, 2.5) if kernel == "Linux 6.1" else (0.7, 1.0)
    work, unit = f"{kernel}: open+close", "instr."
    report(f"{work}, added inside", unit, few, "Landlock", added(confined), Target(plain_target))
    report(f"{work}, with **/.env", unit, pattern, "Landlock", added(confined),
           Target(pattern_target))
    report(f"{work}, with 10,000 rules", unit, many, "10 rules", few, Target(1.1))
    report(f"{work} outside", unit, measure(OPEN_COST, FILE), "no hook", bare, Target(1.06))
    whole_sandboxes(kernel)


def counting(part: str) -> None:
    for kernel in ("6.12", "6.1"):
        output = subprocess.check_output(
            [ROOT / "tests/vm/run", "--kernel", kernel, "--icount", "--", sys.executable,
             "tests/bench/lsm.py", part], stdin=subprocess.DEVNULL, cwd=ROOT, text=True)
        for line in output.splitlines():
            show(line)


if __name__ == "__main__":
    in_guest = {"opens": opens, "programs": real_programs}[sys.argv[1]]
    in_guest(f"Linux {os.environ['BAILEY_GUEST']}")
