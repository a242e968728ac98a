"""Gives the package in sdk/, or its asyncio twin behind a blocking face, so one test fits both."""

import asyncio
import contextlib
import importlib
import inspect
import sys
import threading
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[3] / "sdk"))


class Blocking:
    """Stands for an object of bailey.aio, and awaits its calls on a loop in another thread."""

    def __init__(self, twin, loop):
        self._twin, self._loop = twin, loop

    def _wrap(self, value):
        if inspect.iscoroutine(value):
            value = asyncio.run_coroutine_threadsafe(value, self._loop).result()
        is_twin = getattr(value if callable(value) else type(value), "__module__", "").startswith(
            "bailey.aio")
        return Blocking(value, self._loop) if is_twin or inspect.isroutine(value) else value

    def __getattr__(self, name):
        return self._wrap(getattr(self._twin, name))

    def __call__(self, *arguments, **keywords):
        return self._wrap(self._twin(*arguments, **keywords))

    def __enter__(self):
        return self._wrap(self._twin.__aenter__())

    def __exit__(self, *exception):
        return self._wrap(self._twin.__aexit__(*exception))

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._wrap(self._twin.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


@contextlib.contextmanager
def load(twin):
    if not twin:
        yield importlib.import_module("bailey")
        return
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield Blocking(importlib.import_module("bailey.aio"), loop)
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
