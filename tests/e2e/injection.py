"""What the tests that fail each step in turn share. faults.c does the failing."""

import json
import re
from pathlib import Path

from harness import GUEST, PATIENCE, REPOSITORY, WHOLE, cgroups_of, read_events

HANG = PATIENCE if GUEST else 30
# The C library turns ENOMEM into EAGAIN for a thread, and OpenSSL has words of its own.
CAUSE = re.compile("allocate memory|out of memory|thread.*unavailable|entropy", re.IGNORECASE)

# It shows all that confines it, and tries what the policy denies beside what it allows.
INSPECTION = r"""
exec 2>/dev/null
echo started
while read -r key value; do
    case $key in Cap*|NoNewPrivs:|Seccomp:|Uid:|Groups:) echo "$key $value"; esac
done </proc/self/status
while read -r _ _ _ _ path options _; do echo "$path $options"; done </proc/self/mountinfo
while read -r line; do echo "$line"; done </proc/self/limits
while read -r line; do echo "$line"; done </proc/net/dev | cut -d: -f1
echo /proc/self/fd/* "${TOKEN%%_*}"
for file in .env notes; do read -r line <$file; echo "read $file $?"; done
for file in Makefile .git/hooks/new hooks/new notes; do true >>$file; echo "write $file $?"; done
./tool; echo "exec $?"
"""


def inspected_policy(caller):
    """Makes the files that INSPECTION tries."""
    caller.file(".env"), caller.file("notes"), caller.file("Makefile")
    caller.program("tool"), caller.folder("hooks")
    caller.host("sh", "-ec", "git init -q; git config core.hooksPath hooks", check=True)
    return caller.policy(files={"readonly": ["./Makefile"]})


def assert_sound(done):
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^(?:read|write|exec) ?(\S*) (0)?", done.stdout, re.M) == [
        (".env", ""), ("notes", "0"), ("Makefile", ""), (".git/hooks/new", ""), ("hooks/new", ""),
        ("notes", "0"), ("", "")]


def tracer(log, caller, kind, task, number, steps="set-up"):
    return list(map(str, [REPOSITORY / "build/tests/faults", log, caller.uid, kind, steps, task,
                          number]))


def read_steps(log):
    return sorted((task, int(number), int(call))
                  for task, number, call in map(str.split, log.read_text().splitlines()))


def sample_of(steps, size):
    return steps[::1 if WHOLE else len(steps) // size + 1]


class Traces:
    """What a traced `bailey run` records, and what it leaves that it should not."""

    def __init__(self, caller):
        self.caller = caller
        self.log, self.audit, self.report = (caller.top / name for name in ("log", "audit", "out"))
        self.state = Path(f"/tmp/bailey-{caller.uid}" if caller.uid else "/run/bailey")
        self.files = self.list_files()

    def list_files(self):
        return sorted([*self.caller.project.iterdir(), *self.caller.project.glob(".git/*"),
                       *self.caller.home.glob(".local/state/bailey/*/*")])

    @property
    def receipt(self):
        text = self.report.read_text() if self.report.exists() else ""
        return json.loads(text) if text else {}

    def leftovers(self):
        events = read_events(self.audit) if self.audit.exists() else []
        sandboxes = {each["sandbox"] for each in [self.receipt, *events] if each} - {""}
        return [path for sandbox in sandboxes
                for path in [*cgroups_of(sandbox), *self.state.glob(f"*/{sandbox}")]
                ] + sorted(set(self.list_files()) ^ set(self.files))
