"""The code interpreter, whose requests are commands with JSON for input and output."""

import base64
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from . import messages
from .connection import Connection
from .messages import api
from .session import Session
from .types import Error, Event, Result

STATUSES = {"not-found": "NOT_FOUND", "invalid": "INVALID_ARGUMENT",
            "unsupported": "UNIMPLEMENTED", "unavailable": "FAILED_PRECONDITION"}
BINARY_FORMATS = ("png", "jpeg", "pdf")
CELL_LIMIT = 64 << 20

TextCallback = Callable[[str], object]


@dataclass(frozen=True)
class Display:
    """Something that a cell showed, in each form that it has."""

    is_main: bool  # it is the value of the cell's last expression
    formats: dict[str, Any] = field(hash=False)

    @property
    def text(self) -> str | None:
        return self.formats.get("text")

    @property
    def png(self) -> bytes | None:
        return self.formats.get("png")

    @property
    def table(self) -> dict[str, list[Any]] | None:
        """A pandas DataFrame, by column."""
        return self.formats.get("data")


@dataclass(frozen=True)
class CellError:
    name: str
    value: str
    traceback: str


@dataclass
class Cell:
    """What came of some code. An exception or a timeout is its `error`."""

    stdout: str = ""
    stderr: str = ""
    results: list[Display] = field(default_factory=list)
    error: CellError | None = None
    denials: tuple[Event, ...] = ()

    @property
    def text(self) -> str | None:
        """The value of its last expression."""
        return next((each.text for each in self.results if each.is_main), None)

    def _take(self, line: dict[str, Any], callbacks: dict[str, TextCallback | None]) -> None:
        kind = line.pop("type")
        if kind in callbacks:
            setattr(self, kind, getattr(self, kind) + line["text"])
            callback = callbacks[kind]
            if callback:
                callback(line["text"])
        elif kind == "error":
            self.error = CellError(line["name"], line["value"], line["traceback"])
        elif kind == "result":
            self.results.append(Display(line.pop("is_main_result"), {
                name: base64.b64decode(value) if name in BINARY_FORMATS else value
                for name, value in line.items()}))


class Exchange:
    """One request. All that comes back is the sandbox's word, so it is bounded and checked."""

    def __init__(self, connection: Connection, sandbox: str, request: dict[str, Any],
                 timeout: float | None = None) -> None:
        command = api.Command(interpreter=True, timeout_ms=messages.milliseconds(timeout))
        connection.await_agent(recent=True)
        self.session = Session(connection, "Exec", api.ExecInput(sandbox=sandbox, command=command),
                               json.dumps(request).encode(),
                               (timeout or math.inf) + connection.patience)
        self.complaint = b""

    def lines(self) -> Iterator[dict[str, Any]]:
        pending, size = bytearray(), 0
        with self.session:
            for output in self.session:
                size += len(output.stdout)
                if size > CELL_LIMIT:
                    raise Error("RESOURCE_EXHAUSTED", "the cell's output is more than 64 MiB")
                self.complaint = output.stderr or self.complaint
                pending += output.stdout
                if b"\n" in output.stdout:
                    *whole, pending = pending.split(b"\n")
                    yield from map(self._checked, whole)

    @staticmethod
    def _checked(text: bytearray) -> dict[str, Any]:
        try:
            line: dict[str, Any] = json.loads(text)
            if line["type"] == "refused":
                raise Error(STATUSES[line["reason"]], line["message"])
        except (ValueError, LookupError, TypeError):
            raise Error("INTERNAL", "the interpreter's answer is malformed") from None
        return line

    @property
    def result(self) -> Result:
        assert self.session.result
        return self.session.result

    def failure(self) -> str:
        if self.result.outcome == "not-found":
            return "the sandbox has no python3"
        return self.complaint.decode(errors="replace").strip() or self.result.outcome


def run_cell(exchange: Exchange, on_stdout: TextCallback | None,
             on_stderr: TextCallback | None) -> Cell:
    cell = Cell()
    for line in exchange.lines():
        cell._take(line, {"stdout": on_stdout, "stderr": on_stderr})
    if exchange.result.outcome == "timeout":
        cell.error = CellError("TimeoutError", "the cell was interrupted at its timeout", "")
    elif exchange.result.exit_code:
        raise Error("ABORTED", exchange.failure())
    cell.denials = exchange.result.denials
    return cell


def ask(exchange: Exchange) -> Any:
    lines = list(exchange.lines())
    if exchange.result.exit_code or not lines:
        raise Error("ABORTED", exchange.failure())
    return lines[0]["value"]
