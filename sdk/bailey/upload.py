"""Turns content, and files and folders on the host, into FileChunk messages."""

import os
import posixpath
import stat
from collections.abc import Iterator
from typing import Any

from .content import Source, pieces
from .messages import api


def of_content(path: str, source: Source, mode: int = 0) -> Iterator[Any]:
    """Bad arguments are refused here, before anything has been sent."""
    if not path:
        raise ValueError("a file needs a name")
    return _file(api.FileChunk(path=path, mode=mode), pieces(source))


def _file(first: Any, data: Iterator[bytes]) -> Iterator[Any]:
    yield first
    for piece in data:
        yield api.FileChunk(data=piece)


def of_host(path: str, source: str, mode: int = 0) -> Iterator[Any]:
    """`source` itself may be a symlink. Those below it are sent as symlinks."""
    if not path:
        raise ValueError("a file needs a name")
    is_folder = stat.S_ISDIR(os.stat(source).st_mode)
    return _host_entry(path, source, None, os.O_DIRECTORY if is_folder else 0, mode)


def _host_entry(path: str, name: str, parent: int | None, flags: int, mode: int = 0,
                ) -> Iterator[Any]:
    fd = os.open(name, os.O_RDONLY | os.O_NOCTTY | flags, dir_fd=parent)
    try:
        mode = mode or os.fstat(fd).st_mode & 0o777
        if flags & os.O_DIRECTORY:
            yield from _host_folder(path, fd, mode)
        else:
            with open(fd, "rb", buffering=0, closefd=False) as file:
                yield from of_content(path, file, mode)
    finally:
        os.close(fd)


def _host_folder(path: str, fd: int, mode: int) -> Iterator[Any]:
    """It goes by descriptors, so a symlink that appears meanwhile cannot lead out of the folder."""
    if posixpath.normpath(path) != ".":
        yield api.FileChunk(path=path, folder=True, mode=mode)
    for name in sorted(os.listdir(fd)):
        inner, kind = posixpath.join(path, name), os.lstat(name, dir_fd=fd).st_mode
        if stat.S_ISLNK(kind):
            yield api.FileChunk(path=inner, symlink=os.readlink(name, dir_fd=fd))
        elif stat.S_ISDIR(kind):
            yield from _host_entry(inner, name, fd, os.O_NOFOLLOW | os.O_DIRECTORY)
        elif stat.S_ISREG(kind):
            yield from _host_entry(inner, name, fd, os.O_NOFOLLOW | os.O_NONBLOCK)
