"""Whom a blocking call works for: its own thread, or an asyncio task that may be cancelled."""

import contextlib
import threading
import weakref
from collections.abc import AsyncIterable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from .types import Error

T = TypeVar("T")


class Caller:
    """It can end the calls that are made for it, and it runs the user's code for them."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()
        self._lock = threading.RLock()
        self._calls: weakref.WeakSet[Any] = weakref.WeakSet()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()
            calls = list(self._calls)
        for call in calls:
            call.cancel()

    def track(self, call: Any) -> None:
        with self._lock:
            self._calls.add(call)
        if self._cancelled.is_set():
            call.cancel()

    def pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise Error("CANCELLED", "the call was cancelled")

    def invoke(self, callback: Callable[[T], object], argument: T) -> None:
        callback(argument)

    def iterate(self, source: AsyncIterable[T]) -> Iterator[T]:
        raise TypeError("an asynchronous iterable needs bailey.aio")


CURRENT: ContextVar[Caller | None] = ContextVar("caller", default=None)


def current() -> Caller:
    return CURRENT.get() or Caller()


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """For clearing up, which has to go on after a cancellation."""
    before = CURRENT.set(None)
    try:
        yield
    finally:
        CURRENT.reset(before)
