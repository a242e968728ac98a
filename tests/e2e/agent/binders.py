"""Speaks to baileyd's second socket as `bailey run` does, and sees what binders leave."""

import contextlib
import json
import os
import socket
import struct
from pathlib import Path

from harness import PATIENCE, Probe, descendants

EVERYTHING, DENY = 0b1111, 1 << 5
PLACE_NONE, PLACE_GRANT = 0, 3
FIRST_RULE = 12
NAMESPACES = ["unshare", "--user", "--pid", "--fork", "--kill-child"]
NO_NEW_PRIVS = ["setpriv", "--no-new-privs"]


def use(agent, user):
    """From now on that user's runs ask this agent."""
    user.environment["BAILEY_BIND_SOCKET"] = str(agent.folder / "bind.sock")
    return user


def bound_cgroups():
    """Others come and go meanwhile, which os.walk passes over."""
    return [Path(folder) for folder, _, _ in os.walk("/sys/fs/cgroup")
            if Path(folder).name.startswith("bailey-bound-")]


def nothing_is_left(agent):
    return not (bound_cgroups() or list(Path("/run/bailey/sandboxes").iterdir())
                or agent.metric("bailey_map_slots_used"))


def binders_of(agent, user):
    return [int(pid) for procs in agent.cgroups(f"{user.uid}/helpers/cgroup.procs")
            for pid in procs.read_text().split()]


def rules_denying(path):
    return (struct.pack("HBBBB", FIRST_RULE, EVERYTHING, PLACE_GRANT, 0, 0) + b"/\0"
            + struct.pack("HBBBB", FIRST_RULE + 1, DENY, PLACE_NONE, 0, 0) + bytes(path) + b"\0")


@contextlib.contextmanager
def probe_under(caller, *launcher):
    """A probe of the caller's that is in no sandbox, with a `pid`."""
    with caller.start(*launcher, caller.programs / "probe") as process:
        probe = Probe(process, None, None)
        assert probe("read", "/dev/null") == "ok"
        probe.pid = [process.pid, *descendants(process.pid)][-1]
        yield probe


class Binder(contextlib.AbstractContextManager):
    def __init__(self, agent, uid):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(PATIENCE)
        os.seteuid(uid)
        try:
            self.socket.connect(str(agent.folder / "bind.sock"))
        finally:
            os.seteuid(0)
        self.greeting = self.answer()

    def __exit__(self, *_):
        if self.socket.fileno() < 0:
            return
        with self.socket:
            self.socket.shutdown(socket.SHUT_WR)
            assert self.socket.recv(1) == b""

    def answer(self):
        """Its "file" is what the descriptor beside it holds."""
        text, fds, _, _ = socket.recv_fds(self.socket, 4096, 1)
        answer = {"failure": "", "file": b""} | json.loads(text)
        for fd in fds:
            if os.readlink(f"/proc/self/fd/{fd}").startswith("/memfd:"):
                answer["file"] = os.read(fd, 1 << 20)
            os.close(fd)
        return answer

    def ask(self, op, *fds, **members):
        """It closes the descriptors."""
        socket.send_fds(self.socket, [json.dumps({"op": op, **members}).encode()], fds)
        for fd in fds:
            os.close(fd)
        return self.answer()

    def admit(self, probe):
        return self.ask("admit", os.pidfd_open(probe.pid))["failure"]

    def bind(self, rules):
        file = os.memfd_create("rules")
        os.write(file, rules)
        return self.ask("bind", file)["failure"]
