"""A terminal with a shell on it, as a person would have."""

import contextlib
import fcntl
import os
import select
import struct
import termios

from harness import PATIENCE


class Screen:
    def __init__(self, master):
        self.master, self.unread, self.shell = master, b"", None

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        """Waits for the text, and returns what came before it."""
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.master, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


@contextlib.contextmanager
def shell(caller, **variables):
    master, slave = os.openpty()
    screen = Screen(master)
    screen.resize(24, 80)
    try:
        with caller.start("setsid", "--ctty", "sh", "-i", stdin=slave, stdout=slave, stderr=slave,
                          env={"PS1": "prompt> ", "B": str(caller.bailey), **variables}) as process:
            screen.shell = process.pid
            screen.expect("prompt> ")
            yield screen
    finally:
        os.close(master)
        os.close(slave)
