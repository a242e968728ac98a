"""Cuts what goes into a sandbox into pieces, without holding more of it than one piece."""

from collections.abc import AsyncIterable, Iterable, Iterator
from typing import Protocol, runtime_checkable

from . import caller

# The agent holds a whole message for each call, and bounds what they all hold together.
CHUNK_SIZE = 64 << 10

Content = bytes | bytearray | memoryview | str


@runtime_checkable
class Reader(Protocol):
    def read(self, size: int, /) -> Content: ...


@runtime_checkable
class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...


Source = Content | Reader | Iterable[Content] | AsyncIterable[Content]


def is_in_memory(source: object) -> bool:
    return isinstance(source, (bytes, bytearray, memoryview, str))


def pieces(source: Source) -> Iterator[bytes]:
    """A source of the wrong type is refused here, before anything has been sent."""
    if isinstance(source, (bytes, bytearray, memoryview, str)):
        return _cut(source)
    if isinstance(source, AsyncIterable):
        source = caller.current().iterate(source)
    elif isinstance(source, Reader):
        source = _read(source)
    return (piece for part in source for piece in _cut(part))


def _cut(content: Content) -> Iterator[bytes]:
    if isinstance(content, str) and len(content) > CHUNK_SIZE:
        return (content[at:at + CHUNK_SIZE].encode() for at in range(0, len(content), CHUNK_SIZE))
    view = memoryview(content.encode() if isinstance(content, str) else content).cast("B")
    return (bytes(view[at:at + CHUNK_SIZE]) for at in range(0, len(view), CHUNK_SIZE))


def _read(file: Reader) -> Iterator[Content]:
    # On a buffered pipe, read() would hold back what has come until it had a whole piece.
    read = getattr(file, "read1", file.read)
    while part := read(CHUNK_SIZE):
        yield part
    if part is None:
        raise BlockingIOError("a file in non-blocking mode cannot be sent")
