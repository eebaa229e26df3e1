"""The protocol's names for our dtypes."""

from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show

DATATYPES = {dtype: dtype.replace("bfloat", "bf").replace("float", "fp").upper() for dtype in dtypes.ALL}

_DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}


def dtype_of(datatype: str) -> str:
    if datatype == "BYTES":
        raise DtypeMismatch("datatype BYTES is not supported: ops take numbers and bools, not strings")
    if datatype not in _DTYPES:
        raise InvalidArgument(f"datatype {show(datatype)} is not one of {', '.join(_DTYPES)}")
    return _DTYPES[datatype]
