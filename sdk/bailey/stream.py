"""A streaming call, with a bound on how long it waits for the agent.

A gRPC deadline would also count the time that the user's own code takes to make the requests and to
use the answers, so a thread watches the waits in its place.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .channel import errors
from .types import Error

TICK = 0.1


class _Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[Stream] = set()
        self._thread: threading.Thread | None = None

    def add(self, stream: "Stream") -> None:
        with self._lock:
            self._waiting.add(stream)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, daemon=True)
                self._thread.start()

    def discard(self, stream: "Stream") -> None:
        with self._lock:
            self._waiting.discard(stream)

    def _watch(self) -> None:
        while True:
            time.sleep(TICK)
            with self._lock:
                waiting = list(self._waiting)
                if not waiting:
                    self._thread = None
                    return
            while waiting:
                waiting.pop().check()


_WATCHDOG = _Watchdog()


class _Requests:
    """gRPC takes them in a thread of its own, which must not keep the Stream from being freed."""

    def __init__(self, source: Iterator[Any]) -> None:
        self._source = source
        self.call: Any = None
        self.has_call = threading.Event()
        self.failure: BaseException | None = None
        self.handed_at = 0.0  # infinite while the source is at work

    def __iter__(self) -> "_Requests":
        return self

    def __next__(self) -> Any:
        self.handed_at = math.inf
        try:
            return next(self._source)
        except StopIteration:
            raise
        except BaseException as failure:
            # The call is cancelled first, or the agent would take half a file for a whole one.
            self.failure = failure
            self.has_call.wait()
            self.call.cancel()
            raise StopIteration from None
        finally:
            self.handed_at = time.monotonic()


class Stream:
    """An iterator of the answers. Closing it, or dropping it, cancels the call.

    `silence` bounds each wait in which nothing moves, and `total` all of the waits together.
    """

    call: Any = None

    def __init__(self, start: Callable[[Any], Any], request: Any, silence: float = math.inf,
                 total: float = math.inf) -> None:
        self.silence, self.total = silence, total
        self._requests = _Requests(request) if isinstance(request, Iterator) else None
        self._since, self._overdue = 0.0, False
        self.call = start(self._requests or request)
        if self._requests:
            self._requests.call = self.call
            self._requests.has_call.set()

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Any:
        self._since = time.monotonic()
        if min(self.silence, self.total) < math.inf:
            _WATCHDOG.add(self)
        try:
            with errors():
                return next(self.call)
        except Error as error:
            raise self._cause(error) from None
        finally:
            _WATCHDOG.discard(self)
            began, self._since = self._since, math.inf
            self.total -= time.monotonic() - began

    def _cause(self, error: Error) -> BaseException:
        if self._requests and self._requests.failure:
            return self._requests.failure
        if self._overdue:
            return Error("DEADLINE_EXCEEDED", "the agent did not answer in time")
        return error

    def check(self) -> None:
        now, since = time.monotonic(), self._since
        moved = max(since, self._requests.handed_at if self._requests else 0)
        if now - moved > self.silence or now - since > self.total:
            self._overdue = True
            self.close()

    def on_end(self, callback: Callable[[], None]) -> None:
        if not self.call.add_callback(callback):
            callback()

    def close(self) -> None:
        if self.call is not None:
            self.call.cancel()

    __del__ = close
