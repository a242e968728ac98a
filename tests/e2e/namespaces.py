"""Network namespaces of the tests' own, with no way out, and a veth between two of them."""

import contextlib
import ctypes
import os
import subprocess

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def coming_back():
    with open("/proc/thread-self/ns/net") as own:
        try:
            yield
        finally:
            check(libc.setns(own.fileno(), CLONE_NEWNET))


class Network(contextlib.AbstractContextManager):
    """It lasts until this is closed and nothing is left in it."""

    def __init__(self):
        with coming_back():
            check(libc.unshare(CLONE_NEWNET))
            self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"

    def __exit__(self, *_):
        os.close(self.fd)

    @contextlib.contextmanager
    def entered(self):
        """Sockets and processes that are made meanwhile belong to it."""
        with coming_back():
            check(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def ip(self, *lines):
        with self.entered():
            subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)
