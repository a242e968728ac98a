"""A detached command."""

import itertools
import math
import signal
from typing import Any

from . import messages
from .connection import Connection
from .content import Source, pieces
from .messages import api
from .session import OUTPUT_LIMIT, Callback, Session
from .types import Error, ProcessInfo, Result


def list_processes(connection: Connection, sandbox: str) -> list[ProcessInfo]:
    answer = connection.ask("ListProcesses", api.ListProcessesRequest(sandbox=sandbox))
    return [ProcessInfo.of(each) for each in answer.processes]


class Process:
    """It goes on without this object, the client or the agent. Sandbox.process() finds it again."""

    def __init__(self, connection: Connection, sandbox: str, id: int) -> None:
        self._connection, self._sandbox, self.id = connection, sandbox, id

    def _input(self, **fields: Any) -> Any:
        return api.ExecInput(sandbox=self._sandbox, process=self.id, **fields)

    def info(self) -> ProcessInfo:
        for each in list_processes(self._connection, self._sandbox):
            if each.id == self.id:
                return each
        raise Error("NOT_FOUND", f"the sandbox has no process {self.id}")

    def attach(self) -> Session:
        """Its recent output and then each new piece, and a way to its input."""
        return Session(self._connection, "Attach", self._input())

    def output(self) -> Session:
        """Its recent output alone."""
        return Session(self._connection, "Attach", self._input(recent_only=True), only_reads=True)

    def wait(self, timeout: float | None = None, *, output_limit: int = OUTPUT_LIMIT,
             on_stdout: Callback | None = None, on_stderr: Callback | None = None) -> Result:
        """Its result, with its recent output. A timeout ends the wait, and not the command."""
        seconds = messages.milliseconds(timeout) / 1000 or math.inf
        session = Session(self._connection, "Attach", self._input(), seconds=seconds,
                          only_reads=True)
        return session.wait(output_limit=output_limit, on_stdout=on_stdout, on_stderr=on_stderr)

    def _send(self, data: Source = b"", **fields: Any) -> None:
        """With recent_only, the call ends once the command has been given all of the input."""
        inputs = itertools.chain([self._input(recent_only=True, **fields)],
                                 (api.ExecInput(stdin=piece) for piece in pieces(data)))
        self._connection.await_agent()
        for _ in self._connection.open("Attach", inputs, self._connection.patience):
            pass

    def write(self, data: Source) -> None:
        """Returns when all of it is in the command's pipe. The input stays open."""
        self._send(data)

    def close_stdin(self) -> None:
        self._send(close_stdin=True)

    def resize(self, rows: int, columns: int) -> None:
        self._send(resize=messages.terminal((rows, columns)))

    def signal(self, number: int = signal.SIGTERM) -> None:
        if not number:
            raise ValueError("0 is not a signal")
        request = api.KillRequest(sandbox=self._sandbox, process=self.id, signal=number)
        self._connection.ask_once("Kill", request)

    def kill(self) -> ProcessInfo:
        """Returns when nothing of the command is left."""
        request = api.KillRequest(sandbox=self._sandbox, process=self.id)
        return ProcessInfo.of(self._connection.ask("Kill", request))
