"""Where images and snapshots are kept, and a user who has subordinate ids."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

from harness import Caller, wait_until
from layouts import layout_of

ROOTS_CACHE = Path("/var/cache/bailey/images")
FIRST_SUBORDINATE = 3000000
USERS = b"root:x:0:0::/root:/bin/sh\nbob:x:1000:1000::/home/bob:/bin/sh\n"

# Each command gets an /etc of its own, so the machine's stays as it is.
LEND = """
for file in passwd subuid subgid; do mount --bind "$0/$file" /etc/$file; done
exec "$@"
"""


class Lender(Caller):
    """An ordinary user to whom the host lends subordinate ids."""

    def __init__(self, programs, top, uid):
        super().__init__(programs, top, uid)
        (etc := top / "etc").mkdir()
        (etc / "passwd").write_text(f"lender:x:{uid}:{uid}::{self.home}:/bin/sh\n")
        for name in ("subuid", "subgid"):
            (etc / name).write_text(f"other:100000:65536\nlender:{FIRST_SUBORDINATE}:65536\n")
        self.with_own_etc = ["unshare", "--mount", "sh", "-ec", LEND, etc]
        self.way_in = [*self.with_own_etc, "setpriv", f"--reuid={uid}", f"--regid={uid}",
                       "--clear-groups"]

    def options(self, env=None, **others):
        options = super().options(env, **others)
        return {name: value for name, value in options.items()
                if name not in ("user", "group", "extra_groups")}

    def host(self, *command, **options):
        return super().host(*self.way_in, *command, **options)

    def start(self, *command, **options):
        return super().start(*self.way_in, *command, **options)


def cache_of(caller):
    cache = Path(caller.environment.get("XDG_CACHE_HOME", caller.home / ".cache"))
    return cache / "bailey/images" if caller.uid else ROOTS_CACHE


def snapshots_of(caller):
    return caller.home / ".local/state/bailey/snapshots"


def layers_in(store):
    return {path.name for path in store.glob("layers/*")}


def bytes_in(folder):
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


@contextlib.contextmanager
def roots_cache_restored():
    before = set(ROOTS_CACHE.glob("*/*"))
    yield
    for entry in set(ROOTS_CACHE.glob("*/*")) - before:
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    with contextlib.suppress(OSError):
        for folder in [*ROOTS_CACHE.glob("*"), ROOTS_CACHE, ROOTS_CACHE.parent]:
            folder.rmdir()


def writable(caller, *layers, **start):
    """The flags for a writable root of busybox and those layers."""
    name = f"../image-{next(caller.numbers)}"
    layout = layout_of({"etc/passwd": USERS}, *layers, **start).write(caller, name)
    return "--image", layout, "--writable-root"


@contextlib.contextmanager
def running(caller, *flags, script="exec cat"):
    """Yields the id of a `bailey run` that lasts meanwhile."""
    label = f"number={caller.top.name}-{next(caller.numbers)}"
    with caller.start(caller.bailey, "run", "--label", label, *flags, "--", "sh", "-c",
                      f"echo; {script}") as process:
        assert process.stdout.readline() == "\n", process.stderr.read()
        (sandbox,) = json.loads(caller.verb("ps", "--json", "--label", label).stdout)
        yield sandbox["sandbox"]
        caller.verb("rm", sandbox["sandbox"])
        wait_until(lambda: process.poll() is not None)


def inside(caller, sandbox, script):
    done = caller.verb("exec", sandbox, "--", "sh", "-ec", script)
    assert done.returncode == 0, done.stderr
    return done.stdout
