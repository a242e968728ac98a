"""Puts FileChunk messages into memory or onto the host. The sandbox chose every path in them."""

import contextlib
import errno
import io
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from typing import Any

from .content import Writer
from .types import Error

_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


def _entries(chunks: Iterable[Any]) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """Each first chunk, with the data that belongs to it."""
    rest = iter(chunks)
    following = next(rest, None)

    def data(first: Any) -> Iterator[bytes]:
        nonlocal following
        yield first.data
        while (following := next(rest, None)) is not None and not following.path:
            yield following.data

    while following is not None:
        content = data(following)
        yield following, content
        for _ in content:
            pass


def one_file(path: str, chunks: Iterable[Any]) -> Iterator[bytes]:
    for chunk in chunks:
        if chunk.skipped or chunk.folder:
            raise Error("FAILED_PRECONDITION", f"{path}: {chunk.skipped or 'it is a folder'}")
        if data := chunk.data:
            yield data


def joined(data: Iterable[bytes]) -> bytes:
    """BytesIO hands its buffer over, where join() and bytearray would make a second copy."""
    whole = io.BytesIO()
    whole.writelines(data)
    return whole.getvalue()


def to_memory(chunks: Iterable[Any]) -> tuple[dict[str, bytes], dict[str, str]]:
    files: dict[str, bytes] = {}
    skipped: dict[str, str] = {}
    for first, data in _entries(chunks):
        if first.skipped:
            skipped[first.path] = first.skipped
        elif not first.folder:
            files[first.path] = joined(data)
    return files, skipped


def to_writer(data: Iterable[bytes], file: Writer) -> None:
    for piece in data:
        # A file without a buffer may take only a part.
        while isinstance(taken := file.write(piece), int) and 0 < taken < len(piece):
            piece = piece[taken:]


def to_host(chunks: Iterable[Any], target: str, symlinks: bool) -> dict[str, str]:
    """The first entry becomes `target`. Returns the paths that were left out, each with why."""
    above, name = os.path.split(target.rstrip("/") or "/.")
    skipped: dict[str, str] = {}
    top = ""
    with _opened(os.open(above or ".", os.O_PATH | os.O_DIRECTORY)) as base:
        _check_target(base, name, target)
        for first, data in _entries(chunks):
            reason = first.skipped or ("it is a symlink" if first.symlink and not symlinks else "")
            if reason and not top:
                raise Error("FAILED_PRECONDITION", f"{first.path}: {reason}")
            if reason:
                skipped[first.path] = reason
                continue
            *folders, last = [name, *_below(top, first.path)] if top else [name]
            top = top or first.path
            with _opened(_descend(base, folders)) as parent:
                _place(parent, last, first, data)
    return skipped


def _check_target(base: int, name: str, target: str) -> None:
    """What is replaced must not be such a thing as /dev/null or /dev/stdout."""
    with contextlib.suppress(FileNotFoundError):
        kind = os.lstat(name, dir_fd=base).st_mode
        if not (stat.S_ISREG(kind) or stat.S_ISDIR(kind)):
            raise FileExistsError(errno.EEXIST, "it is neither a regular file nor a folder", target)


def _below(top: str, path: str) -> list[str]:
    prefix = "" if top == "." else top.rstrip("/") + "/"
    parts = path[len(prefix):].split("/")
    if not path.startswith(prefix) or {"", ".", ".."} & set(parts):
        raise Error("DATA_LOSS", f"the sandbox sent {path!r}, which is not in {top!r}")
    return parts


@contextlib.contextmanager
def _opened(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def _descend(base: int, folders: list[str]) -> int:
    fd = os.dup(base)
    for name in folders:
        with _opened(fd) as parent:
            fd = os.open(name, _FOLDER, dir_fd=parent)
    return fd


def _place(parent: int, name: str, first: Any, data: Iterator[bytes]) -> None:
    """A file appears whole, by a rename, which never writes through a link that was there."""
    if first.folder:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, first.mode & 0o777 | 0o700, dir_fd=parent)
        os.close(os.open(name, _FOLDER, dir_fd=parent))
        return
    draft = f".bailey-{secrets.token_hex(8)}"
    try:
        if first.symlink:
            os.symlink(first.symlink, draft, dir_fd=parent)
        else:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL,
                              first.mode & 0o777 or 0o644, dir_fd=parent), "wb") as file:
                file.writelines(data)
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=parent)
        raise
