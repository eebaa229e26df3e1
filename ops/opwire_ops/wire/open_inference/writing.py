"""Writing an inference reply: a JSON object, and after it the bytes of its binary outputs, from where they are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.memory import Lease
from opwire_ops.wire.open_inference.datatypes import DATATYPES
from opwire_ops.wire.writing import Piece, json_bound, json_numbers


class NamedOutput(NamedTuple):
    """An output of the reply, and whether it goes as binary data or as JSON."""

    name: str
    array: Array
    binary: bool


def write_reply(
    fields: Mapping[str, Any], outputs: Sequence[NamedOutput], lease: Lease, quote_int64: bool
) -> list[Piece]:
    """The JSON of `fields` and `outputs`, and then a piece for each binary output."""
    lease.reserve(sum(json_bound(x.array) for x in outputs if not x.binary), "the reply as JSON (binary needs none)")
    text = bytearray(_left_open(fields) + b'"outputs":[')
    for position, (name, array, binary) in enumerate(outputs):
        text += b"," if position else b""
        text += _left_open({"name": name, "datatype": DATATYPES[dtypes.name_of(array.dtype)], "shape": array.shape})
        if binary:
            text += b'"parameters":{"binary_data_size":%d}}' % array.nbytes
        else:
            text += b'"data":['
            for part in json_numbers(array, quote_int64):
                text += part
            text += b"]}"
    text += b"]}"
    return [memoryview(text), *(dtypes.bytes_in(x.array) for x in outputs if x.binary)]


def _left_open(fields: Mapping[str, Any]) -> bytes:
    return msgspec.json.encode(fields)[:-1] + b","
