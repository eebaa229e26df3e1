"""Reading a stream of chunks with a library that wants a file."""

import io
from collections.abc import Iterator
from typing import Any


class ChunkReader(io.RawIOBase):
    """An iterator of chunks as a file that is read once, from its start."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readinto(self, target: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
