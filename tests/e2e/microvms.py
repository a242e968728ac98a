"""What the tests of the microVM share."""

import shutil
from pathlib import Path

from harness import REPOSITORY, descendants, status_of
from stores import cache_of

# One size, since each needs a guest to be booted.
SMALL = ("--substrate", "microvm", "--memory", "256M")
PARTS = {"monitor": "qemu-system-x86", "relay": "bailey-relay", "files": "bailey-fuse"}

# Python for a rogue guest, which speaks on the wire itself.
ON_THE_WIRE = """
import errno, os, struct
def send(kind, data=b"", id=0, value=0):
    os.write(100, struct.pack("IIiI", kind, id, value, len(data)) + data)
def ask(operation, node, body):
    send(0x100, struct.pack("IIQQ16x", 40 + len(body), operation, 1 << 63, node) + body, 1)
    size, error, _ = struct.unpack("IiQ", os.read(101, 16))
    if error:
        raise OSError(-error, "")
    return os.read(101, size - 16) if size > 16 else b""
def look_up(*names):
    node = 1
    for name in names:
        node = struct.unpack_from("Q", ask(1, node, name.encode() + b"\\0"))[0]
        if not node:
            raise OSError(errno.ENOENT, "")
    return node
def fetch(*names, flags=0):
    try:
        node = look_up(*names)
        handle = ask(14, node, struct.pack("II", flags, 0))[:8]
        return ask(15, node, handle + struct.pack("QI20x", 0, 99)).decode().strip()
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def go_rogue(caller):
    """Gives the caller a bailey whose guest is tests/e2e/rogue.c."""
    folder = caller.programs / "rogue"
    if not folder.exists():
        folder.mkdir(0o755)
        for program in caller.programs.glob("bailey*"):
            shutil.copy(program, folder)
        shutil.copy(REPOSITORY / "build/tests/rogue", folder / "bailey-guest")
    caller.bailey = folder / "bailey"


def boot_under_nested_kvm(run):
    """On the test guest's emulated processor, a boot under KVM has been seen to stall."""
    done = run()
    if "did not boot within" in done.stderr:
        done = run()
    assert done.returncode == 0, done.stderr


def saved_guests(caller):
    return set(cache_of(caller).glob("guests/*"))


def parts_of(pid):
    """The processes of a run's microVM that have started so far."""
    names = {status_of(child).get("Name"): child for child in descendants(pid)}
    return {part: names[name] for part, name in PARTS.items() if name in names}


def private_kib(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_"))
