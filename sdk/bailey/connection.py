"""Reaches the agent across its restarts, and decides which calls are made again."""

import contextlib
import functools
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from . import caller
from .channel import Channel, errors
from .messages import api
from .stream import Stream
from .types import Error

T = TypeVar("T")

PATIENCE = 10.0
SLOW_CALL_SECONDS = 900.0
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.5


def is_silence(error: BaseException) -> bool:
    """Whether the agent could not be reached, or did not answer."""
    return isinstance(error, Error) and error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")


def _never_arrived(error: Error) -> bool:
    """The frontend's words for having no manager, and gRPC's for having no connection."""
    return error.code == "UNAVAILABLE" and (
        str(error) == "the agent has stopped"
        or str(error).startswith("failed to connect to all addresses"))


class Connection:
    def __init__(self, path: str, patience: float) -> None:
        self.path, self.patience = path, patience
        self.has_met_agent = False
        self._lock = threading.Lock()
        self._channel: Channel | None = None
        self._channels: weakref.WeakSet[Channel] = weakref.WeakSet()
        self._closed = False

    def close(self) -> None:
        with self._lock:
            self._closed = True
            channels = list(self._channels)
        for channel in channels:
            channel.close()

    def _hold(self) -> Channel:
        with self._lock:
            if self._closed:
                raise ValueError("the client is closed")
            if not self._channel or self._channel.is_full() or not self._channel.is_current():
                if self._channel:
                    self._channel.release()
                self._channel = Channel(self.path)
                self._channels.add(self._channel)
            self._channel.hold()
            return self._channel

    def _drop_channel(self) -> None:
        """The calls that it still carries go on."""
        with self._lock:
            if self._channel:
                self._channel.release()
            self._channel = None

    def call(self, name: str, request: Any, *, slow: bool = False) -> Any:
        """One try at a unary call. A slow one may go on for as long as the agent answers others."""
        call = self._hold().start("unary_unary", name, request,
                                  SLOW_CALL_SECONDS if slow else self.patience)
        try:
            with errors():
                answer = self._await_slow(call) if slow else call.result()
        finally:
            call.cancel()
        self.has_met_agent = True
        return answer

    def _await_slow(self, call: Any) -> Any:
        def probe() -> None:
            if not call.done():
                self._probe()

        while True:
            with contextlib.suppress(grpc.FutureTimeoutError):
                return call.result(timeout=self.patience / 10)
            try:
                self.persist(probe)
            except Error:
                if not call.done():
                    raise

    def open(self, name: str, request: Any, silence: float = math.inf,
             total: float = math.inf) -> Stream:
        """One try at a call that streams. `request` is a message, or an iterator of them."""
        kind = "stream_stream" if isinstance(request, Iterator) else "unary_stream"
        return Stream(functools.partial(self._hold().start, kind, name), request, silence, total)

    def _probe(self, recent: bool = False) -> None:
        """A request that names no sandbox, which the agent refuses at no cost."""
        name = "Stat" if recent else "Update"
        try:
            self.call(name, getattr(api, f"{name}Request")())
        except Error as error:
            if error.code == "UNIMPLEMENTED":
                raise Error(error.code, "the agent is too old for this; upgrade baileyd") from None
            if is_silence(error) or error.code in ("ABORTED", "CANCELLED"):
                raise
        self.has_met_agent = True

    def await_agent(self, recent: bool = False) -> None:
        """Comes before a call that must not be repeated, so that it meets a live connection.

        With `recent` it refuses an older agent, which would ignore fields such as cwd and publish.
        """
        self.persist(lambda: self._probe(recent))

    def _is_restart(self, error: Error, channel: Channel | None) -> bool:
        if error.code != "ABORTED":
            return error.code == "UNAVAILABLE"
        # The status does not tell whether it was the sandbox that ended, or the agent.
        try:
            self._probe()
        except Error as second:
            return second.code in ("UNAVAILABLE", "ABORTED")
        return not (channel and channel.is_current())

    def persist(self, attempt: Callable[[], T]) -> T:
        """Repeats `attempt` while the agent restarts. One that was never there is not awaited."""
        give_up, pause, waiter = math.inf, FIRST_PAUSE, caller.current()
        while True:
            waiter.pause(0)
            channel = self._channel
            try:
                return attempt()
            except Error as error:
                if not self._is_restart(error, channel):
                    raise
                self._drop_channel()
                give_up = min(give_up, time.monotonic() + self.patience)
                if not self.has_met_agent or time.monotonic() >= give_up:
                    raise
            waiter.pause(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def once(self, attempt: Callable[[], T]) -> T:
        """For a call that must not be repeated: it is tried again only if it never arrived."""
        give_up = time.monotonic() + self.patience
        while True:
            try:
                return attempt()
            except Error as error:
                if not (_never_arrived(error) and self.has_met_agent) or time.monotonic() > give_up:
                    raise

    def ask(self, name: str, request: Any, *, slow: bool = False) -> Any:
        """A unary call that is safe to repeat."""
        return self.persist(functools.partial(self.call, name, request, slow=slow))

    def ask_once(self, name: str, request: Any, *, slow: bool = False) -> Any:
        def attempt() -> Any:
            self.await_agent()
            return self.call(name, request, slow=slow)

        return self.once(attempt)

    def answers(self, name: str, request: Any, *, endless: bool = False) -> Iterator[Any]:
        """The answers to a call that is safe to repeat until the first of them has come."""
        def begin() -> tuple[Stream, Any]:
            stream = self.open(name, request, math.inf if endless else self.patience)
            return stream, next(stream, None)

        stream, first = self.persist(begin)
        self.has_met_agent = True
        try:
            if first is not None:
                yield first
                yield from stream
        finally:
            stream.close()
