"""Draws the chart of docs/performance.md from the lines that the benchmarks have printed."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

FILE = Path(__file__).resolve().parents[2] / "docs/performance.svg"

# How each line starts, and the label of its bar.
BARS = {
    "Cold start  ": "Cold start / bubblewrap",
    "Cold start with a name": "With a name / bubblewrap",
    "Cold start with a secret": "With a secret / bubblewrap",
    "Cold start on runc": "On runc / runc",
    "Cold start on gvisor": "On gVisor / runsc",
    "Warm claim to exit on native": "Warm claim / a bare process",
    "Warm claim to exit on gvisor": "Warm claim on gVisor / its cold start",
    "Starting the last": "The last idle sandboxes / the first",
    "Linux 6.12: open+close, with **": "Open under **/.env / Landlock, Linux 6.12",
    "Linux 6.1: open+close, with **": "Open under **/.env / Landlock, Linux 6.1",
    "Linux 6.12: git status": "git status under BPF-LSM / no hook",
    "Linux 6.12: npm install": "npm install under BPF-LSM / no hook",
    "Tasks through the agent": "Tasks a second / bubblewrap",
    "Requests with a secret": "Requests a second / nginx",
    "New connections with a secret": "Connections a CPU second / nginx",
}
LEFT, UNIT, PITCH, TOP = 290, 110, 24, 36
COLOURS = {"met": "#2b7bba", "MISSED": "#e08a2c"}


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(y: int, label: str, line: str) -> list[str]:
    ((ratio, way, bound, verdict),) = re.findall(r"(\S+)  ([<>])= (\S+) (\w+)$", line)
    width, target = float(ratio) * UNIT, float(bound) * UNIT
    return [text(LEFT - 8, y + 12, label, "end"),
            f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="16" fill="{COLOURS[verdict]}"/>',
            f'<rect x="{LEFT + target - 1:.0f}" y="{y - 3}" width="2" height="22"/>',
            text(LEFT + max(width, target) + 6, y + 12,
                 ratio + (", more is better" if way == ">" else ""))]


def draw(lines: list[str]) -> None:
    """It leaves the chart as it is unless every bar has been measured."""
    found = {label: line for start, label in BARS.items() for line in lines
             if line.startswith(start)}
    if len(found) < len(BARS):
        return
    size = f'width="{LEFT + 4 * UNIT}" height="{TOP + len(BARS) * PITCH + 4}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
             'font-size="12">', f'<rect {size} fill="white"/>',
             text(8, 20, "Ratio to the peer. The black mark is the target: blue meets it, and "
                         "orange misses it.")]
    for number, (label, line) in enumerate(found.items()):
        parts += bar(TOP + number * PITCH, label, line)
    FILE.write_text("\n".join([*parts, "</svg>\n"]))
    print(f"The chart is in {FILE}")
