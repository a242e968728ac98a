"""Starts baileyd for a test, and calls it with grpcio from nothing but the .proto."""

import contextlib
import functools
import glob
import importlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from harness import PATIENCE, REPOSITORY, assert_sane, read_events, wait_until


@functools.cache
def generated():
    """The messages and the stub, as the gRPC project's own compiler makes them."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"--python_out={folder}",
                        f"--grpc_python_out={folder}", f"-I{REPOSITORY}/userspace/api",
                        "agent.proto"], check=True)
        sys.path.insert(0, folder)
        modules = importlib.import_module("agent_pb2"), importlib.import_module("agent_pb2_grpc")
        sys.path.remove(folder)
        return modules


# Below the ephemeral ports, so that no client's socket has one, in whatever network namespace.
PORTS = itertools.cycle(random.SystemRandom().sample(range(20000, 32768), 12768))


def free_port():
    for port in itertools.islice(PORTS, 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def children_of(pid, name):
    found = []
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{child}/comm").read_text() == name + "\n" and is_alive(child):
                found.append(int(child))
    return found


class Agent:
    """With a world, it runs there: with no way out, and with a /run and maps of its own."""

    def __init__(self, owner, world=None, name="agent"):
        self.owner, self.world, self.process, self.channel = owner, world, None, None
        self.folder = owner.folder(f"../{name}")
        self.socket, self.state = self.folder / "api.sock", self.folder / "state"
        self.policies, self.log = owner.folder(f"../{name}/policies"), self.folder / "log"
        self.program, self.port = owner.programs / "baileyd", free_port()
        self.environment = {"BAILEY_SOCKET": str(self.socket)}

    def install(self, name, **keys):
        (self.policies / f"{name}.yaml").write_text(json.dumps({"version": 1, **keys}))

    def command(self, *flags):
        words = [self.program, "--socket", self.socket, "--state-dir", self.state, "--policies",
                 self.policies, "--metrics", f"127.0.0.1:{self.port}", *flags]
        return self.world.command(*words) if self.world else list(map(str, words))

    def start(self, *flags, env=None):
        self.flags, self.env = flags, env
        with self.log.open("a") as log:
            before = log.tell()
            self.process = subprocess.Popen(self.command(*flags), stdin=subprocess.DEVNULL,
                                            **self.owner.options(env, stdout=log, stderr=log))
        wait_until(lambda: "listening" in self.log.read_text()[before:]
                   or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, signal=15):
        self.process.send_signal(signal)
        status = self.process.wait(PATIENCE)
        self.channel = None
        return status

    def restart(self, signal=9):
        self.stop(signal)
        self.start(*self.flags, env=self.env)

    def close(self):
        if not self.process:
            return
        if self.process.poll() is not None:
            self.start(*self.flags, env=self.env)
        for sandbox in self.ps():
            self.call("rm", sandbox["sandbox"], status=None)
        assert self.stop() == 0
        print(self.log.read_text())
        assert_sane(self.log.read_text())
        wait_until(lambda: not list((self.state / "supervisors").iterdir()))
        wait_until(lambda: not self.cgroups())

    def call(self, *words, by=None, status=0, **options):
        done = (by or self.owner).verb(*words, env=self.environment, **options)
        assert status is None or done.returncode == status, done.stderr
        return done

    def create(self, *flags, by=None):
        return self.call("create", *flags, by=by).stdout.strip()

    def sh(self, sandbox, script, *flags, **options):
        return self.call("exec", *flags, sandbox, "--", "sh", "-c", script, **options)

    def live(self, sandbox, *command):
        return self.owner.start(self.owner.bailey, "exec", sandbox, "--", *command,
                                env=self.environment)

    def ps(self, by=None):
        return [each for each in json.loads(self.call("ps", "--json", by=by).stdout)
                if "policy" in each]

    def ids(self, by=None):
        return {each["sandbox"] for each in self.ps(by)}

    def supervisor(self, sandbox):
        return next(each["pid"] for each in self.ps() if each["sandbox"] == sandbox)

    @property
    def api(self):
        import grpc

        self.channel = self.channel or grpc.insecure_channel(
            f"unix:{self.socket}", options=[("grpc.use_local_subchannel_pool", 1)])
        return generated()[1].AgentStub(self.channel)

    def run(self, script, policy="", **fields):
        request = generated()[0].RunRequest(policy={"name": policy},
                                            command={"argv": ["sh", "-c", script]}, **fields)
        return self.api.Run(request, timeout=PATIENCE)

    def get(self, path):
        url = f"http://127.0.0.1:{self.port}{path}"
        if self.world:
            body, _, status = self.world.call("curl", "-sw", "|%{http_code}", url).rpartition("|")
            return int(status), body
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have those labels."""
        lines = [line for line in self.get("/metrics")[1].splitlines()
                 if line.startswith((name + " ", name + "{"))]
        return sum(float(line.split()[-1]) for line in lines
                   if all(f'{key}="{value}"' in line for key, value in labels.items()))

    def wait_for_pool(self, size):
        wait_until(lambda: self.metric("bailey_sandboxes", state="warm") >= size)

    @property
    def audit(self):
        return read_events(self.state / "audit.jsonl")

    def cgroups(self, pattern="."):
        """What matches in the agent's own tree of cgroups, in each hierarchy."""
        state, top = self.state.stat(), Path("/sys/fs/cgroup")
        parents = [top / "bailey", top / "unified/bailey"]
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            parents.append(top / controllers / path.lstrip("/"))
        return [Path(path) for parent in parents for path in glob.glob(
            f"{parent}/baileyd-{state.st_dev:x}-{state.st_ino:x}/{pattern}")]

    def cgroups_of(self, sandbox):
        return self.cgroups(f"*/sandboxes/bailey-{sandbox}*")

    def is_gone(self, sandbox):
        return not (self.cgroups_of(sandbox) or (self.state / "supervisors" / sandbox).exists()
                    or os.path.exists(f"/run/bailey/sandboxes/{sandbox}"))
