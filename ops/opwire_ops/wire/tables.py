"""The arguments of a table's methods as they are read, and their results as they are written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack
import msgspec
import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.keys import as_keys
from opwire_ops.core.untyped import Untyped
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Value
from opwire_ops.wire.writing import JSON, Piece, fields_to_msgpack, json_tensor

_PYTHON_INTEGER_BYTES = 128  # of one key, on its way through Python's own integers


def read_array(value: Value) -> Array:
    """A tensor that has its data in the body."""
    return _values(_with_data(value))


def read_keys(value: Value) -> Array:
    """Keys as int64. JSON may quote them, since JavaScript would round them."""
    is_json = isinstance(value, JsonValue)
    tensor = _with_data(value.with_quoted_integers() if isinstance(value, JsonValue) else value)
    if isinstance(tensor, Untyped) and tensor.written == "int64" and tensor.values.dtype == np.float64:
        # No one dtype holds them all: some are negative and some from 2^63 on, or some are too long.
        value.allowance.lease.reserve(_PYTHON_INTEGER_BYTES * tensor.values.size, "a list of keys")
        text = bytes(value.raw)
        return as_keys(msgspec.json.decode(text.replace(b'"', b"")) if is_json else msgspec.msgpack.decode(text))
    if (keys := _values(tensor)).dtype != np.int64:
        value.allowance.lease.reserve(8 * keys.size, "the keys as int64")
    return as_keys(keys)


def _with_data(value: Value) -> Array | Untyped:
    if not isinstance(tensor := read_tensor(value), np.ndarray | Untyped):
        raise InvalidArgument("expected a tensor with its data; to use a stored one, run the table's op in a graph")
    return tensor


def _values(tensor: Array | Untyped) -> Array:
    return tensor.values if isinstance(tensor, Untyped) else tensor


def write_arrays(arrays: Mapping[str, Array], media: str) -> list[Piece]:
    """An object whose fields are these arrays. In JSON the 64-bit integers, which are keys, are strings."""
    if media != JSON:
        return fields_to_msgpack(arrays)
    text = bytearray()
    for name, array in arrays.items():
        text += (b"," if text else b"{") + msgspec.json.encode(name) + b":"
        for part in json_tensor(array, quote_int64=True):
            text += part
    text += b"}"
    return [memoryview(text)]


class ListFrame(NamedTuple):
    """What surrounds the items of a list that is written an item at a time."""

    head: bytes
    separator: bytes
    tail: bytes


def frame_list(fields: Mapping[str, Any], key: str, count: int, media: str) -> ListFrame:
    """An object with these plain fields, and last, under `key`, a list of `count` items."""
    if media == JSON:
        return ListFrame(msgspec.json.encode({**fields, key: []}).removesuffix(b"]}"), b",", b"]}")
    packer = msgpack.Packer()
    head = packer.pack({**fields, key: []}).removesuffix(packer.pack_array_header(0))
    return ListFrame(head + packer.pack_array_header(count), b"", b"")
