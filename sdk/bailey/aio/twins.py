"""The classes of the blocking client, with each method taken over from there."""

import functools
import os
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from .. import claims, client, process, sandbox, session
from ..connection import PATIENCE
from ..types import Event, FileChange, Output, Result
from .bridge import Items, perform

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
T = TypeVar("T")


def _method(method: Callable[Concatenate[Any, P], R],
            ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    return _giving(lambda self, answer: answer, method)


def _giving(wrap: Callable[[Any, R], T], method: Callable[Concatenate[Any, P], R],
            undo: Callable[[R], None] | None = None,
            ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """A method whose answer has a twin of its own."""
    @functools.wraps(method)
    async def twin(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        step = functools.partial(method, self._blocking, *arguments, **keywords)
        return wrap(self, await perform(step, undo))

    return twin


def _function(wrap: Callable[[R], T], function: Callable[P, R],
              undo: Callable[[R], None] | None = None) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def twin(*arguments: P.args, **keywords: P.kwargs) -> T:
        return wrap(await perform(functools.partial(function, *arguments, **keywords), undo))

    return twin


def _abandon(made: sandbox.Sandbox) -> None:
    claims.discard_later(made._connection, made.id)


def _on_client(owner: "Client", made: sandbox.Sandbox) -> "Sandbox":
    return Sandbox(owner, made.id)


def _as_it_is(result: Result) -> Result:
    return result


class _Stream(Items[T]):
    """Leaving an `async with` block closes the blocking iterator."""

    def __init__(self, items: Iterator[T], close: Callable[[], None]) -> None:
        super().__init__(items)
        self._close = close

    async def __aenter__(self: S) -> S:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stop()

    def _stop(self) -> None:
        self._close()


class Watch(_Stream[FileChange]):
    """An asynchronous iterator of the changes to files."""

    def __init__(self, blocking: sandbox.Watch) -> None:
        super().__init__(blocking, blocking.close)


class Session(_Stream[Output]):
    """An asynchronous iterator of a command's Output. One task may write while another reads."""

    def __init__(self, blocking: session.Session) -> None:
        super().__init__(blocking, blocking.close)
        self._blocking = blocking

    @property
    def result(self) -> Result | None:
        return self._blocking.result

    write = _method(session.Session.write)
    close_stdin = _method(session.Session.close_stdin)
    resize = _method(session.Session.resize)
    signal = _method(session.Session.signal)

    async def wait(self, *, output_limit: int = session.OUTPUT_LIMIT,
                   on_stdout: session.Callback | None = None,
                   on_stderr: session.Callback | None = None) -> Result:
        """The result, with the output that has not been read yet. Cancelling closes the session."""
        try:
            taken = await self._put_back()
            return await perform(lambda: self._blocking._collect(taken, output_limit, on_stdout,
                                                                 on_stderr))
        finally:
            self._stop()


class Process:
    """A detached command."""

    def __init__(self, blocking: process.Process) -> None:
        self._blocking, self.id = blocking, blocking.id

    info = _method(process.Process.info)
    attach = _giving(lambda self, made: Session(made), process.Process.attach)
    output = _giving(lambda self, made: Session(made), process.Process.output)
    wait = _method(process.Process.wait)
    write = _method(process.Process.write)
    close_stdin = _method(process.Process.close_stdin)
    resize = _method(process.Process.resize)
    signal = _method(process.Process.signal)
    kill = _method(process.Process.kill)


class Sandbox:
    """Leaving an `async with` block removes it."""

    def __init__(self, client: "Client", id: str) -> None:
        self.client, self.id = client, id
        self._blocking = sandbox.Sandbox(client._blocking, id)

    async def __aenter__(self) -> "Sandbox":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await perform(self._blocking.__exit__)

    def read_chunks(self, path: str, *, follow: bool = False) -> Items[bytes]:
        """A file, piece by piece."""
        return Items(self._blocking.read_chunks(path, follow=follow))

    info = _method(sandbox.Sandbox.info)
    update = _method(sandbox.Sandbox.update)
    remove = _method(sandbox.Sandbox.remove)
    snapshot = _method(sandbox.Sandbox.snapshot)
    fork = _giving(lambda self, made: _on_client(self.client, made), sandbox.Sandbox.fork, _abandon)
    pause = _method(sandbox.Sandbox.pause)
    resume = _method(sandbox.Sandbox.resume)
    questions = _method(sandbox.Sandbox.questions)
    answer = _method(sandbox.Sandbox.answer)
    exec = _method(sandbox.Sandbox.exec)
    stream = _giving(lambda self, made: Session(made), sandbox.Sandbox.stream,
                     session.Session.close)
    start = _giving(lambda self, made: Process(made), sandbox.Sandbox.start)
    process = _giving(lambda self, made: Process(made), sandbox.Sandbox.process)
    processes = _method(sandbox.Sandbox.processes)
    run_cell = _method(sandbox.Sandbox.run_cell)
    create_context = _method(sandbox.Sandbox.create_context)
    restart_context = _method(sandbox.Sandbox.restart_context)
    remove_context = _method(sandbox.Sandbox.remove_context)
    write = _method(sandbox.Sandbox.write)
    upload = _method(sandbox.Sandbox.upload)
    make_folder = _method(sandbox.Sandbox.make_folder)
    read = _method(sandbox.Sandbox.read)
    read_all = _method(sandbox.Sandbox.read_all)
    download = _method(sandbox.Sandbox.download)
    stat = _method(sandbox.Sandbox.stat)
    list_files = _method(sandbox.Sandbox.list_files)
    rename = _method(sandbox.Sandbox.rename)
    remove_file = _method(sandbox.Sandbox.remove_file)
    watch = _giving(lambda self, made: Watch(made), sandbox.Sandbox.watch)


class Client:
    """A connection to the agent, which tasks may share, even across loops."""

    def __init__(self, socket: str | os.PathLike[str] | None = None, *,
                 patience: float = PATIENCE) -> None:
        self._blocking = client.Client(socket, patience=patience)

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def events(self, sandbox: str = "", *, follow: bool = True) -> Items[Event]:
        """The recent events of one sandbox or of all, and then each new one."""
        return Items(self._blocking.events(sandbox, follow=follow))

    close = _method(client.Client.close)
    create = _giving(_on_client, client.Client.create, _abandon)
    connect = _giving(_on_client, client.Client.connect)
    run = _method(client.Client.run)
    sandboxes = _method(client.Client.sandboxes)
    snapshots = _method(client.Client.snapshots)
    remove_snapshot = _method(client.Client.remove_snapshot)
    questions = _method(client.Client.questions)
    answer = _method(client.Client.answer)


def _on_own_client(made: sandbox.Sandbox) -> Sandbox:
    own = Client()
    own._blocking = made.client
    return Sandbox(own, made.id)


create = _function(_on_own_client, client.create, _abandon)
connect = _function(_on_own_client, client.connect)
run = _function(_as_it_is, client.run)
