"""What the agent answers with."""

from dataclasses import dataclass, field, fields
from typing import Any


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

    @classmethod
    def of(cls, message: Any) -> "Info":
        return cls(message.sandbox, message.state, message.policy, message.policy_hash,
                   message.substrate, message.owner, message.started, tuple(message.partial),
                   tuple(message.unobserved))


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
