"""Starting from images and snapshots, saving snapshots, and idle forks, beside podman."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from agent import agent
from figures import Samples, Target, report, rounds
from layouts import Link, layout_of, tar_of
from stage import GIB, Stage, Words

TRUE = "/usr/bin/true"
MIB = 1 << 20
FILES = 20_000
CHAIN = 50
FORKS = 100
CGROUPS = Path("/sys/fs/cgroup")
STORES = ("/var/cache/bailey", "/var/lib/bailey")


def write_image(path: Path, size: int) -> None:
    """It has the host's true and C library, so that the command costs what it does elsewhere."""
    needed = re.findall(r"/\S+", subprocess.check_output(["ldd", TRUE], text=True))
    files = {name[1:]: Path(name).read_bytes() for name in [TRUE, *needed]}
    files |= {f"testbed/{number % 200}/{number}": os.urandom(GIB // FILES)
              for number in range(FILES * size // GIB)}
    layout = layout_of(files | {"bin/head": Link("/bin/busybox")})
    path.write_bytes(tar_of(layout.files))


@contextlib.contextmanager
def apart(stage: Stage) -> Iterator[None]:
    """The host's stores are not used, and podman's cgroups do not stay."""
    for number, store in enumerate(STORES):
        (folder := stage.folder / f"store-{number}").mkdir(mode=0o700)
        stage.call("mount", "--mkdir=0700", "--bind", folder, store)
    try:
        yield
    finally:
        stage.call("umount", "--lazy", *STORES)
        for top in [CGROUPS / stage.folder.name, *CGROUPS.glob(f"*/{stage.folder.name}")]:
            for cgroup, _, _ in os.walk(top, topdown=False):
                os.rmdir(cgroup)


def podman(stage: Stage) -> Words:
    return ("podman", "--root", stage.folder / "podman", "--runroot", "/run/podman-bench",
            "--tmpdir", "/run/podman-tmp", "--events-backend", "none", "--runtime", "runc",
            "--cgroup-manager", "cgroupfs")


def podman_run(stage: Stage, *words: str) -> Words:
    """Its usual rlimits are more than some hosts let root have."""
    return (*podman(stage), "run", "--network=none", f"--cgroup-parent=/{stage.folder.name}",
            "--ulimit=nofile=1024", "--ulimit=nproc=4096", *words)


def change(size: int, name: object) -> Words:
    return ("sh", "-c", f"head -c {size} /dev/urandom > /testbed/{name}.new")


def create(stage: Stage, *flags: str | Path) -> str:
    return stage.call(stage.bailey, "create", *flags).strip()


def save_chain(stage: Stage, image: Path) -> None:
    """Each snapshot is of a sandbox that started from the one before."""
    source: Words = ("--image", image, "--writable-root")
    for number in range(1, CHAIN + 1):
        sandbox = create(stage, *source)
        stage.call(stage.bailey, "exec", sandbox, "--", *change(MIB, number))
        stage.call(stage.bailey, "snapshot", sandbox, f"chain-{number}")
        stage.call(stage.bailey, "rm", sandbox)
        source = ("--from", f"chain-{number}")


def starting(stage: Stage, small: Path, large: Path, loaded: str) -> None:
    cases: dict[str, Words] = {
        "Start from a 1 GiB image": ("--image", large),
        "Start with a writable root on it": ("--image", large, "--writable-root"),
        "Start as root on it": ("--image", large, "--writable-root", "--as-root"),
        "Start from a snapshot of it": ("--from", "chain-1"),
        f"Start after a chain of {CHAIN} snapshots": ("--from", f"chain-{CHAIN}"),
    }
    peers: list[Words] = [(), ("--image", small, "--writable-root")]
    plain, tiny, *ours = stage.race(
        rounds(200), *((*stage.run(*flags), TRUE) for flags in [*peers, *cases.values()]))
    for work, samples in zip(cases, ours):
        report(work, "ms", samples, "a plain cold start", plain, Target(1.5))
    report("Start with a writable root on 1 GiB", "ms", ours[1], "on 16 MiB", tiny, Target(1.1))
    again, peer = stage.race(rounds(20), (*stage.run("--image", large, "--writable-root"), TRUE),
                             podman_run(stage, "--rm", loaded, TRUE))
    report("Start with a writable root on 1 GiB", "ms", again, "podman run", peer)


def free_kib(stage: Stage) -> float:
    """Of the whole disk, since a sandbox's layer is a file with no name."""
    os.sync()
    return shutil.disk_usage(stage.folder).free / 1024


def cost(stage: Stage, *command: str | Path) -> tuple[float, float]:
    free, start = free_kib(stage), time.perf_counter()
    stage.call(*command)
    return (time.perf_counter() - start) * 1000, free - free_kib(stage)


def saving(stage: Stage, large: Path, loaded: str, size: int) -> None:
    ours, theirs = [], []
    for number in range(rounds(5)):
        name = f"saved-{size}-{number}"
        sandbox = create(stage, "--image", large, "--writable-root")
        stage.call(stage.bailey, "exec", sandbox, "--", *change(size, 0))
        stage.call(*podman_run(stage, "--name", name, loaded), *change(size, 0))
        ours.append(cost(stage, stage.bailey, "snapshot", sandbox, name))
        theirs.append(cost(stage, *podman(stage), "commit", "--quiet", name, name))
        stage.call(stage.bailey, "rm", sandbox)
    for column, unit in enumerate(("ms", "KiB")):
        samples: list[Samples] = [[each[column] for each in side] for side in (ours, theirs)]
        report(f"Snapshot of {size // MIB} MiB changed in 1 GiB", unit, samples[0],
               "podman commit", samples[1])


def forking(stage: Stage) -> None:
    source = create(stage, "--from", "chain-1")
    stage.call(stage.bailey, "exec", source, "--", *change(MIB, 0))
    free = free_kib(stage)
    try:
        (times,) = stage.race(FORKS - 1, (stage.bailey, "fork", source))
        each = (free - free_kib(stage)) / FORKS
        (fresh,) = stage.race(20, (stage.bailey, "create", "--from", "chain-1"))
    finally:
        made = re.findall(r'"sandbox": ?"(\w+)"', stage.call(stage.bailey, "ps", "--json"))
        stage.call(stage.bailey, "rm", *made)
    report(f"Disk for each of {FORKS} idle forks", "KiB", [each], "2 MiB", [2048], Target(1))
    report("A fork", "ms", times, "create --from", fresh)


def measure(stage: Stage) -> None:
    small, large = stage.folder / "small.tar", stage.folder / "large.tar"
    write_image(small, 16 * MIB)
    write_image(large, GIB)
    loaded = stage.call(*podman(stage), "pull", "--quiet", f"oci-archive:{large}").strip()
    with apart(stage), agent(stage, "--warm", "", "--pool-min", "0", "--pool-max", "0"):
        save_chain(stage, large)
        os.sync()
        starting(stage, small, large, loaded)
        for size in (MIB, 100 * MIB):
            saving(stage, large, loaded, size)
        forking(stage)
