"""Makes and removes sandboxes so that a lost answer leaves none behind."""

import atexit
import contextlib
import itertools
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

from . import caller
from .connection import LONGEST_PAUSE, Connection, is_silence
from .messages import api
from .types import CLAIM_LABEL, Error

# By then the agent's default idle timeout has done the job.
CLEANUP_SECONDS = 600.0
EXIT_SECONDS = 1.0
CLEANUP_THREAD = "bailey-cleanup"

Job = Callable[[Connection], None]


def claim(connection: Connection, request: Any, method: str = "Create") -> str:
    """Returns the id of a new sandbox."""
    token = request.labels[CLAIM_LABEL] = secrets.token_hex(12)
    in_doubt = False

    def attempt() -> Any:
        nonlocal in_doubt
        if in_doubt:
            _remove_labelled(connection, token)
        in_doubt = True
        return connection.call(method, request, slow=True)

    # An agent that is not there at all must not leave a cleanup waiting for it.
    if not connection.has_met_agent:
        connection.await_agent()
    try:
        return str(connection.persist(attempt).sandbox)
    except BaseException as error:
        if in_doubt and not _is_refusal(error):
            _later(connection, lambda own: _remove_labelled(own, token))
        raise


def remove(connection: Connection, sandbox: str, *, slow: bool = True) -> None:
    tries = itertools.count()

    def attempt() -> None:
        is_repeat = next(tries) > 0
        try:
            connection.call("Remove", api.RemoveRequest(sandbox=sandbox), slow=slow)
        except Error as error:
            if not (is_repeat and error.code == "NOT_FOUND"):
                raise

    connection.persist(attempt)


def discard(connection: Connection, sandbox: str, *, slow: bool = True) -> None:
    """The sandbox may be gone already. If the agent is away, it is removed when that is back."""
    try:
        with caller.shielded():
            remove(connection, sandbox, slow=slow)
    except BaseException as error:
        if not _is_refusal(error):
            discard_later(connection, sandbox)
        if not (isinstance(error, Error) and error.code in ("NOT_FOUND", "ABORTED")):
            raise


def discard_later(connection: Connection, sandbox: str) -> None:
    _later(connection, lambda own: remove(own, sandbox, slow=False))


def _is_refusal(error: BaseException) -> bool:
    """Whether the agent answered, so that what it did is known."""
    return (isinstance(error, Error) and not is_silence(error)
            and error.code not in ("ABORTED", "CANCELLED"))


def _remove_labelled(connection: Connection, token: str) -> None:
    for each in connection.call("List", api.ListRequest(labels={CLAIM_LABEL: token})).sandboxes:
        # An older agent ignores the filter, and lists every sandbox.
        if each.labels.get(CLAIM_LABEL) == token:
            try:
                connection.call("Remove", api.RemoveRequest(sandbox=each.sandbox))
            except Error as error:
                if error.code != "NOT_FOUND":
                    raise


def _later(connection: Connection, job: Job) -> None:
    """The job gets a connection of its own, since the user may close theirs."""
    own = Connection(connection.path, connection.patience)
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=_keep_trying, args=(own, job), name=CLEANUP_THREAD,
                         daemon=True).start()


def _keep_trying(connection: Connection, job: Job) -> None:
    give_up = time.monotonic() + CLEANUP_SECONDS
    with contextlib.closing(connection):
        while time.monotonic() < give_up:
            try:
                return connection.persist(lambda: job(connection))
            except Error as error:
                if _is_refusal(error):
                    return
            time.sleep(LONGEST_PAUSE)


@atexit.register
def _await_cleanups() -> None:
    give_up = time.monotonic() + EXIT_SECONDS
    for thread in threading.enumerate():
        if thread.name == CLEANUP_THREAD:
            thread.join(max(0, give_up - time.monotonic()))
