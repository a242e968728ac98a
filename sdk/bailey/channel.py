"""One gRPC channel to the agent, and the calls on it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import grpc

from . import caller
from .messages import api
from .types import Error

CALLS_MAX = 256  # what the agent takes at once on a connection

_METHODS = api.DESCRIPTOR.services_by_name["Agent"].methods_by_name
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.use_local_subchannel_pool", 1),
    # gRPC repeats a call that crossed a GOAWAY by itself, and can lose it there for ever.
    ("grpc.enable_retries", 0),
]


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


@contextlib.contextmanager
def errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        # The call raises itself, and that cycle would keep the callers' frames and their data.
        error.__traceback__ = None
        raise Error(error.code().name, error.details()) from None
    except grpc.FutureCancelledError:
        raise Error("CANCELLED", "the call was cancelled") from None


class Channel:
    """One that has failed is replaced: gRPC can take seconds to connect it again."""

    def __init__(self, path: str) -> None:
        self._path, self._identity = path, _identity(path)
        self._channel = grpc.insecure_channel(f"unix:{path}", options=_OPTIONS)
        self._lock = threading.RLock()
        self._users = 1  # the connection, and each call

    def is_current(self) -> bool:
        """Whether the socket is still the one that it was. Each agent makes its own."""
        return _identity(self._path) == self._identity

    def is_full(self) -> bool:
        return self._users > CALLS_MAX

    def hold(self) -> None:
        with self._lock:
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users > 0:
                return
        # This may be gRPC's own thread, for which closing waits. At exit no thread can start.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self.close, daemon=True).start()

    def close(self) -> None:
        self._channel.close()

    def start(self, kind: str, name: str, request: Any, timeout: float | None = None) -> Any:
        """Begins a call, which takes over one hold on the channel."""
        try:
            method = getattr(self._channel, kind)(
                f"/bailey.v1.Agent/{name}", lambda message: message.SerializeToString(),
                getattr(api, _METHODS[name].output_type.name).FromString)
            call = (method.future if kind == "unary_unary" else method)(request, timeout=timeout)
        except BaseException:
            self.release()
            raise
        if not call.add_callback(self.release):
            self.release()
        caller.current().track(call)
        return call
