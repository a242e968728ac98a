"""The interpreter's server. It runs inside the sandbox, and keeps an ipykernel for each context.

Each connection has a line with its role and one with its request, and lines
of JSON in answer, of which the last is empty.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import select
import socket
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterator

ADDRESS = "\0bailey-interpreter"
DEFAULT = "default"
CONTEXTS_MAX = 32
START_SECONDS = 120
INTERRUPT_SECONDS = 5  # then the kernel is killed
TICK_SECONDS = 0.1
LOST = "[The interpreter was started again, so earlier variables are gone.]\n"
FORMATS = {"text/plain": "text", "text/html": "html", "text/markdown": "markdown",
           "text/latex": "latex", "image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg",
           "application/pdf": "pdf", "application/json": "json",
           "application/javascript": "javascript", "application/vnd.bailey.table+json": "data"}

# Each kernel runs this first. A table is known by its type's name, so pandas need not be there.
SETUP = """
import json
from IPython.core.formatters import BaseFormatter

def as_columns(table):
    rows = json.loads(table.to_json(orient="values", date_format="iso", default_handler=str,
                                    double_precision=15))
    return {str(name): [row[at] for row in rows] for at, name in enumerate(table.columns)}

def as_json(value):
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return None

display = shell.display_formatter
tables = BaseFormatter(parent=display, format_type="application/vnd.bailey.table+json",
                       print_method="_repr_bailey_table_")
tables._return_type = dict
for module in "pandas", "pandas.core.frame":
    tables.for_type_by_name(module, "DataFrame", as_columns)
display.formatters[tables.format_type] = tables
for kind in dict, list:
    display.formatters["application/json"].for_type(kind, as_json)
"""
SET_VARIABLES = """
import os
shell.bailey_variables = {name: os.environ.get(name) for name in given}
os.environ.update(given)
"""
RESTORE_VARIABLES = """
import os
for name, value in shell.bailey_variables.items():
    os.environ.pop(name, None) if value is None else os.environ.update({name: value})
"""

Line = dict[str, Any]


class Refusal(Exception):
    """Its arguments are a reason, as docs/interpreter.md lists them, and a sentence."""


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send(self, line: Line) -> None:
        with contextlib.suppress(OSError):
            self.connection.sendall(json.dumps(line).encode() + b"\n")

    def has_gone(self) -> bool:
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        return bool(watch.poll(0))


def result_of(bundle: dict[str, Any], is_main: bool, bare_strings: bool) -> Line:
    result = {FORMATS.get(kind, kind): value for kind, value in bundle.items()}
    text = result.get("text", "")
    if bare_strings and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        result["text"] = text[1:-1]
    return {**result, "type": "result", "is_main_result": is_main}


def line_of(kind: str, content: dict[str, Any], bare_strings: bool) -> Line | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind in ("execute_result", "display_data", "update_display_data"):
        return result_of(content["data"], kind == "execute_result", bare_strings)
    if kind == "error":
        return {"type": "error", "name": content["ename"], "value": content["evalue"],
                "traceback": "\n".join(content["traceback"])}
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    return None


class Context:
    """One kernel. Its channels belong to the thread of `turns`, which runs requests in order."""

    def __init__(self, id: str, cwd: str, has_lost: bool = False) -> None:
        self.id, self.cwd, self.has_lost = id, cwd, has_lost
        self.turns = ThreadPoolExecutor(1)
        self.kernel: Any = None
        self.channels: Any = None
        self.folder: tempfile.TemporaryDirectory[str] | None = None

    def describe(self) -> Line:
        return {"id": self.id, "language": "python", "cwd": self.cwd}

    def start(self) -> None:
        try:
            import ipykernel  # noqa: F401
            from jupyter_client.kernelspec import KernelSpecManager
            from jupyter_client.manager import KernelManager
        except ImportError as error:
            raise Refusal("unavailable", f"{sys.executable} has no {error.name}; install "
                          "python3-ipykernel on the host, or ipykernel in the image") from None
        if not os.path.isdir(self.cwd):
            raise Refusal("invalid", f"there is no folder {self.cwd}")
        self.stop()
        self.folder = tempfile.TemporaryDirectory(prefix="bailey-kernel-")
        files = self.folder.name
        self.kernel = KernelManager(
            transport="ipc", ip=f"{files}/channel", connection_file=f"{files}/kernel.json",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        try:
            self.kernel.start_kernel(
                cwd=self.cwd, env={"IPYTHONDIR": files, **os.environ},
                extra_arguments=["--HistoryManager.enabled=False", "--colors=NoColor"])
            self.channels = self.kernel.client()
            self.channels.start_channels(stdin=False, hb=False, control=False)
            self.channels.wait_for_ready(START_SECONDS)
            self.run_unseen(SETUP)
        except (OSError, RuntimeError) as error:
            self.stop()
            raise Refusal("unavailable", f"the kernel does not start: {error}") from None

    def kill(self) -> None:
        """For any thread. It ends the code that is running."""
        with contextlib.suppress(AttributeError, OSError):
            self.kernel.provisioner.process.kill()

    def stop(self) -> None:
        if self.channels:
            self.channels.stop_channels()
        if self.kernel and self.kernel.has_kernel:
            self.kernel.shutdown_kernel(now=True)
        if self.folder:
            self.folder.cleanup()
        self.kernel = self.channels = self.folder = None

    def run_unseen(self, code: str, given: Any = None) -> None:
        """Whatever this prints, it leaves no name among the user's and is not counted."""
        self.channels.execute(f"__import__('builtins').exec({code!r}, {{'given': {given!r}, "
                              "'shell': __import__('IPython').get_ipython()})", silent=True)

    def messages(self, request: str, client: Client) -> Iterator[tuple[str, dict[str, Any]]]:
        """Until the kernel is done with that request, or is dead."""
        kill_at = None
        while True:
            if client.has_gone() and not kill_at:
                self.kernel.interrupt_kernel()
                kill_at = time.monotonic() + INTERRUPT_SECONDS
            if kill_at and time.monotonic() > kill_at:
                self.kill()
            try:
                message = self.channels.get_iopub_msg(timeout=TICK_SECONDS)
            except queue.Empty:
                if self.kernel.is_alive():
                    continue
                yield "error", {"ename": "DeadKernelError", "traceback": [], "evalue":
                                "the kernel ended, as it does when memory runs out or the "
                                "context is restarted"}
                return
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                return
            yield message["msg_type"], message["content"]

    def execute(self, request: Line, client: Client) -> None:
        if self.kernel and not self.kernel.is_alive():
            self.stop()
            self.has_lost = True
        if not self.kernel:
            self.start()
        if client.has_gone():
            return
        client.send({"type": "accepted"})
        if self.has_lost:
            client.send({"type": "stderr", "text": LOST, "timestamp": time.time_ns()})
        self.has_lost = False
        if request.get("env"):
            self.run_unseen(SET_VARIABLES, request["env"])
        sent = self.channels.execute(request["code"], allow_stdin=False, stop_on_error=False)
        for kind, content in self.messages(sent, client):
            line = line_of(kind, content, bool(request.get("bare_strings")))
            if line:
                client.send(line)
        if request.get("env"):
            self.run_unseen(RESTORE_VARIABLES)
        # The replies say nothing more, and would pile up.
        with contextlib.suppress(queue.Empty):
            while True:
                self.channels.get_shell_msg(timeout=0)
        client.send({"type": "end_of_execution"})


def read_request(text: bytes) -> Line:
    try:
        request = json.loads(text)
    except ValueError:
        request = None
    if not isinstance(request, dict):
        raise Refusal("invalid", "a request is one JSON object")
    for key in "op", "code", "context", "language", "cwd":
        if not isinstance(request.get(key) or "", str):
            raise Refusal("invalid", f"{key} must be a string")
    variables = request.get("env") or {}
    if not isinstance(variables, dict) or not all(
            name and "=" not in name and isinstance(value, str) and "\0" not in name + value
            for name, value in variables.items()):
        raise Refusal("invalid", "each variable has a name without '=', and a string")
    if (request.get("language") or "python").lower() not in ("python", "python3"):
        raise Refusal("unsupported", "any language but python")
    return request


class Server:
    def __init__(self, has_lost: bool) -> None:
        self.has_lost = has_lost
        self.contexts: dict[str, Context] = {}

    def find(self, request: Line) -> Context:
        id = request.get("context") or DEFAULT
        if id == DEFAULT:
            cwd = request.get("cwd") or os.getcwd()
            return self.contexts.setdefault(id, Context(id, cwd, self.has_lost))
        if id not in self.contexts:
            raise Refusal("not-found", f"there is no context {id}")
        return self.contexts[id]

    def create(self, request: Line) -> Line:
        if len(self.contexts) >= CONTEXTS_MAX:
            raise Refusal("unavailable", f"a sandbox may have {CONTEXTS_MAX} contexts")
        context = Context(str(uuid.uuid4()), os.path.abspath(request.get("cwd") or "."))
        context.turns.submit(context.start).result()
        self.contexts[context.id] = context
        return context.describe()

    def end(self, request: Line) -> Line:
        context = self.find(request)
        if request["op"] == "remove":
            self.contexts.pop(context.id, None)
        context.kill()
        context.turns.submit(context.stop).result()
        context.has_lost = self.has_lost = False
        return {}

    def answer(self, request: Line, client: Client) -> None:
        op = request.get("op")
        if op == "execute" and request.get("code") is not None:
            context = self.find(request)
            context.turns.submit(context.execute, request, client).result()
        elif op == "list":
            self.find({"cwd": request.get("cwd")})
            contexts = sorted(self.contexts.values(), key=lambda each: each.id != DEFAULT)
            client.send({"type": "answer", "value": [each.describe() for each in contexts]})
        elif op == "create":
            client.send({"type": "answer", "value": self.create(request)})
        elif op in ("restart", "remove"):
            client.send({"type": "answer", "value": self.end(request)})
        else:
            raise Refusal("invalid", "op is create, list, restart, remove, or execute with code")

    def serve(self, connection: socket.socket) -> None:
        client = Client(connection)
        with connection, connection.makefile("rb") as lines:
            try:
                role, request = lines.readline(), read_request(lines.readline())
                if role != b"request\n" and request.get("op") == "execute":
                    raise Refusal("forbidden", "that token is not enough to run code")
                self.answer(request, client)
            except Refusal as refusal:
                client.send({"type": "refused", "reason": refusal.args[0],
                             "message": refusal.args[1]})
            with contextlib.suppress(OSError):
                connection.sendall(b"\n")


def main() -> None:
    server = Server(has_lost=sys.argv[1] == "serve-again")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(ADDRESS)
    listener.listen(64)
    while True:
        threading.Thread(target=server.serve, args=(listener.accept()[0],), daemon=True).start()


main()
