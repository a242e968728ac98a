"""Runs bailey inside the world, as one user, and collects all that it leaves."""

import contextlib
import json
import subprocess
import textwrap
from pathlib import Path

from harness import PATIENCE, without_emulation
from services import TOKEN

# Python for the inside: what a server answers, or how the attempt failed.
CONNECT = """
import socket
def attempt(host, port, send=b"ping\\n"):
    try:
        with socket.create_connection((host, port), timeout=20) as connection:
            connection.sendall(send)
            return connection.recv(100).decode("latin-1").strip() or "closed"
    except OSError as error:
        return "reset" if isinstance(error, ConnectionError) else type(error).__name__
"""


class Done:
    def __init__(self, folder, stdout, stderr):
        stderr = without_emulation(stderr)
        self.stdout, self.stderr, self.lines = stdout, stderr, stdout.splitlines()
        audit, report = (
            path.read_text() if path.exists() else ""
            for path in (folder / "audit.jsonl", folder / "report.json")
        )
        self.events = [json.loads(line) for line in audit.splitlines()]
        self.receipt = json.loads(report or "null")
        self.everything = "\n".join([stdout, stderr, audit, report])

    def find(self, **wanted):
        return [event for event in self.events if wanted.items() <= event.items()]

    def denials(self):
        return [event for event in self.find(verdict="deny") if event["kind"] != "file"]


class Live:
    """A run that goes on until its standard input is closed."""

    def __init__(self, process):
        self.process = process
        self.done = None

    def read(self):
        return self.process.stdout.readline().strip()

    def ask(self, line=""):
        print(line, file=self.process.stdin, flush=True)
        return self.read()

    def helper(self, name):
        """The /proc folder of the supervisor's living child of that name, or None."""
        pid = self.process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
                if Path(f"/proc/{child}/cmdline").read_text() == name + "\0":
                    return Path(f"/proc/{child}")
        return None


class Box:
    def __init__(self, world, caller):
        self.world, self.caller, self.folder = world, caller, caller.project
        self.name, self.is_root = caller.top.name, caller.uid == 0

    def bailey(self, *words, env=(), program=(), **streams):
        caller = self.caller
        environment = {"SSL_CERT_FILE": str(self.world.folder / "ca.pem"), "TOKEN": TOKEN}
        environment |= caller.environment | {"XDG_RUNTIME_DIR": str(caller.home)} | dict(env)
        user = ["setpriv", f"--reuid={caller.uid}", f"--regid={caller.uid}", "--clear-groups"]
        command = self.world.command(*user, *program, caller.bailey, *words, cwd=self.folder)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        return subprocess.Popen(command, env=environment, text=True, errors="replace", **pipes)

    def call(self, *words, status=0, **options):
        process = self.bailey(*words, **options)
        stdout, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, stderr
        return stdout + stderr

    @contextlib.contextmanager
    def live(self, code, *flags, shell=False, prelude="", arguments=(), status=0, **options):
        output = self.caller.folder(f"../run-{next(self.caller.numbers)}")
        flags += ("--audit", output / "audit.jsonl", "--report", output / "report.json")
        if "policy" in options:
            flags += ("-p", self.caller.policy(**options.pop("policy")))
        code = prelude + textwrap.dedent(code)
        command = ("sh", "-ec", code, "sh") if shell else ("python3", "-c", code)
        flags += (f"--timeout={PATIENCE - 10}s",)
        process = self.bailey("run", *flags, "--", *command, *arguments, **options)
        live = Live(process)
        try:
            yield live
        finally:
            live.done = Done(output, *process.communicate(timeout=PATIENCE))
            print(live.done.stdout[:4000], live.done.stderr[:4000], sep="\n")
        assert process.returncode == status

    def python(self, code, *flags, **options):
        with self.live(code, *flags, **options) as live:
            pass
        return live.done

    def sh(self, script, *flags, **options):
        return self.python(script, *flags, shell=True, **options)
