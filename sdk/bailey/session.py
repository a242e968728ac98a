"""The streams of a running command."""

import dataclasses
import io
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import caller, messages
from .connection import Connection
from .content import Source, pieces
from .messages import api
from .types import Error, Output, Result

OUTPUT_LIMIT = 64 << 20

Callback = Callable[[bytes], object]


class _Mailbox:
    """Hands inputs to gRPC's thread one at a time, so that a writer cannot run ahead of it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._message: Any = None
        self._closed = False

    def put(self, message: Any, seconds: float) -> bool:
        """Returns False if the call has ended."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._closed or self._message is None,
                                          min(seconds, threading.TIMEOUT_MAX)):
                raise Error("DEADLINE_EXCEEDED", "the command did not take its input in time")
            self._message = message
            self._changed.notify_all()
            return not self._closed

    def take(self) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._message is not None)
            message, self._message = self._message, None
            self._changed.notify_all()
            return None if self._closed else message

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _inputs(first: Any, stdin: Iterator[bytes] | None, mailbox: _Mailbox) -> Iterator[Any]:
    yield first
    if stdin is not None:
        yield from (api.ExecInput(stdin=piece) for piece in stdin)
        yield api.ExecInput(close_stdin=True)
    while (message := mailbox.take()) is not None:
        yield message


class Session:
    """An iterator of a command's Output. One thread may write while another reads.

    Closing it kills a command from Sandbox.stream(), and leaves a detached one running.
    """

    def __init__(self, connection: Connection, method: str, first: Any,
                 stdin: Source | None = None, seconds: float = math.inf, only_reads: bool = False,
                 ) -> None:
        self.result: Result | None = None  # once the output has ended; it holds none of that
        self._mailbox, self._takes_stdin = _Mailbox(), stdin is None and not only_reads
        if only_reads:
            self._mailbox.close()
        inputs = _inputs(first, None if stdin is None else pieces(stdin), self._mailbox)
        connection.await_agent(recent=bool(first.command.cwd) or first.command.HasField("terminal"))
        silence = connection.patience if first.recent_only else math.inf
        self._stream = connection.open(method, inputs, silence, seconds)
        self._stream.on_end(self._mailbox.close)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> "Session":
        return self

    def __next__(self) -> Output:
        for answer in self._stream:
            if answer.HasField("result"):
                self.result = Result.of(answer.result)
            output = Output(answer.stdout, answer.stderr, answer.dropped)
            if output.stdout or output.stderr or output.dropped:
                return output
        raise StopIteration

    def close(self) -> None:
        self._stream.close()

    def _send(self, **fields: Any) -> bool:
        return self._mailbox.put(api.ExecInput(**fields), self._stream.total)

    def write(self, data: Source) -> None:
        """Waits while the command is not reading. What it leaves unread at its end is dropped."""
        if not self._takes_stdin:
            raise ValueError("the command's standard input is closed")
        for piece in pieces(data):
            caller.current().pause(0)
            if not self._send(stdin=piece):
                return

    def close_stdin(self) -> None:
        self._takes_stdin = False
        self._send(close_stdin=True)

    def resize(self, rows: int, columns: int) -> None:
        self._send(resize=messages.terminal((rows, columns)))

    def signal(self, number: int) -> None:
        """It follows the input that was written before it."""
        self._send(signal=number)

    def wait(self, *, output_limit: int = OUTPUT_LIMIT, on_stdout: Callback | None = None,
             on_stderr: Callback | None = None) -> Result:
        """The result, with the output that has not been read yet. The callbacks get all of that."""
        return self._collect([], output_limit, on_stdout, on_stderr)

    def _collect(self, taken: list[Output], output_limit: int, on_stdout: Callback | None,
                 on_stderr: Callback | None) -> Result:
        stdout, stderr, size, dropped = io.BytesIO(), io.BytesIO(), 0, 0
        waiter = caller.current()
        waiter.track(self._stream.call)
        with self:
            for output in itertools.chain(taken, self):
                dropped += output.dropped
                for data, kept, callback in ((output.stdout, stdout, on_stdout),
                                             (output.stderr, stderr, on_stderr)):
                    kept.write(data[:max(0, output_limit - size)])
                    size += len(data)
                    if data and callback:
                        waiter.invoke(callback, data)
        if not self.result:
            raise Error("ABORTED", "the command's output ended without a result")
        return dataclasses.replace(self.result, stdout=stdout.getvalue(), stderr=stderr.getvalue(),
                                   truncated=size > output_limit or dropped > 0)
