"""Reading the bodies of replies. An array is a view of the body, which is the caller's to keep."""

from typing import Any

import msgspec
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, concrete
from opwire_ops.graph.tensors import Stored
from opwire_ops.wire import npy
from opwire_ops.wire.tensors import from_bytes

Entry = dict[str, Any]


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class _Output(msgspec.Struct):
    data: memoryview = memoryview(b"")
    ref: str | None = None


class _Result(msgspec.Struct):
    outputs: list[_Output]
    dtypes: list[str]
    shapes: list[tuple[int, ...]]
    names: list[str] = []


class _Inferred(msgspec.Struct):
    dtypes: list[str]
    shapes: list[list[int | None]]


class _Put(msgspec.Struct):
    name: str
    dtype: str
    shape: tuple[int, ...]


_decode_result = msgspec.msgpack.Decoder(_Result).decode


def outputs(body: memoryview) -> tuple[list[str], list[Any]]:
    """A graph's outputs, each an array or a `Stored`, after their names."""
    result = _decode_result(body)
    return result.names, [
        _array(output.data, dtype, shape) if output.ref is None else Stored(output.ref, dtype, shape)
        for output, dtype, shape in zip(result.outputs, result.dtypes, result.shapes, strict=True)
    ]


def specs(body: memoryview) -> list[Spec]:
    inferred = msgspec.msgpack.decode(body, type=_Inferred)
    return list(map(Spec, inferred.dtypes, inferred.shapes))


def stored(body: memoryview) -> Stored:
    put = msgspec.msgpack.decode(body, type=_Put)
    return Stored(put.name, put.dtype, put.shape)


def tensor(body: memoryview) -> Array:
    """An `.npy` file as the server writes them, or a msgpack tensor."""
    if bytes(body[:6]) != np.lib.format.MAGIC_PREFIX:
        packed = msgspec.msgpack.decode(body, type=_Tensor)
        return _array(packed.data, packed.dtype, packed.shape)
    layout = npy.read_layout(body)
    return _array(body[layout.offset :], layout.spec.dtype, concrete(layout.spec.shape))


def entry(body: memoryview) -> Entry:
    return msgspec.msgpack.decode(body, type=Entry)


def listing(key: str, body: memoryview) -> list[Entry]:
    return msgspec.convert(entry(body).get(key), list[Entry])


def nothing(_: memoryview) -> None:
    return None


def _array(data: memoryview, dtype: str, shape: tuple[int, ...]) -> Array:
    array = from_bytes(data, dtypes.NUMPY[dtypes.parse(dtype)], shape)
    flags = array.flags
    return array if flags.writeable and flags.aligned else np.array(array)
