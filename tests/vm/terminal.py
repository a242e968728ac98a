"""Join the caller's terminal to an interactive shell in the guest."""

import os
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from host import program


def shell_command() -> list[str]:
    """Return a command that gives bash a terminal of its own behind the guest's pipes."""
    program("script")
    columns, rows = os.get_terminal_size(0)
    return ["script", "--quiet", "--return", "--command",
            f"stty rows {rows} columns {columns}; exec bash", os.devnull]


@contextmanager
def raw(enabled: bool) -> Iterator[None]:
    """Leave echo, line editing and Ctrl-C to the guest's terminal."""
    if not enabled:
        yield
        return
    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
