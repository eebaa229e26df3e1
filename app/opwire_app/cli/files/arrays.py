"""Files that hold tensors of any rank: `.npy` and safetensors, which are mapped into memory, `.npz` and JSON."""

import math
import mmap
import os
import zipfile
import zlib
from typing import BinaryIO, cast

import numpy as np

from opwire_app.cli.files.options import ReadOptions
from opwire_app.cli.listings import describe, print_table, readable_size
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, suggest
from opwire_ops.core.memory import Budget, Lease, default_limit
from opwire_ops.core.spec import Spec, concrete
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.tensors import Stored
from opwire_ops.store import tensor_file
from opwire_ops.wire import npy
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Allowance
from opwire_ops.wire.writing import json_tensor

PICKLE_ADVICE = (
    "it is a pickle, and loading one can run any code; if you trust it, convert it in Python with "
    "safetensors.torch.save_file(torch.load(PATH), 'model.safetensors'), or with numpy.save"
)


def read_npy(file: BinaryIO, _options: ReadOptions) -> Array:
    if not (start := file.read(npy.LONGEST_HEADER)).startswith(np.lib.format.MAGIC_PREFIX):
        raise InvalidArgument("it is not an .npy file")
    layout, contents = npy.read_layout(start), map_file(file)
    shape = concrete(layout.spec.shape)
    if (size := layout.offset + math.prod(shape) * layout.dtype.itemsize) > len(contents):
        raise InvalidArgument(f"the file has {len(contents)} bytes, but its header needs {size}")
    return np.ndarray(shape, layout.dtype, contents, layout.offset, order="F" if layout.fortran_order else "C")


def write_npy(file: BinaryIO, array: Array, _name: str) -> None:
    file.writelines([npy.header(Spec(array.dtype, array.shape)), dtypes.bytes_in(array)])


def read_safetensors(file: BinaryIO, options: ReadOptions) -> dict[str, Array]:
    entries, contents = tensor_file.read_entries(file), map_file(file)
    keys = _choose_keys({key: describe(entry.dtype, entry.shape) for key, entry in entries.items()}, options)
    return {key: entries[key].view(contents) for key in keys}


def write_safetensors(file: BinaryIO, array: Array, name: str) -> None:
    file.writelines([tensor_file.header(name, Spec(array.dtype, array.shape)), dtypes.bytes_in(array)])


def read_npz(file: BinaryIO, options: ReadOptions) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if any(key.endswith(".pkl") for key in members):  # as torch.save writes
                raise InvalidArgument(PICKLE_ADVICE)
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise InvalidArgument("it is a zip archive, but not an .npz file; save a spreadsheet as CSV")
            keys = _choose_keys({key: readable_size(member.file_size) for key, member in members.items()}, options)
            return {key: np.lib.format.read_array(archive.open(members[key]), allow_pickle=False) for key in keys}
    except InvalidArgument:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InvalidArgument(f"it is not an .npz file of numbers, or it is damaged: {error}") from None


def write_npz(file: BinaryIO, array: Array, name: str) -> None:
    with zipfile.ZipFile(file, "w") as archive, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        write_npy(cast(BinaryIO, member), array, name)


def read_json(file: BinaryIO, _options: ReadOptions) -> Array | Untyped | Stored:
    return parse_json(file.read())


def parse_json(text: bytes) -> Array | Untyped | Stored:
    """A tensor in any form that a JSON request takes."""
    limit = default_limit()
    tensor = read_tensor(JsonValue.root(memoryview(text), Allowance(limit, Lease(Budget(limit)))))
    if isinstance(tensor, Spec):
        raise InvalidArgument("the field 'data' is missing")
    return tensor


def write_json(file: BinaryIO, array: Array, _name: str) -> None:
    file.writelines(json_tensor(array))
    file.write(b"\n")


def map_file(file: BinaryIO) -> mmap.mmap:
    if not file.seek(0, os.SEEK_END):
        raise InvalidArgument("it is empty")
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _choose_keys(summaries: dict[str, str], options: ReadOptions) -> list[str]:
    """The keys of the tensors to read. If the user must choose, this prints each key with its summary."""
    if not summaries:
        raise InvalidArgument("it holds no tensors")
    if options.key in summaries:
        return [options.key]
    if options.key is not None:
        hint = suggest(options.key, summaries) or "; leave out the key to list them"
        raise InvalidArgument(f"it has no key {show(options.key)}{hint}")
    if len(summaries) > 1 and not options.all_keys:
        print_table(map(list, summaries.items()))
        raise InvalidArgument(f"it holds {len(summaries)} tensors; put takes --key or --all, and run takes FILE:KEY")
    return list(summaries)
