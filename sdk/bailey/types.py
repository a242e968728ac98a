"""What the agent answers with."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

# The client finds a sandbox by this label when the answer to Create is lost.
CLAIM_LABEL = "bailey.claim"

Answer = Literal["once", "run", "always", "deny"]


class Error(Exception):
    """The agent failed or refused. `code` is the name of a gRPC status, like "NOT_FOUND"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Event:
    """The fields are those of bailey's audit log."""

    time: str
    sandbox: str
    kind: str
    verdict: str
    operation: str
    target: str
    rule: str
    remedy: str
    error: str
    pid: int
    program: str
    count: int  # among a result's denials: how often it happened
    lost: int  # while watching: how many were dropped before this one

    @classmethod
    def of(cls, message: Any) -> "Event":
        return cls(**{each.name: getattr(message, each.name) for each in fields(cls)})


@dataclass(frozen=True)
class Question:
    """Something that no rule decides, and that waits for an answer. Its texts are escaped."""

    id: str
    sandbox: str
    operation: str  # resolve, connect or request
    target: str
    rule: str  # what "run" and "always" add to net.allow
    policy_file: str  # what "always" edits; empty where there is none
    expires: str  # when it becomes a denial

    @classmethod
    def of(cls, message: Any) -> "Question":
        return cls(message.question, message.sandbox, message.operation, message.target,
                   message.rule, message.policy_file, message.expires)


@dataclass(frozen=True)
class Info:
    """A sandbox, as the agent describes it."""

    id: str
    state: str
    policy: str
    policy_hash: str
    substrate: str
    owner: int
    started: str
    partial: tuple[str, ...]  # the written rules that this host holds only in part
    unobserved: tuple[str, ...]  # the kinds of denial that leave no event
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    published: tuple[str, ...] = ()  # HOSTPORT:PORT
    expires: str = ""  # when its lifetime is over
    questions: tuple[Question, ...] = ()  # those that wait

    @classmethod
    def of(cls, message: Any) -> "Info":
        return cls(message.sandbox, message.state, message.policy, message.policy_hash,
                   message.substrate, message.owner, message.started, tuple(message.partial),
                   tuple(message.unobserved),
                   {key: value for key, value in message.labels.items() if key != CLAIM_LABEL},
                   tuple(message.published), message.expires,
                   tuple(map(Question.of, message.questions)))


@dataclass(frozen=True)
class Snapshot:
    """A sandbox's files, as they were at one instant."""

    name: str
    created: str
    sandbox: str  # that it was taken of
    image: str  # as that sandbox's policy named it, if it had one
    policy: str  # the installed one of that sandbox
    bytes: int  # of its layers, which it may share with other snapshots
    writable_root: bool

    @classmethod
    def of(cls, message: Any) -> "Snapshot":
        return cls(**{each.name: getattr(message, each.name) for each in fields(cls)})


@dataclass(frozen=True)
class Result:
    """What came of a command. One that failed or timed out has a result too."""

    exit_code: int
    outcome: str
    stdout: bytes
    stderr: bytes
    truncated: bool  # output passed the limit, and the rest was dropped
    denials: tuple[Event, ...]
    denial_count: int
    seconds: float
    files: dict[str, bytes] = field(default_factory=dict)  # from run(): those in /workspace
    skipped: dict[str, str] = field(default_factory=dict)  # the others, each with the reason

    @classmethod
    def of(cls, message: Any) -> "Result":
        """It has no output."""
        return cls(message.exit_code, message.outcome, b"", b"", False,
                   tuple(map(Event.of, message.denials)), message.denial_count,
                   message.microseconds / 1e6)


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. It may end in the middle of a line or of a character."""

    stdout: bytes
    stderr: bytes
    dropped: int  # of a detached command: the bytes before these that had left its buffer


@dataclass(frozen=True)
class ProcessInfo:
    """A command, as the agent describes it."""

    id: int
    argv: tuple[str, ...]  # cut short if it is long
    state: str  # running or ended
    detached: bool
    terminal: bool
    started: str
    pid: int  # inside the sandbox
    result: Result | None  # once it has ended, and without its output

    @classmethod
    def of(cls, message: Any) -> "ProcessInfo":
        return cls(message.process, tuple(message.argv), message.state, message.detached,
                   message.terminal, message.started, message.pid,
                   Result.of(message.result) if message.HasField("result") else None)


@dataclass(frozen=True)
class FileInfo:
    """A path in a sandbox. One in /workspace is relative to it."""

    path: str
    kind: str  # file, folder, symlink or other
    size: int
    mode: int
    modified_ns: int
    symlink: str  # its target
    skipped: str  # in a list: why no more is known of this path

    @classmethod
    def of(cls, message: Any) -> "FileInfo":
        return cls(**{each.name: getattr(message, each.name) for each in fields(cls)})


@dataclass(frozen=True)
class FileChange:
    """What a watch saw. A rename is a removal and a creation."""

    path: str
    change: str  # created, modified or removed
