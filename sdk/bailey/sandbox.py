"""The calls on one sandbox."""

import enum
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import claims, download, interpreter, messages, upload
from .content import Source, Writer, is_in_memory
from .interpreter import Cell, Exchange, TextCallback
from .messages import Command, Ports, Rules, Terminal, api
from .process import Process, list_processes
from .session import OUTPUT_LIMIT, Callback, Session
from .stream import Stream
from .types import (Answer, Error, FileChange, FileInfo, Info, ProcessInfo, Question, Result,
                    Snapshot)

if TYPE_CHECKING:
    from .client import Client


class _Keep(enum.Enum):
    RULES = enum.auto()


class Watch:
    """An iterator of the changes to files. None is missed from the moment that it exists."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        next(stream, None)
        stream.silence = math.inf

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> "Watch":
        return self

    def __next__(self) -> FileChange:
        answer = next(self._stream)
        return FileChange(answer.path, answer.change)

    def close(self) -> None:
        self._stream.close()


class Sandbox:
    """It keeps its files from one command to the next. Leaving a `with` block removes it."""

    def __init__(self, client: "Client", id: str) -> None:
        self.client, self.id = client, id
        self._connection = client._connection

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        claims.discard(self._connection, self.id)

    def info(self) -> Info:
        found = [each for each in self.client.sandboxes() if each.id.startswith(self.id)]
        if not self.id or len(found) > 1:
            raise Error("INVALID_ARGUMENT", f"{self.id!r} does not name one sandbox")
        if not found:
            raise Error("NOT_FOUND", f"there is no sandbox {self.id}")
        return found[0]

    def update(self, rules: Rules | None | _Keep = _Keep.RULES, *, publish: Ports = (),
               labels: Mapping[str, str] | None = None, lifetime: float | None = None) -> Info:
        """Changes what is given.

        With `rules`, even None, it reads the installed policy again, and joins them to it in place
        of the old ones. Ports and labels are added, and an empty value removes a label. The
        lifetime counts from now.
        """
        request = api.UpdateRequest(
            sandbox=self.id, policy=None if rules is _Keep.RULES else messages.policy("", rules),
            publish=messages.ports(publish), labels=labels,
            lifetime_ms=messages.milliseconds(lifetime))
        self._connection.await_agent(recent=bool(request.publish or labels or lifetime))
        if request.publish:
            return Info.of(self._connection.call("Update", request))
        return Info.of(self._connection.ask("Update", request))

    def remove(self) -> None:
        """Removes the sandbox."""
        claims.remove(self._connection, self.id)

    # Snapshots

    def snapshot(self, name: str) -> Snapshot:
        """Keeps its files as they are now, in place of the caller's snapshot of that name."""
        request = api.CreateSnapshotRequest(sandbox=self.id, name=name)
        return Snapshot.of(self._connection.ask_once("CreateSnapshot", request, slow=True))

    def fork(self, *, idle_timeout: float | None = None, lifetime: float | None = None,
             labels: Mapping[str, str] | None = None) -> "Sandbox":
        """A new sandbox with its files and its policy, and none of its processes."""
        request = api.ForkRequest(sandbox=self.id, labels=labels,
                                  idle_timeout_ms=messages.milliseconds(idle_timeout),
                                  lifetime_ms=messages.milliseconds(lifetime))
        return Sandbox(self.client, claims.claim(self._connection, request, "Fork"))

    def pause(self) -> Info:
        """Freezes its processes and their timeouts. It takes no command until it is resumed."""
        return self._set_paused("Pause", api.PauseRequest(sandbox=self.id))

    def resume(self) -> Info:
        return self._set_paused("Resume", api.ResumeRequest(sandbox=self.id))

    def _set_paused(self, method: str, request: Any) -> Info:
        """It waits its turn behind any snapshot."""
        return Info.of(self._connection.ask(method, request, slow=True))

    # Approvals

    def questions(self) -> list[Question]:
        """What waits for an answer, under a policy with `ask`."""
        return list(self.info().questions)

    def answer(self, question: Question | str, answer: Answer) -> None:
        """Answers a question, or the one with that id. One that no longer waits is NOT_FOUND."""
        id = question if isinstance(question, str) else question.id
        self._connection.ask_once(
            "Answer", api.AnswerRequest(sandbox=self.id, question=id, answer=answer))

    # Commands

    def exec(self, command: Command, *, stdin: Source = b"", env: Mapping[str, str] | None = None,
             timeout: float | None = None, output_limit: int = OUTPUT_LIMIT, cwd: str = "",
             terminal: Terminal = False, on_stdout: Callback | None = None,
             on_stderr: Callback | None = None) -> Result:
        """Runs a command to its end. The callbacks get all of its output, as it comes."""
        def attempt() -> Result:
            session = self.stream(command, stdin=stdin, env=env, timeout=timeout, cwd=cwd,
                                  terminal=terminal)
            return session.wait(output_limit=output_limit, on_stdout=on_stdout, on_stderr=on_stderr)

        if stdin is None:
            raise TypeError("stdin cannot be None; stream() leaves a command's input open")
        return self._connection.once(attempt) if is_in_memory(stdin) else attempt()

    def stream(self, command: Command, *, stdin: Source | None = None,
               env: Mapping[str, str] | None = None, timeout: float | None = None, cwd: str = "",
               terminal: Terminal = False) -> Session:
        """Begins a command that ends with the Session. Without `stdin`, its input stays open."""
        first = api.ExecInput(sandbox=self.id,
                              command=messages.command(command, env, timeout, cwd, terminal))
        return Session(self._connection, "Exec", first, stdin,
                       (timeout or math.inf) + self._connection.patience)

    def start(self, command: Command, *, env: Mapping[str, str] | None = None,
              timeout: float | None = None, cwd: str = "", terminal: Terminal = False) -> Process:
        """Begins a detached command."""
        request = api.StartRequest(sandbox=self.id,
                                   command=messages.command(command, env, timeout, cwd, terminal))
        answer = self._connection.ask_once("Start", request)
        return Process(self._connection, self.id, answer.process)

    def process(self, id: int) -> Process:
        """A command that was started earlier, by any client."""
        process = Process(self._connection, self.id, id)
        process.info()
        return process

    def processes(self) -> list[ProcessInfo]:
        """The commands that are running, and the latest detached ones that have ended."""
        return list_processes(self._connection, self.id)

    # The code interpreter

    def run_cell(self, code: str, *, context: str = "", env: Mapping[str, str] | None = None,
                 timeout: float | None = None, on_stdout: TextCallback | None = None,
                 on_stderr: TextCallback | None = None) -> Cell:
        """Runs Python, whose variables stay for the next cell of that context."""
        request = {"op": "execute", "code": code, "context": context, "env": dict(env or {})}
        return interpreter.run_cell(Exchange(self._connection, self.id, request, timeout),
                                    on_stdout, on_stderr)

    def _ask_interpreter(self, **request: str) -> Any:
        return interpreter.ask(Exchange(self._connection, self.id, request))

    def create_context(self, cwd: str = "") -> str:
        """Starts another kernel, with variables of its own, and returns its id."""
        return str(self._ask_interpreter(op="create", cwd=cwd)["id"])

    def restart_context(self, context: str = "") -> None:
        """Ends what it is running, and forgets its variables."""
        self._ask_interpreter(op="restart", context=context)

    def remove_context(self, context: str) -> None:
        self._ask_interpreter(op="remove", context=context)

    # Files

    def _copy_in(self, chunks: Iterable[Any], in_place: bool = False) -> None:
        requests = itertools.chain([api.CopyInRequest(sandbox=self.id, in_place=in_place)],
                                   (api.CopyInRequest(chunk=chunk) for chunk in chunks))
        list(self._connection.open("CopyIn", requests, self._connection.patience))

    def write(self, files: Mapping[str, Source], *, in_place: bool = False) -> None:
        """Puts files into the sandbox, making the folders above them.

        With `in_place` it writes as a command would: through symlinks, and keeping a file's mode.
        """
        def attempt() -> None:
            each = [upload.of_content(path, source) for path, source in files.items()]
            self._copy_in(itertools.chain.from_iterable(each), in_place)

        can_repeat = all(map(is_in_memory, files.values()))
        if in_place or not can_repeat:
            self._connection.await_agent(recent=in_place)
        if can_repeat:
            self._connection.persist(attempt)
        else:
            attempt()

    def upload(self, source: str | os.PathLike[str] | Source, path: str, *, mode: int = 0) -> None:
        """Makes `path` a copy of a file or folder on the host, a file object or an iterator.

        A string names a path on the host. A folder keeps its modes and symlinks.
        """
        if isinstance(source, str | os.PathLike):
            chunks = upload.of_host(path, os.fspath(source), mode)
            self._connection.await_agent(recent=os.path.isdir(source))
        else:
            chunks = upload.of_content(path, source, mode)
            self._connection.await_agent()
        self._copy_in(chunks)

    def make_folder(self, path: str, mode: int = 0o755) -> None:
        """Makes the folders above it too. It may be there already."""
        if not path:
            raise ValueError("a folder needs a name")
        chunk = api.FileChunk(path=path, folder=True, mode=mode)
        self._connection.persist(lambda: self._copy_in([chunk]))

    def _copy_out(self, path: str, follow: bool, symlinks: bool = False) -> Iterator[Any]:
        request = api.CopyOutRequest(sandbox=self.id, path=path, follow=follow, symlinks=symlinks)
        return self._connection.answers("CopyOut", request)

    def read(self, path: str, *, follow: bool = False) -> bytes:
        """With `follow`, the path may be or lie behind a symlink in /workspace."""
        return download.joined(self.read_chunks(path, follow=follow))

    def read_chunks(self, path: str, *, follow: bool = False) -> Iterator[bytes]:
        """A file, piece by piece."""
        return download.one_file(path, self._copy_out(path, follow))

    def read_all(self, path: str = ".") -> tuple[dict[str, bytes], dict[str, str]]:
        """The regular files at and below a path; and the others, each with why it is left out."""
        return download.to_memory(self._copy_out(path, False))

    def download(self, path: str, target: str | os.PathLike[str] | Writer, *, follow: bool = False,
                 symlinks: bool = False) -> dict[str, str]:
        """Makes `target` on the host a copy of a file or folder, or writes a file to a file object.

        Returns the paths that were left out, each with why. Without `symlinks`, those are.
        """
        if isinstance(target, str | os.PathLike):
            return download.to_host(self._copy_out(path, follow, symlinks), os.fspath(target),
                                    symlinks)
        download.to_writer(self.read_chunks(path, follow=follow), target)
        return {}

    def stat(self, path: str, *, follow: bool = False) -> FileInfo:
        request = api.StatRequest(sandbox=self.id, path=path, follow=follow)
        return FileInfo.of(self._connection.ask("Stat", request))

    def list_files(self, path: str = ".", *, recursive: bool = False) -> list[FileInfo]:
        """What is in a folder, each folder before its content."""
        request = api.ListFilesRequest(sandbox=self.id, path=path, recursive=recursive)
        return [FileInfo.of(each) for each in self._connection.answers("ListFiles", request)]

    def rename(self, path: str, to: str) -> None:
        self._connection.ask_once("Rename", api.RenameRequest(sandbox=self.id, path=path, to=to))

    def remove_file(self, path: str, *, recursive: bool = False) -> None:
        """Without `recursive`, a folder must be empty."""
        request = api.RemoveFileRequest(sandbox=self.id, path=path, recursive=recursive)
        self._connection.ask_once("RemoveFile", request, slow=recursive)

    def watch(self, path: str = ".", *, recursive: bool = False) -> Watch:
        request = api.WatchFilesRequest(sandbox=self.id, path=path, recursive=recursive)
        return self._connection.persist(
            lambda: Watch(self._connection.open("WatchFiles", request, self._connection.patience)))
