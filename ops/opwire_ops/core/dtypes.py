"""The thirteen dtypes. Throughout opwire a dtype is its name; `NUMPY` gives NumPy's object for it."""

from contextlib import suppress
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show, suggest

Array: TypeAlias = NDArray[Any]

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
NUMBERS = INTEGERS + FLOATS
ALL = ("bool", *NUMBERS)
GROUPS: dict[tuple[str, ...], str] = {
    ALL: "numeric or bool",
    NUMBERS: "numeric",
    INTEGERS: "integer",
    ("bool", *INTEGERS): "integer or bool",
    FLOATS: "float",
    ("bool",): "bool",
}

NUMPY: dict[str, np.dtype[Any]] = {name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ALL}
_NAMES = {dtype.newbyteorder(order): name for name, dtype in NUMPY.items() for order in ("<", ">")}
_ND4J = {
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "HALF": "float16",
    "INT": "int32",
    "LONG": "int64",
    "SHORT": "int16",
    "BYTE": "int8",
    "UBYTE": "uint8",
}
# These types name no one dtype, but NumPy 2.2 picks one for each.
_ABSTRACT = (
    *(np.generic, np.number, np.flexible, np.character),
    *(np.integer, np.signedinteger, np.unsignedinteger, np.inexact, np.floating, np.complexfloating),
)


def name_of(dtype: np.dtype[Any]) -> str:
    """The name of a NumPy dtype in either byte order."""
    if (name := _NAMES.get(dtype)) is None:
        raise DtypeMismatch(f"dtype {dtype} is not one of {', '.join(ALL)}")
    return name


def parse(dtype: object) -> str:
    """The name of a dtype that a user gave as text, as a NumPy dtype or as a scalar type."""
    if type(dtype) is str and dtype in NUMPY:
        return dtype
    if isinstance(dtype, type) and dtype not in _ABSTRACT:
        with suppress(TypeError, ValueError):  # a class that NumPy cannot read as a dtype
            dtype = np.dtype(dtype)
    if isinstance(dtype, np.dtype):
        return name_of(dtype)
    if not isinstance(dtype, str):
        raise InvalidArgument(f"expected the name of a dtype, such as 'float32', got {show(dtype)}")
    if dtype.lower() in NUMPY:
        return dtype.lower()
    if dtype in _ND4J:
        return _ND4J[dtype]
    if meant := _ND4J.get(dtype.upper()):
        raise InvalidArgument(
            f"dtype {show(dtype)} does not say its width, on which NumPy and ND4J may differ: "
            f"write a sized name such as '{meant}', or ND4J's '{dtype.upper()}' in upper case"
        )
    raise InvalidArgument(f"dtype {show(dtype)} is not one of {', '.join(ALL)}{suggest(dtype, ALL)}")


def convert(array: Array, dtype: str) -> Array:
    """`array.astype`, without a needless copy, and rounding only once on the way to bfloat16."""
    if dtype != "bfloat16" or array.itemsize < 4 or array.dtype == np.float32:
        return array.astype(NUMPY[dtype], copy=False)
    # ml_dtypes may go through float32. Rounding to odd there makes the two roundings equal to one.
    narrow = np.array(array, np.float32)
    inexact = narrow != array
    rounded_away_from_zero = np.where(np.signbit(narrow), narrow < array, narrow > array)
    bits = narrow.view(np.uint32)
    bits -= rounded_away_from_zero
    bits |= inexact
    return narrow.astype(NUMPY[dtype])


def narrowing_scratch(size: int, dtype: np.dtype[Any]) -> int:
    """The working memory, in bytes, for computing `size` values in the `accumulator` of `dtype` and converting them."""
    return size * (0 if dtype.itemsize == 8 else 16 if dtype == NUMPY["bfloat16"] else 8)


def bytes_in(array: Array) -> memoryview:
    """The bytes of an array in C order and native byte order. They are copied only if the array has another layout."""
    return np.asarray(array, NUMPY[name_of(array.dtype)], order="C").ravel().view(np.uint8).data


def real(dtype: str) -> str:
    """The dtype of a result that needs fractions: integers give float64."""
    return dtype if dtype in FLOATS else "float64"


def accumulator(dtype: str) -> str:
    """The dtype in which values are combined before they are rounded, or wrapped, once."""
    if dtype in FLOATS:
        return "float64"
    return "uint64" if dtype.startswith("u") else "int64"


def finite_range(dtype: str) -> tuple[float, float]:
    """The lowest and highest finite values of a numeric dtype; exact Python ints for an integer one."""
    if dtype in FLOATS:
        highest = float(ml_dtypes.finfo(NUMPY[dtype]).max)  # type: ignore[no-untyped-call]
        return -highest, highest
    info = np.iinfo(NUMPY[dtype])
    return info.min, info.max


def full_range(dtype: str) -> tuple[float, float]:
    """As `finite_range`, but with the infinities: the identities of max and min."""
    return (-np.inf, np.inf) if dtype in FLOATS else finite_range(dtype)
