"""Samples, and the line that holds them against a target."""

import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

Samples = Sequence[float]

shown: list[str] = []


class Target(NamedTuple):
    """A bound on the ratio of medians: an upper one, or for a rate a lower one."""

    bound: float
    is_rate: bool = False

    def verdict(self, ratio: float) -> str:
        rounded = round(ratio, 2)
        met = rounded >= self.bound if self.is_rate else rounded <= self.bound
        return f"{'>=' if self.is_rate else '<='} {self.bound:g} {'met' if met else 'MISSED'}"


def rounds(usual: int) -> int:
    return int(os.environ.get("ROUNDS", usual))


def columns(output: str, column: int = 1) -> list[list[float]]:
    """Reads the lines of a timer, which each start with the number of a contender."""
    found = defaultdict(list)
    for words in map(str.split, output.splitlines()):
        found[int(words[0])].append(float(words[column]))
    return [found[number] for number in range(len(found))]


def take_turns(count: int, *contenders: Callable[[], float]) -> list[Samples]:
    return list(zip(*([contender() for contender in contenders] for _ in range(count))))


def summary(samples: Samples, unit: str, is_rate: bool = False) -> str:
    """The median, and the 99th percentile, which for a rate lies at the low end."""
    ordered = sorted(samples, reverse=is_rate)
    middle, tail = statistics.median(ordered), ordered[len(ordered) * 99 // 100]
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:,.{digits}f} ({tail:,.{digits}f}) {unit}"


def show(line: str) -> None:
    shown.append(line)
    print(line, flush=True)


def report(work: str, unit: str, ours: Samples, peer: str, theirs: Samples,
           target: Target | None = None) -> None:
    is_rate = bool(target and target.is_rate)
    ratio = statistics.median(ours) / statistics.median(theirs)
    show(f"{work:<46} {summary(ours, unit, is_rate):>24}  {peer:<20} "
         f"{summary(theirs, unit, is_rate):>24} {ratio:6.2f}  "
         f"{target.verdict(ratio) if target else ''}".rstrip())


def print_heading() -> None:
    figures = "median (99th)"
    print(f"{'Work':<46} {figures:>24}  {'Peer':<20} {figures:>24} {'Ratio':>6}  Target")
