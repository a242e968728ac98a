"""Compiling large policies."""

from pathlib import Path

from figures import Target, columns, report, rounds
from stage import BUILD, Stage


def write_policy(top: Path, count: int) -> Path:
    """A fifth each of grants, denied files, read-only files, names and address ranges."""
    numbers = range(count // 5)
    folders = [top / f"area{number % 50}/part{number}" for number in numbers]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    lists = {
        "files:\n  read": list(map(str, folders)),
        "  deny": [f"{folder}/secret.key" for folder in folders],
        "  readonly": [f"{folder}/Makefile" for folder in folders],
        "net:\n  allow": [*(f"host{number}.example.test" for number in numbers),
                          *(f"10.{number >> 8}.{number & 255}.0/24:443" for number in numbers)],
    }
    path = top / f"policy-{count}.yaml"
    path.write_text("version: 1\n" + "".join(
        f"{key}:\n" + "".join(f"    - {rule}\n" for rule in rules) for key, rules in lists.items()))
    return path


def compiling(stage: Stage) -> None:
    files = [write_policy(stage.folder / "rules", count) for count in (1000, 10000)]
    output = stage.call(BUILD / "tests/compile_time", str(rounds(100)), *files)
    _, small, parse, large = columns(output)
    _, small_memory, _, large_memory = columns(output, 2)
    work = "Compiling 10,000 rules"
    report(work, "ms", large, "libyaml's parse", parse, Target(3))
    report(work, "ms", large, "1,000 rules", small, Target(12))
    report(f"{work}: memory", "KiB", large_memory, "1,000 rules", small_memory, Target(12))
