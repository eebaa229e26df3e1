"""Writing bodies that hold tensors. A body is a list of pieces, so that large arrays go out from where they are."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import give_way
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
    """An object with `tensors` under `key`, and then the plain values of `rest`, which has fewer than 15."""
    named = isinstance(tensors, dict)
    pending = bytearray(b"%c%b%c" % (0x81 + len(rest), _pack(key), 0xDF if named else 0xDD) + len(tensors).to_bytes(4))
    pieces: list[Piece] = []
    sent = 0
    for name, tensor in tensors.items() if isinstance(tensors, dict) else enumerate(tensors):
        if named:
            pending += _pack(name)
        if not isinstance(tensor, np.ndarray):
            pending += _pack(_plain(tensor))
            continue
        pending += msgpack_head(dtypes.name_of(tensor.dtype), tensor.shape, (sent + len(pending)) % 8)
        if len(data := dtypes.bytes_in(tensor)) < _SMALL:
            pending += data
        else:
            pieces += [bytes(pending), data]
            sent += len(pending) + len(data)
            pending.clear()
    pending += memoryview(_pack(rest))[1:]
    return [*pieces, bytes(pending)] if pending else pieces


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


def to_json(key: str, tensors: Sequence[Payload] | dict[str, Payload], rest: Mapping[str, Any]) -> list[Piece]:
    """As `to_msgpack`, in strict JSON."""
    encode = msgspec.json.encode
    if isinstance(tensors, dict):
        brackets, entries = b"{}", [(encode(name) + b":", tensor) for name, tensor in tensors.items()]
    else:
        brackets, entries = b"[]", [(b"", tensor) for tensor in tensors]
    text = bytearray(b"{" + encode(key) + b":" + brackets[:1])
    for position, (label, tensor) in enumerate(entries):
        text += (b"," if position else b"") + label
        for part in json_tensor(tensor) if isinstance(tensor, np.ndarray) else [_strict_json(_plain(tensor))]:
            text += part
    text += brackets[1:] + b"," + encode(rest)[1:]
    return [memoryview(text)]


def _strict_json(plain: Any) -> bytes:
    text = json.dumps(plain, separators=(",", ":")).encode()
    return text if isinstance(plain, dict) else re.sub(rb"NaN|-?Infinity", rb'"\g<0>"', text)


def json_bound(tensor: Payload) -> int:
    """The JSON of its numbers is no longer: 25 bytes hold any float64 and its comma."""
    if isinstance(array := tensor.values if isinstance(tensor, Untyped) else tensor, Spec | Stored):
        return 0
    return 25 * array.size if dtypes.name_of(array.dtype) in dtypes.FLOATS else (3 * array.itemsize + 3) * array.size


def json_tensor(array: Array) -> Iterator[bytes]:
    yield (msgspec.json.encode({"dtype": dtypes.name_of(array.dtype), "shape": array.shape})[:-1] + b',"data":[')
    yield from json_numbers(array)
    yield b"]}"


def json_numbers(array: Array) -> Iterator[bytes]:
    flat = array.ravel()
    for first in range(0, flat.size, _BLOCK):
        if first:
            give_way()
        block = flat[first : first + _BLOCK]
        numbers = block.tolist()
        with np.errstate(invalid="ignore"):
            for position in np.flatnonzero(~np.isfinite(block)).tolist():
                numbers[position] = _SPELLINGS[str(numbers[position])]
        yield (b"," if first else b"") + msgspec.json.encode(numbers)[1:-1]
