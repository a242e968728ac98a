"""The calls of agent.proto, with Python's types."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import grpc

from . import agent_pb2
from .types import Error, Event, Info, Result

api: Any = agent_pb2

DEFAULT_SOCKET = "/run/baileyd/api.sock"
CHUNK_SIZE = 1 << 20
OUTPUT_LIMIT = 64 << 20

Content = bytes | str
Command = Sequence[str] | str  # a string is for the shell
Rules = Mapping[str, Any] | str  # a policy document, or its text


def _bytes(content: Content) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _pieces(content: Content) -> Iterator[bytes]:
    data = _bytes(content)
    return (data[at:at + CHUNK_SIZE] for at in range(0, len(data), CHUNK_SIZE))


def _policy(name: str, rules: Rules | None) -> Any:
    if rules is not None and not isinstance(rules, str):
        rules = json.dumps({"version": 1, **rules}, ensure_ascii=False)
    return api.Policy(name=name, text=rules or "")


def _milliseconds(seconds: float | None) -> int:
    if seconds is not None and seconds <= 0:
        raise ValueError("a time must be above 0, or None")
    return max(1, round(seconds * 1000)) if seconds else 0


@contextlib.contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise Error(error.code().name, error.details()) from None


class Client:
    """One connection to the agent, which threads may share."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        path = socket or os.environ.get("BAILEY_SOCKET") or DEFAULT_SOCKET
        self._channel = grpc.insecure_channel(f"unix:{os.path.abspath(path)}", options=[
            ("grpc.max_receive_message_length", 64 << 20), ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 1000)])

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self._channel.close()

    def _method(self, kind: str, name: str, answer: Any) -> Any:
        return getattr(self._channel, kind)(
            f"/bailey.v1.Agent/{name}", lambda message: message.SerializeToString(),
            answer.FromString)

    def _call(self, name: str, request: Any, answer: Any, kind: str = "unary_unary") -> Any:
        with _errors():
            return self._method(kind, name, answer)(request)

    def _stream(self, name: str, request: Any, answer: Any, kind: str = "unary_stream",
                ) -> Iterator[Any]:
        call = self._method(kind, name, answer)(request)
        try:
            with _errors():
                yield from call
        finally:
            call.cancel()

    def create(self, policy: str = "", rules: Rules | None = None, *,
               idle_timeout: float | None = None, lifetime: float | None = None) -> "Sandbox":
        """A sandbox under an installed policy, with `rules` joined to it."""
        request = api.CreateRequest(policy=_policy(policy, rules),
                                    idle_timeout_ms=_milliseconds(idle_timeout),
                                    lifetime_ms=_milliseconds(lifetime))
        return Sandbox(self, self._call("Create", request, api.Sandbox).sandbox)

    def run(self, command: Command, *, files: Mapping[str, Content] | None = None,
            stdin: Content = b"", env: Mapping[str, str] | None = None,
            timeout: float | None = None, policy: str = "", rules: Rules | None = None) -> Result:
        """Runs a command in a fresh sandbox, and returns the files of /workspace with it."""
        sandbox = self.create(policy, rules)
        try:
            if files:
                sandbox.write(files)
            result = sandbox.exec(command, stdin=stdin, env=env, timeout=timeout)
            try:
                found, skipped = sandbox.read_all()
            except Error as error:
                # The command may have taken the sandbox with it, as by using up its memory.
                found, skipped = {}, {".": str(error)}
            return dataclasses.replace(result, files=found, skipped=skipped)
        finally:
            sandbox.__exit__()

    def sandboxes(self) -> list[Info]:
        answer = self._call("List", api.ListRequest(), api.ListResponse)
        return [Info.of(each) for each in answer.sandboxes]

    def events(self, sandbox: str = "", *, follow: bool = True) -> Iterator[Event]:
        """The recent events of one sandbox or of all, and then each new one."""
        request = api.WatchRequest(sandbox=sandbox, recent_only=not follow)
        return map(Event.of, self._stream("Watch", request, api.Event))


class Sandbox:
    """It keeps its files from one command to the next. Leaving a `with` block removes it."""

    def __init__(self, client: Client, id: str) -> None:
        self.client, self.id = client, id

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.remove()
        except Error as error:
            if error.code not in ("NOT_FOUND", "ABORTED"):
                raise

    def exec(self, command: Command, *, stdin: Content = b"", env: Mapping[str, str] | None = None,
             timeout: float | None = None, output_limit: int = OUTPUT_LIMIT) -> Result:
        first = api.Command(argv=["sh", "-c", command] if isinstance(command, str) else command,
                            env=[f"{name}={value}" for name, value in (env or {}).items()],
                            timeout_ms=_milliseconds(timeout))
        inputs = [api.ExecInput(sandbox=self.id, command=first),
                  *(api.ExecInput(stdin=piece) for piece in _pieces(stdin))]
        stdout, stderr, size, end = bytearray(), bytearray(), 0, api.Result()
        for output in self.client._stream("Exec", iter(inputs), api.ExecOutput, "stream_stream"):
            room = max(0, output_limit - size)
            stdout += output.stdout[:room]
            stderr += output.stderr[:room]
            size += len(output.stdout) + len(output.stderr)
            end = output.result
        return Result(end.exit_code, end.outcome, bytes(stdout), bytes(stderr), size > output_limit,
                      tuple(map(Event.of, end.denials)), end.denial_count, end.microseconds / 1e6)

    def write(self, files: Mapping[str, Content]) -> None:
        """Puts files into /workspace, making the folders above them."""
        requests = [api.CopyInRequest(sandbox=self.id)]
        for path, content in files.items():
            if not path:
                raise ValueError("a file needs a name")
            requests.append(api.CopyInRequest(chunk=api.FileChunk(path=path)))
            requests += (api.CopyInRequest(chunk=api.FileChunk(data=piece))
                         for piece in _pieces(content))
        self.client._call("CopyIn", iter(requests), api.CopyInResponse, "stream_unary")

    def _chunks(self, path: str) -> Iterable[Any]:
        request = api.CopyOutRequest(sandbox=self.id, path=path)
        return self.client._stream("CopyOut", request, api.FileChunk)

    def read(self, path: str) -> bytes:
        data = bytearray()
        for chunk in self._chunks(path):
            if chunk.skipped or chunk.folder:
                raise Error("FAILED_PRECONDITION", f"{path}: {chunk.skipped or 'it is a folder'}")
            data += chunk.data
        return bytes(data)

    def read_all(self, path: str = ".") -> tuple[dict[str, bytes], dict[str, str]]:
        """The regular files at and below a path; and the others, each with why it is left out."""
        files: dict[str, bytearray] = {}
        skipped: dict[str, str] = {}
        current = bytearray()
        for chunk in self._chunks(path):
            if chunk.skipped:
                skipped[chunk.path] = chunk.skipped
            elif chunk.path and not chunk.folder:
                current = files[chunk.path] = bytearray()
            current += chunk.data
        return {name: bytes(data) for name, data in files.items()}, skipped

    def update(self, rules: Rules | None) -> Info:
        """Reads the installed policy again, and joins `rules` to it in place of the old ones."""
        request = api.UpdateRequest(sandbox=self.id, policy=_policy("", rules))
        return Info.of(self.client._call("Update", request, api.Sandbox))

    def remove(self) -> None:
        self.client._call("Remove", api.RemoveRequest(sandbox=self.id), api.RemoveResponse)


def create(policy: str = "", rules: Rules | None = None, *, idle_timeout: float | None = None,
           lifetime: float | None = None) -> Sandbox:
    """Client.create(), on a connection that lasts as long as the Sandbox object."""
    return Client().create(policy, rules, idle_timeout=idle_timeout, lifetime=lifetime)


def run(command: Command, *, files: Mapping[str, Content] | None = None, stdin: Content = b"",
        env: Mapping[str, str] | None = None, timeout: float | None = None, policy: str = "",
        rules: Rules | None = None) -> Result:
    """Client.run(), on a connection of its own."""
    with Client() as client:
        return client.run(command, files=files, stdin=stdin, env=env, timeout=timeout,
                          policy=policy, rules=rules)
