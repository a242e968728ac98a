"""The calls that need no sandbox yet."""

import dataclasses
import os
from collections.abc import Iterator, Mapping

from . import claims, messages
from .connection import PATIENCE, Connection, is_silence
from .content import CHUNK_SIZE, Content, Source
from .messages import Command, Ports, Rules, api
from .sandbox import Sandbox
from .session import OUTPUT_LIMIT, Callback
from .types import Answer, Error, Event, Info, Question, Result, Snapshot

__all__ = ["CHUNK_SIZE", "DEFAULT_SOCKET", "OUTPUT_LIMIT", "Client", "Command", "Content", "Rules",
           "Sandbox", "connect", "create", "run"]

DEFAULT_SOCKET = "/run/baileyd/api.sock"


class Client:
    """A connection to the agent, which threads may share.

    `patience` is how many seconds a call waits for an agent that is restarting or silent.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None, *,
                 patience: float = PATIENCE) -> None:
        if not 0 < patience <= 86400:
            raise ValueError("patience must be above 0, and a day at most")
        path = socket or os.environ.get("BAILEY_SOCKET") or DEFAULT_SOCKET
        self._connection = Connection(os.path.abspath(path), patience)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the calls in progress. Sandboxes and detached commands stay."""
        self._connection.close()

    def create(self, policy: str = "", rules: Rules | None = None, *,
               idle_timeout: float | None = None, lifetime: float | None = None,
               labels: Mapping[str, str] | None = None, publish: Ports = (),
               snapshot: str = "", lent: Mapping[str, str] | None = None) -> Sandbox:
        """A sandbox under an installed policy with `rules` joined, and a snapshot's files.

        `lent` has the values of the secrets whose source is lent:NAME.
        """
        request = api.CreateRequest(policy=messages.policy(policy, rules, snapshot),
                                    idle_timeout_ms=messages.milliseconds(idle_timeout),
                                    lifetime_ms=messages.milliseconds(lifetime), labels=labels,
                                    publish=messages.ports(publish), lent=lent)
        if request.labels or request.publish or request.lent:
            self._connection.await_agent(recent=True)
        return Sandbox(self, claims.claim(self._connection, request))

    def connect(self, id: str) -> Sandbox:
        """A sandbox that exists, by its id or by any unique start of that."""
        return Sandbox(self, Sandbox(self, id).info().id)

    def run(self, command: Command, *, files: Mapping[str, Source] | None = None,
            stdin: Source = b"", env: Mapping[str, str] | None = None,
            timeout: float | None = None, policy: str = "", rules: Rules | None = None,
            cwd: str = "", on_stdout: Callback | None = None,
            on_stderr: Callback | None = None, snapshot: str = "") -> Result:
        """Runs a command in a fresh sandbox, and returns the files of /workspace with it."""
        sandbox, is_away = self.create(policy, rules, snapshot=snapshot), False
        try:
            if files:
                sandbox.write(files)
            return _with_files(sandbox, sandbox.exec(
                command, stdin=stdin, env=env, timeout=timeout, cwd=cwd, on_stdout=on_stdout,
                on_stderr=on_stderr))
        except Error as error:
            is_away = is_silence(error)
            raise
        finally:
            self._discard(sandbox.id, is_away)

    def _discard(self, sandbox: str, is_away: bool) -> None:
        """An absent agent is not awaited twice, and does not cost a result that has come."""
        if is_away:
            return claims.discard_later(self._connection, sandbox)
        try:
            claims.discard(self._connection, sandbox, slow=False)
        except Error as error:
            if not is_silence(error):
                raise

    def sandboxes(self, labels: Mapping[str, str] | None = None) -> list[Info]:
        """The caller's sandboxes, or those of them that have all of the labels."""
        answer = self._connection.ask("List", api.ListRequest(labels=labels))
        # An older agent ignores the filter.
        return [Info.of(each) for each in answer.sandboxes
                if all(each.labels.get(key) == value for key, value in (labels or {}).items())]

    def snapshots(self) -> list[Snapshot]:
        """The caller's snapshots, oldest first."""
        answer = self._connection.ask("ListSnapshots", api.ListSnapshotsRequest())
        return [Snapshot.of(each) for each in answer.snapshots]

    def remove_snapshot(self, name: str) -> None:
        """The sandboxes that started from it go on."""
        self._connection.ask_once("RemoveSnapshot", api.RemoveSnapshotRequest(name=name))

    def questions(self) -> list[Question]:
        """What waits for an answer, in all of the caller's sandboxes."""
        return [question for each in self.sandboxes() for question in each.questions]

    def answer(self, question: Question, answer: Answer) -> None:
        """Sandbox.answer(), for a question of any sandbox."""
        Sandbox(self, question.sandbox).answer(question, answer)

    def events(self, sandbox: str = "", *, follow: bool = True) -> Iterator[Event]:
        """The recent events of one sandbox or of all, and then each new one."""
        request = api.WatchRequest(sandbox=sandbox, recent_only=not follow)
        return map(Event.of, self._connection.answers("Watch", request, endless=follow))


def _with_files(sandbox: Sandbox, result: Result) -> Result:
    try:
        found, skipped = sandbox.read_all()
    except Error as error:
        if is_silence(error):
            raise
        # The command may have taken the sandbox with it, as by using up its memory.
        found, skipped = {}, {".": str(error)}
    return dataclasses.replace(result, files=found, skipped=skipped)


def create(policy: str = "", rules: Rules | None = None, *, idle_timeout: float | None = None,
           lifetime: float | None = None, labels: Mapping[str, str] | None = None,
           publish: Ports = (), snapshot: str = "",
           lent: Mapping[str, str] | None = None) -> Sandbox:
    """Client.create(), on a connection that lasts as long as the Sandbox object."""
    return Client().create(policy, rules, idle_timeout=idle_timeout, lifetime=lifetime,
                           labels=labels, publish=publish, snapshot=snapshot, lent=lent)


def connect(id: str) -> Sandbox:
    """Client.connect(), on a connection that lasts as long as the Sandbox object."""
    return Client().connect(id)


def run(command: Command, *, files: Mapping[str, Source] | None = None, stdin: Source = b"",
        env: Mapping[str, str] | None = None, timeout: float | None = None, policy: str = "",
        rules: Rules | None = None, cwd: str = "", on_stdout: Callback | None = None,
        on_stderr: Callback | None = None, snapshot: str = "") -> Result:
    """Client.run(), on a connection of its own."""
    with Client() as client:
        return client.run(command, files=files, stdin=stdin, env=env, timeout=timeout,
                          policy=policy, rules=rules, cwd=cwd, on_stdout=on_stdout,
                          on_stderr=on_stderr, snapshot=snapshot)
