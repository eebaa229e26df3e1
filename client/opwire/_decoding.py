"""Decoding the bodies of responses. An array is a view of the body, which is the caller's to keep."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
import msgpack
import msgspec
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.chunks import ChunkReader
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import ConnectionFailed, OpwireError, from_code
from opwire_ops.core.spec import Spec, concrete
from opwire_ops.graph.tensors import Stored
from opwire_ops.wire import npy
from opwire_ops.wire.tensors import from_bytes

Entry = dict[str, Any]

_READ_BYTES = 1 << 20


class _Tensor(msgspec.Struct):
    """A tensor. The response to `put` has no data."""

    dtype: str
    shape: tuple[int, ...]
    data: memoryview = memoryview(b"")


class _Output(msgspec.Struct):
    """An output's data, or the name that it was stored under."""

    data: memoryview = memoryview(b"")
    ref: str | None = None


class _Result(msgspec.Struct):
    """The response to a run, or to an inference, which has no `outputs` and may leave dimensions open."""

    dtypes: list[str]
    shapes: list[tuple[int | None, ...]]
    outputs: list[_Output] = []
    names: list[str] = []


class _Error(msgspec.Struct):
    """The response to a request that failed."""

    error: str
    code: str


def outputs(body: memoryview) -> tuple[list[str], list[Any]]:
    """Returns the names of a graph's outputs, and the outputs, each an array or a `Stored`."""
    result = msgspec.msgpack.decode(body, type=_Result)
    return result.names, [
        _array(output.data, dtype, concrete(shape)) if output.ref is None else Stored(output.ref, dtype, shape)
        for output, dtype, shape in zip(result.outputs, result.dtypes, result.shapes, strict=True)
    ]


def specs(body: memoryview) -> list[Spec]:
    inferred = msgspec.msgpack.decode(body, type=_Result)
    return list(map(Spec, inferred.dtypes, inferred.shapes))


def stored(name: str, body: memoryview) -> Stored:
    put = msgspec.msgpack.decode(body, type=_Tensor)
    return Stored(name, put.dtype, put.shape)


def tensor(body: memoryview) -> Array:
    """Decodes an `.npy` file as the server writes them, or a msgpack tensor."""
    if bytes(body[:6]) != np.lib.format.MAGIC_PREFIX:
        packed = msgspec.msgpack.decode(body, type=_Tensor)
        return _array(packed.data, packed.dtype, packed.shape)
    layout = npy.read_layout(body)
    return _array(body[layout.offset :], layout.spec.dtype, concrete(layout.spec.shape))


def arrays(body: memoryview) -> dict[str, Array]:
    packed = msgspec.msgpack.decode(body, type=dict[str, _Tensor])
    return {name: _array(tensor.data, tensor.dtype, tensor.shape) for name, tensor in packed.items()}


def export(chunks: Iterator[bytes]) -> tuple[Array, Array]:
    """Reads a table's keys and rows a block at a time, into arrays that are made once."""
    reader, head, end = msgpack.Unpacker(ChunkReader(chunks), read_size=_READ_BYTES), {}, 0
    with suppress(ValueError, KeyError, msgpack.OutOfData):
        reader.read_map_header()
        while (field := reader.unpack()) != "blocks":
            head[field] = reader.unpack()
        keys, rows = (
            np.empty(head["size"], np.int64),
            np.empty((head["size"], head["dim"]), dtypes.NUMPY[head["dtype"]]),
        )
        for _ in range(reader.read_array_header()):
            block = {name: _array(**tensor) for name, tensor in reader.unpack().items()}
            start, end = end, end + len(block["keys"])
            keys[start:end], rows[start:end] = block["keys"], block["rows"]
        # A connection serves again only once its response is read to the end.
        if end == len(keys) and not any(chunks):
            return keys, rows
    raise ConnectionFailed("the server sent something other than a whole table")


def size(headers: httpx.Headers) -> int | None:
    """The length of a body as it will be read, unless a proxy has hidden it."""
    length = headers.get("content-length", "")
    return int(length) if length.isdecimal() and "content-encoding" not in headers else None


def nothing(_: memoryview) -> Any:
    return None


def entry(body: memoryview) -> Entry:
    return msgspec.msgpack.decode(body, type=Entry)


def error(body: memoryview) -> OpwireError:
    failure = msgspec.json.decode(body, type=_Error)
    return from_code(failure.code, failure.error)


def _array(data: memoryview, dtype: str, shape: tuple[int, ...]) -> Array:
    array = from_bytes(data, dtypes.NUMPY[dtypes.parse(dtype)], shape)
    return array if array.flags.writeable and array.flags.aligned else np.array(array)
