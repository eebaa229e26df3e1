"""Safetensors files: 8 bytes of length, a JSON header of that length, and then the tensors' bytes."""

import math
import mmap
import os
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show, within
from opwire_ops.core.spec import Spec, concrete, parse_shape
from opwire_ops.store import FILE_FORMAT

_CODES = {name: name[0].upper() + str(8 * dtypes.NUMPY[name].itemsize) for name in dtypes.NUMBERS}
_CODES |= {"bool": "BOOL", "bfloat16": "BF16"}
_DTYPES = {code: name for name, code in _CODES.items()}
_METADATA, _STAMP = "__metadata__", "opwire_format"
_LONGEST_HEADER = 100_000_000  # the format's own limit
_ALIGNMENT = 64  # a cache line, so that rows straddle as few as they can


class _Described(msgspec.Struct):
    """A tensor as the file's header describes it."""

    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


@dataclass(frozen=True)
class Entry:
    """A tensor in a file. Its `dtype` is the file's own code, such as F8_E4M3, if it is not one of ours."""

    dtype: str
    shape: tuple[int, ...]
    offset: int  # from the start of the file

    def view(self, contents: mmap.mmap) -> Array:
        if self.dtype not in dtypes.NUMPY:
            raise DtypeMismatch(f"dtype {show(self.dtype)} is not one of {', '.join(dtypes.ALL)}")
        return np.ndarray(self.shape, dtypes.NUMPY[self.dtype], contents, self.offset)


def header(name: str, spec: Spec, room: int = 0) -> bytes:
    """What comes before the data, in a file that holds one tensor. It is padded to `room` bytes if it fits in them."""
    shape = concrete(spec.shape)
    described = _Described(_CODES[spec.dtype], list(shape), (0, _size(spec.dtype, shape)))
    text = msgspec.json.encode({_METADATA: {_STAMP: str(FILE_FORMAT)}, name: described})
    size = 8 + len(text)
    text += b" " * (room - size if size <= room else -size % _ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def read_entries(file: BinaryIO | mmap.mmap) -> dict[str, Entry]:
    """The file's tensors by key, each checked to lie within it."""
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _LONGEST_HEADER):
        raise InvalidArgument("it is not a safetensors file, or it is cut short")
    try:
        fields = msgspec.json.decode(file.read(length), type=dict[str, msgspec.Raw])
        metadata = msgspec.json.decode(fields.pop(_METADATA, b"null"), type=dict[str, str] | None) or {}
        described = {key: msgspec.json.decode(raw, type=_Described) for key, raw in fields.items()}
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"its header is not that of a safetensors file: {error}") from None
    if (version := metadata.get(_STAMP, str(FILE_FORMAT))) != str(FILE_FORMAT):
        raise InvalidArgument(f"it has format {show(version)}, which needs a later opwire")
    return {key: _entry(key, each, 8 + length, size) for key, each in described.items()}


class MappedArray(NamedTuple):
    """A stored tensor, or a part of a table: the one array of a mapped file of `size` bytes."""

    array: Array
    offset: int
    size: int

    @property
    def spec(self) -> Spec:
        return Spec(self.array.dtype, self.array.shape)


def read_mapped(contents: mmap.mmap) -> MappedArray:
    if len(entries := list(read_entries(contents).values())) != 1:
        raise InvalidArgument(f"it holds {len(entries)} tensors, expected one")
    return MappedArray(entries[0].view(contents), entries[0].offset, len(contents))


def _entry(key: str, described: _Described, start: int, size: int) -> Entry:
    with within(show(key)):
        dtype, shape = _DTYPES.get(described.dtype), concrete(parse_shape(described.shape))
        first, end = described.data_offsets
        if not 0 <= first <= end <= size - start:
            raise InvalidArgument(f"the file has {size} bytes, but its header needs {start + end}")
        if described.dtype in dtypes.NUMPY:  # it would pass for one of ours, with its size unchecked
            raise InvalidArgument(f"{show(described.dtype)} is not a safetensors dtype")
        if dtype and end - first != _size(dtype, shape):
            raise InvalidArgument(f"its {end - first} bytes do not fill its shape")
    return Entry(dtype or described.dtype, shape, start + first)


def _size(dtype: str, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * dtypes.NUMPY[dtype].itemsize
