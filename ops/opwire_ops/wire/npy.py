"""The header of an `.npy` file."""

import io
from typing import Any, NamedTuple

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, Malformed
from opwire_ops.core.spec import Spec, concrete

LONGEST_HEADER = 10_012  # NumPy's own limit, and the 12 bytes before it

_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,  # it differs only in how the names of record fields are encoded
}


class Layout(NamedTuple):
    """What a header says of the data that follows it."""

    spec: Spec
    dtype: np.dtype[Any]  # with its byte order
    fortran_order: bool
    offset: int  # of the data


def header(spec: Spec) -> bytes:
    if spec.dtype == "bfloat16":
        raise DtypeMismatch(".npy cannot hold bfloat16; use msgpack or safetensors, or cast it to float32")
    text = io.BytesIO()
    fields = {"descr": dtypes.NUMPY[spec.dtype].str, "fortran_order": False, "shape": concrete(spec.shape)}
    np.lib.format.write_array_header_1_0(text, fields)
    return text.getvalue()


def read_layout(start: bytes | memoryview) -> Layout:
    """From a file's first bytes. Only plain numbers get through, so nothing is ever unpickled."""
    file = io.BytesIO(start[:LONGEST_HEADER])
    try:
        shape, fortran_order, dtype = _READERS[np.lib.format.read_magic(file)](file)
    except Exception:  # NumPy lets through whatever Python's tokenizer and parser raise
        raise Malformed("the body is not an .npy file, or its header is cut short") from None
    if dtype.hasobject:
        raise DtypeMismatch("the .npy file is an object array, which is never unpickled; save it as numbers")
    if dtype.str[1:] == "V2":
        raise DtypeMismatch(".npy cannot hold bfloat16, and has lost this array's dtype; send it as msgpack")
    if dtype.kind not in "biuf":
        raise DtypeMismatch(f"the .npy file's dtype is {dtype.str}, expected one of {', '.join(dtypes.ALL)}")
    spec = Spec(dtype, shape)
    if None in spec.shape:
        raise Malformed("the .npy file's shape is not a list of sizes")
    concrete(spec.shape)
    return Layout(spec, dtype, fortran_order, file.tell())
