"""A table's keys, which are any 64 bits. Everywhere past this module they are int64."""

import numbers
from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, ShapeMismatch, show


def as_keys(keys: Any) -> Array:
    """An array of any integer dtype, an integer, or nested lists of integers, as contiguous int64.

    Raises:
        DtypeMismatch: A key is not an integer, or needs more than 64 bits.
        ShapeMismatch: The lists are ragged.
    """
    array = np.array(keys, object) if isinstance(keys, list | tuple | int) else np.asarray(keys)
    if array.dtype == object:
        return _from_objects(array.ravel().tolist()).reshape(array.shape)
    if array.dtype.kind not in "iu" and array.size:
        raise DtypeMismatch(f"keys must be integers, but these are {array.dtype}")
    return np.asarray(array, np.int64, order="C")


def _from_objects(keys: list[Any]) -> Array:
    """Python's integers may mix negative keys with those from 2^63 on, which no one dtype holds."""
    for key in {type(key): key for key in keys}.values():
        if isinstance(key, list | tuple | np.ndarray):
            raise ShapeMismatch("the list of keys is ragged")
        if not isinstance(key, numbers.Integral) or isinstance(key, bool):
            raise DtypeMismatch(f"keys must be integers, got {show(key)}")
    for key in (min(keys, default=0), max(keys, default=0)):
        if not -(2**63) <= key < 2**64:
            raise DtypeMismatch(f"the key {show(key)} needs more than 64 bits")
    return np.array([int(key) % 2**64 for key in keys], np.uint64).view(np.int64)
