"""Runs the blocking client for asyncio tasks.

Each step gets a thread of its own, since a pool could fill up with commands that wait for one
another. Callbacks and asynchronous iterables run on the task's loop.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
from collections.abc import AsyncIterable, Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar

from ..caller import CURRENT, Caller
from ..types import Error

T = TypeVar("T")

CLEANUP_SECONDS = 1.0  # how long a cancelled task waits for its call to clear up
_END: Any = object()


class _Task(Caller):
    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()

    def _on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        self.track(future)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise Error("CANCELLED", "the call was cancelled") from None

    def invoke(self, callback: Callable[[T], object], argument: T) -> None:
        async def call() -> None:
            if inspect.isawaitable(answer := callback(argument)):
                await answer

        self._on_loop(call())

    def iterate(self, source: AsyncIterable[T]) -> Iterator[T]:
        iterator = aiter(source)

        async def take() -> T:
            return await anext(iterator, _END)

        while (item := self._on_loop(take())) is not _END:
            yield item

    def begin(self, step: Callable[[], T]) -> "asyncio.Future[T]":
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

        def work() -> None:
            CURRENT.set(self)
            try:
                outcome.set_result(step())
            except StopIteration as error:
                # A future cannot hold this one, and its task would never wake.
                outcome.set_exception(RuntimeError(f"the call raised {error!r}"))
            except BaseException as error:
                outcome.set_exception(error)

        outcome.set_running_or_notify_cancel()
        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        future = asyncio.wrap_future(outcome)
        # After a cancellation nobody looks at the failure, which asyncio would log.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return future


async def perform(step: Callable[[], T], undo: Callable[[T], None] | None = None) -> T:
    """Cancelling the task cancels the step's calls. `undo` gets a result that came too late."""
    def undo_result(done: "asyncio.Future[T]") -> None:
        if undo and not done.exception():
            undo(done.result())

    task = _Task()
    future = task.begin(step)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        task.cancel()
        future.add_done_callback(undo_result)
        await asyncio.wait([future], timeout=CLEANUP_SECONDS)
        raise


class Items(Generic[T]):
    """A blocking iterator, for `async for`. A wait for an item can be cancelled without loss."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items
        self._task: _Task | None = None
        self._next: asyncio.Future[T] | None = None

    def __aiter__(self) -> "Items[T]":
        return self

    async def __anext__(self) -> T:
        items = self._items  # The thread must not keep this object from being freed.
        self._task = self._task or _Task()
        self._next = pending = self._next or self._task.begin(lambda: next(items, _END))
        await asyncio.wait([pending])
        self._next = None
        if (item := pending.result()) is _END:
            raise StopAsyncIteration
        return item

    async def _put_back(self) -> list[T]:
        """The item, if any, that a cancelled wait left on its way."""
        with contextlib.suppress(StopAsyncIteration):
            return [await anext(self)] if self._next else []
        return []

    def _stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def close(self) -> None:
        self._stop()

    aclose = close

    def __del__(self) -> None:
        self._stop()
