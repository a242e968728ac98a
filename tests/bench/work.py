"""Real work on many files, inside a sandbox and out."""

from pathlib import Path

from figures import Target, report, rounds
from stage import ROOT, Stage
from tree import COMMIT, fill_tree


def make_tree(stage: Stage) -> Path:
    top = stage.folder / "tree"
    if not top.exists():
        fill_tree(top)
        stage.call(*COMMIT, cwd=top)
    return top


def masking(stage: Stage) -> None:
    ours, peer = stage.race(
        rounds(40), (*stage.run("--read", ".", "--deny", "**/.env"), "/bin/true"),
        ("find", ".", "-name", ".env"), cwd=make_tree(stage))
    report("A whole run, masking **/.env in 50,000 files", "ms", ours, "find", peer, Target(1.0))


def git_status(stage: Stage) -> None:
    command = ("git", "status", "--short")
    ours, bare = stage.race(rounds(40), (*stage.run("--write", "."), *command), command,
                            cwd=make_tree(stage))
    report("git status in 50,000 files", "ms", ours, "no sandbox", bare, Target(1.15))


def building(stage: Stage) -> None:
    copy = stage.folder / "checkout"
    copy.mkdir()
    stage.call("cp", "-r", *(ROOT / name for name in (
        "Makefile", "mk", "bpf", "vmlinux", "userspace", "policy", "scripts", "tests")), copy)
    command = ("sh", "-c", 'make -s clean; make -s -j"$(nproc)" build/bailey')
    ours, bare = stage.race(rounds(3), (*stage.run("--write", ".", "--exec", "./build"), *command),
                            command, cwd=copy)
    report("Compiling bailey", "s", [each / 1000 for each in ours], "no sandbox",
           [each / 1000 for each in bare], Target(1.03))
