"""The bodies of requests: made piece by piece from the caller's own memory, and again for each attempt."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass

import httpx
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec
from opwire_ops.wire import npy
from opwire_ops.wire.writing import MSGPACK, NPY, Piece, msgpack_head

_BLOCK = 1 << 20  # the most bytes that are copied at a time


@dataclass
class Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Our pool sends `pieces()` as they are, each before it asks for the next. httpx iterates for bytes."""

    media: str
    size: int
    pieces: Callable[[], Iterable[Piece]]

    def __iter__(self) -> Iterator[bytes]:
        for piece in self.pieces():
            for start in range(0, len(piece), _BLOCK):
                yield bytes(piece[start : start + _BLOCK])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for part in self:
            yield part


def msgpack_body(pieces: list[Piece]) -> Body:
    return Body(MSGPACK, sum(map(len, pieces)), lambda: pieces)


def tensor_body(array: Array) -> Body:
    """An `.npy` file, which the server streams to disk, or msgpack for bfloat16, which that format lacks."""
    spec = Spec(array.dtype, array.shape)
    if spec.dtype == "bfloat16":
        media, head = MSGPACK, msgpack_head(spec.dtype, array.shape)
    else:
        media, head = NPY, npy.header(spec)

    def pieces() -> Iterator[Piece]:
        yield head
        yield from _blocks(array, spec.dtype)

    return Body(media, len(head) + array.nbytes, pieces)


def _blocks(array: Array, dtype: str) -> Iterator[memoryview]:
    """The elements in C order and native byte order. Only those that are not so already are copied."""
    length = _BLOCK // array.itemsize
    for block in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=length):
        yield np.ascontiguousarray(block, dtypes.NUMPY[dtype]).view(np.uint8).data
