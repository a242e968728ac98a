"""Carry the command's standard streams and exit status between the guest and the caller.

On the control port init says "ready" and is told the time. It ends with "exit STATUS OUT ERR",
where the counts are the bytes of output to wait for, as a port gives the host no end of file.
"""

import os
import queue
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from host import GuestError
from qemu import Ports

BOOT_SECONDS = 180
CHUNK = 1 << 16


def relay(ports: Ports, timeout: float | None) -> int:
    """Return the command's exit status, once all its output has been passed on."""
    return _Relay(ports).run(timeout)


class _Relay:
    """Each stream has a thread, so that a stalled reader holds up neither the rest nor a timeout.

    The threads change nothing that the main one reads: they queue calls for it to make.
    """

    def __init__(self, ports: Ports) -> None:
        self.ports = ports
        self.calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.booted = False
        self.status: int | None = None
        self.owed = {1: 0, 2: 0}

    def run(self, timeout: float | None) -> int:
        started = time.monotonic()
        self._spawn(self._read_control)
        self._spawn(lambda: self._copy_output(self.ports["stdout"], 1))
        self._spawn(lambda: self._copy_output(self.ports["stderr"], 2))
        while self.status is None or any(count > 0 for count in self.owed.values()):
            limit = timeout if self.booted else min(timeout or BOOT_SECONDS, BOOT_SECONDS)
            left = None if limit is None else started + limit - time.monotonic()
            if left is not None and left <= 0:
                raise GuestError(f"timed out after {limit:g} s {self._phase()}")
            with suppress(queue.Empty):
                self.calls.get(timeout=left)()
        return self.status

    def _phase(self) -> str:
        return "while running the command" if self.booted else "while booting"

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except OSError as error:
                self.calls.put(partial(_raise, error))

        threading.Thread(target=guarded, daemon=True).start()

    def _read_control(self) -> None:
        with suppress(ConnectionError):
            for line in self.ports["control"].makefile("rb"):
                self.calls.put(partial(self._on_message, line.decode(errors="replace")))
        self.calls.put(self._on_hangup)

    def _copy_output(self, port: socket.socket, descriptor: int) -> None:
        while data := port.recv(CHUNK):
            while data:
                # The caller may have left the descriptor non-blocking.
                select.select([], [descriptor], [])
                with suppress(BlockingIOError):
                    written = os.write(descriptor, data)
                    data = data[written:]
                    self.calls.put(partial(self._on_written, descriptor, written))

    def _copy_input(self) -> None:
        port = self.ports["stdin"]
        # An input that cannot be read, as under nohup, counts as empty.
        with suppress(OSError):
            while select.select([0], [], []) and (data := os.read(0, CHUNK)):
                port.sendall(data)
        with suppress(OSError):
            port.shutdown(socket.SHUT_WR)

    def _on_message(self, line: str) -> None:
        match line.split():
            case ["ready"]:
                self.booted = True
                with suppress(ConnectionError):
                    self.ports["control"].sendall(f"{time.time():.6f}\n".encode())
                self._spawn(self._copy_input)
            case ["exit", status, out, err] if (status + out + err).isdecimal():
                self.status = int(status)
                self.owed[1] += int(out)
                self.owed[2] += int(err)
            case _:
                raise GuestError(f"the guest's init sent {line!r}")

    def _on_written(self, descriptor: int, count: int) -> None:
        self.owed[descriptor] -= count

    def _on_hangup(self) -> None:
        raise GuestError(f"the guest stopped {self._phase()}")


def _raise(error: OSError) -> None:
    raise error
