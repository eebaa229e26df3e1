"""The tensor in an `.npy` or safetensors file, mapped into memory and not read."""

import math
import mmap
from pathlib import Path
from typing import BinaryIO

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, suggest, within
from opwire_ops.core.spec import concrete
from opwire_ops.store.tensor_file import Entry, read_entries
from opwire_ops.wire import npy


class KeyNeeded(Exception):
    """A safetensors file was given without the key of one of its `entries`."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries


def map_tensor(path: Path, key: str | None) -> Array:
    with within(f"cannot read {show(str(path))}"):
        try:
            with path.open("rb") as file:
                if file.peek().startswith(np.lib.format.MAGIC_PREFIX):
                    return _map_npy(file, key)
                if path.suffix.lower() == ".npy":
                    raise InvalidArgument("it is not an .npy file")
                if file.peek()[8:9] != b"{":
                    raise InvalidArgument("it is not a safetensors file or an .npy file")
                return _map_safetensors(file, key)
        except OSError as error:
            raise InvalidArgument(error.strerror or str(error)) from None


def _map_npy(file: BinaryIO, key: str | None) -> Array:
    if key is not None:
        raise InvalidArgument("an .npy file has no keys; leave out --key")
    contents = _map(file)
    layout = npy.read_layout(contents[: npy.LONGEST_HEADER])
    shape = concrete(layout.spec.shape)
    if (size := layout.offset + math.prod(shape) * layout.dtype.itemsize) > len(contents):
        raise InvalidArgument(f"the file has {len(contents)} bytes, but its header needs {size}")
    return np.ndarray(shape, layout.dtype, contents, layout.offset, order="F" if layout.fortran_order else "C")


def _map_safetensors(file: BinaryIO, key: str | None) -> Array:
    entries = read_entries(file)
    if key is None:
        raise KeyNeeded(entries)
    if key not in entries:
        raise InvalidArgument(f"it has no key {show(key)}{suggest(key, entries) or '; leave out --key to list them'}")
    return entries[key].view(_map(file))


def _map(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
