"""Moves so many MiB in each way that the Python client has, and prints the peak memory of each.

Usage: python_transfers.py MIB [aio]. The figures are JSON, in MiB; "idle" is without a transfer.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from python_clients import load

MIB = 1 << 20


def peak(transfer):
    Path("/proc/self/clear_refs").write_text("5")
    transfer()
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def measure(bailey, mib, folder):
    size, rules, held = mib * MIB, {"limits": {"disk": f"{2 * mib + 10}M"}}, []

    def pieces():
        return (b"x" * MIB for _ in range(mib))

    def count(stdin):
        assert int(box.exec("wc -c", stdin=stdin).stdout) == size

    def expect(length):
        assert length == size

    with bailey.create(rules=rules) as box:
        return {name: peak(transfer) for name, transfer in {
            "idle": lambda: box.exec("true"),
            "upload iterator": lambda: box.upload(pieces(), "big"),
            "download": lambda: box.download("big", folder / "big"),
            "upload": lambda: box.upload(folder / "big", "big"),
            "read_chunks": lambda: expect(sum(map(len, box.read_chunks("big")))),
            "stdin iterator": lambda: count(pieces()),
            "on_stdout": lambda: box.exec("cat big", output_limit=0, on_stdout=len),
            "read": lambda: held.append(box.read("big")),
            "write": lambda: box.write({"big": held[0]}),
            "stdin": lambda: count(held[0]),
            "run": lambda: bailey.run("rm big", files={"big": held[0]}, rules=rules),
        }.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, load("aio" in sys.argv) as package:
        print(json.dumps(measure(package, int(sys.argv[1]), Path(name))))
