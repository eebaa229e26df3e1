"""Writing bodies that hold tensors. A body is a list of pieces, so that large arrays go out from where they are."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import msgpack
import msgspec
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import TooLarge
from opwire_ops.core.spec import Spec
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.tensors import Stored

MSGPACK, JSON, NPY = "application/msgpack", "application/json", "application/octet-stream"

Piece: TypeAlias = bytes | memoryview
Payload: TypeAlias = Array | Untyped | Spec | Stored

_SMALL = 1 << 15  # bytes that are cheaper to copy than to send apart
_BLOCK = 1 << 14  # numbers that are Python objects at one time
_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

# A tensor's keys in msgpack: each in its shortest form, and in one that is longer by 1, 2 and 4 bytes in turn.
_KEYS = (
    (b"\xa5dtype", b"\xd9\x05dtype"),
    (b"\xa5shape", b"\xda\0\x05shape"),
    (b"\xa4data", b"\xdb\0\0\0\x04data"),
)
_KEYS_SIZE = 1 + sum(len(shortest) for shortest, _ in _KEYS)

_pack = msgspec.msgpack.Encoder().encode


def to_msgpack(key: str, tensors: Sequence[Payload] | dict[str, Payload], rest: Mapping[str, Any]) -> list[Piece]:
    """An object with `tensors`, a list or a dict, under `key`, and then the plain values of `rest`."""
    body, headers = _MsgpackBody(), msgpack.Packer(buf_size=8)
    body.add(headers.pack_map_header(1 + len(rest)) + _pack(key))
    if isinstance(tensors, dict):
        body.add(headers.pack_map_header(len(tensors)))
        for name, tensor in tensors.items():
            body.add(_pack(name))
            body.add_tensor(tensor)
    else:
        body.add(headers.pack_array_header(len(tensors)))
        for tensor in tensors:
            body.add_tensor(tensor)
    for name, value in rest.items():
        body.add(_pack(name) + _pack(value))
    return body.finish()


def fields_to_msgpack(fields: Mapping[str, Any]) -> list[Piece]:
    """An object each of whose fields is an array or a plain value."""
    body = _MsgpackBody()
    body.add(msgpack.Packer(buf_size=8).pack_map_header(len(fields)))
    for name, value in fields.items():
        body.add(_pack(name))
        if isinstance(value, np.ndarray):
            body.add_tensor(value)
        else:
            body.add(_pack(value))
    return body.finish()


class _MsgpackBody:
    """A body that is being written. Small parts are joined, and each large array stays a piece of its own."""

    def __init__(self) -> None:
        self._joined, self._size = bytearray(), 0
        self._pieces: list[bytearray | Piece] = [self._joined]

    def add(self, data: Piece) -> None:
        self._size += len(data)
        if len(data) < _SMALL:
            self._joined += data
        else:
            self._joined = bytearray()
            self._pieces += [data, self._joined]

    def add_tensor(self, tensor: Payload) -> None:
        if isinstance(tensor, np.ndarray):
            self.add(msgpack_head(dtypes.name_of(tensor.dtype), tensor.shape, self._size % 8))
            self.add(dtypes.bytes_in(tensor))
        else:
            self.add(_pack(_plain(tensor)))

    def finish(self) -> list[Piece]:
        return [bytes(piece) if isinstance(piece, bytearray) else piece for piece in self._pieces if piece]


@lru_cache(maxsize=1024)
def msgpack_head(dtype: str, shape: tuple[int, ...], position: int = 0) -> bytes:
    """What comes before a tensor's data, for a tensor that starts `position` bytes past an 8-byte boundary."""
    if (size := math.prod(shape) * dtypes.NUMPY[dtype].itemsize) >= 2**32:
        raise TooLarge(f"a tensor of {size} bytes is over msgpack's fixed limit of 4 GiB")
    values = [_pack(dtype), _pack(shape), b"\xc6" + size.to_bytes(4)]
    # The longer keys put the data on an 8-byte boundary, where the reader uses it in place.
    padding = -(position + _KEYS_SIZE + sum(map(len, values))) % 8
    keys = [spellings[bool(padding >> bit & 1)] for bit, spellings in enumerate(_KEYS)]
    return b"\x83" + b"".join(key + value for key, value in zip(keys, values, strict=True))


def _plain(tensor: Untyped | Spec | Stored) -> Any:
    if isinstance(tensor, Untyped):
        return tensor.values.tolist()
    return {"ref": tensor.name} if isinstance(tensor, Stored) else {"dtype": tensor.dtype, "shape": tensor.shape}


def to_json(
    key: str, tensors: Sequence[Payload] | dict[str, Payload], rest: Mapping[str, Any], quote_int64: bool = False
) -> list[Piece]:
    """As `to_msgpack`, in strict JSON. With `quote_int64`, the values of int64 and uint64 tensors are strings."""
    encode = msgspec.json.encode
    if isinstance(tensors, dict):
        brackets, entries = b"{}", [(encode(name) + b":", tensor) for name, tensor in tensors.items()]
    else:
        brackets, entries = b"[]", [(b"", tensor) for tensor in tensors]
    text = bytearray(b"{" + encode(key) + b":" + brackets[:1])
    for position, (label, tensor) in enumerate(entries):
        text += (b"," if position else b"") + label
        if isinstance(tensor, np.ndarray):
            for part in json_tensor(tensor, quote_int64):
                text += part
        else:
            text += _strict_json(_plain(tensor))
    text += brackets[1:] + b"," + encode(rest)[1:]
    return [memoryview(text)]


def _strict_json(plain: Any) -> bytes:
    text = json.dumps(plain, separators=(",", ":")).encode()
    return text if isinstance(plain, dict) else re.sub(rb"NaN|-?Infinity", rb'"\g<0>"', text)


def json_bound(tensor: Payload) -> int:
    """The most bytes that the tensor's numbers take as JSON. Any float64 and its comma fit in 25."""
    if isinstance(array := tensor.values if isinstance(tensor, Untyped) else tensor, Spec | Stored):
        return 0
    return 25 * array.size if dtypes.name_of(array.dtype) in dtypes.FLOATS else (3 * array.itemsize + 3) * array.size


def json_tensor(array: Array, quote_int64: bool = False) -> Iterator[bytes]:
    """A typed tensor as JSON, a block at a time."""
    yield (msgspec.json.encode({"dtype": dtypes.name_of(array.dtype), "shape": array.shape})[:-1] + b',"data":[')
    yield from json_numbers(array, quote_int64)
    yield b"]}"


def json_numbers(array: Array, quote_int64: bool) -> Iterator[bytes]:
    """The array's numbers in C order, with commas between them, a block at a time."""
    flat, quoted = array.ravel(), quote_int64 and array.dtype.kind in "iu" and array.itemsize == 8
    for first in range(0, flat.size, _BLOCK):
        if first:
            check_deadline()
        block = flat[first : first + _BLOCK]
        numbers = list(map(str, block.tolist())) if quoted else block.tolist()
        with np.errstate(invalid="ignore"):
            for position in np.flatnonzero(~np.isfinite(block)).tolist():
                numbers[position] = _SPELLINGS[str(numbers[position])]
        yield (b"," if first else b"") + msgspec.json.encode(numbers)[1:-1]
