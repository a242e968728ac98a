"""The examples in the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def follow_quick_start(run):
    """`run` takes a script, and gives what it prints on standard output in an empty folder."""
    text = (ROOT / "docs/quick-start.md").read_text()
    steps = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", text, re.M | re.S)
    printed = run("set -e\n" + "".join(f"{script}echo ====\n" for script, _ in steps))
    for (script, shown), output in zip(steps, printed.split("====\n")[:-1], strict=True):
        assert not shown or output == shown, f"{script}printed:\n{output}"
    assert sum(bool(shown) for _, shown in steps) >= 5
