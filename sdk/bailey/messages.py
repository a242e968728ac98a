"""Builds the messages of agent.proto from Python's types."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import agent_pb2

api: Any = agent_pb2

Command = Sequence[str] | str  # a string is for the shell
Rules = Mapping[str, Any] | str  # a policy document, or its text
Terminal = bool | tuple[int, int]  # rows and columns
Ports = Iterable[int | str] | int | str  # each is PORT or "HOSTPORT:PORT"


def policy(name: str, rules: Rules | None, snapshot: str = "") -> Any:
    if rules is not None and not isinstance(rules, str):
        rules = json.dumps({"version": 1, **rules}, ensure_ascii=False)
    lines = [api.Rule(key="snapshot", value=snapshot)] if snapshot else []
    return api.Policy(name=name, text=rules or "", rules=lines)


def milliseconds(seconds: float | None) -> int:
    if seconds is not None and seconds <= 0:
        raise ValueError("a time must be above 0, or None")
    return max(1, round(seconds * 1000)) if seconds else 0


def ports(publish: Ports) -> list[str]:
    return [str(each) for each in ([publish] if isinstance(publish, int | str) else publish)]


def terminal(size: Terminal) -> Any:
    if isinstance(size, bool):
        return api.Terminal() if size else None
    rows, columns = size
    return api.Terminal(rows=rows, columns=columns)


def command(words: Command, env: Mapping[str, str] | None, timeout: float | None, cwd: str,
            size: Terminal) -> Any:
    return api.Command(argv=["sh", "-c", words] if isinstance(words, str) else words,
                       env=[f"{name}={value}" for name, value in (env or {}).items()],
                       timeout_ms=milliseconds(timeout), cwd=cwd, terminal=terminal(size))
