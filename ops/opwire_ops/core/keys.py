"""A table's keys, which are any 64 bits. Everywhere past this module they are int64."""

import numbers
from collections.abc import Set
from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, ShapeMismatch, show

_HINT = "; opwire.hash_keys makes keys of strings"


def as_keys(keys: Any) -> Array:
    """An array of any integer dtype, an integer, a set or nested lists of integers, as contiguous int64.

    Raises:
        DtypeMismatch: A key is not an integer, or needs more than 64 bits.
        ShapeMismatch: The lists are ragged, or hold sets.
    """
    keys = list(keys) if isinstance(keys, Set) else keys
    try:
        array = np.array(keys, object) if isinstance(keys, list | tuple | int) else np.asarray(keys)
    except (TypeError, ValueError, RuntimeError) as error:  # torch raises all three, with good advice
        raise DtypeMismatch(f"NumPy cannot read these keys: {error}") from None
    if np.ma.is_masked(keys):
        raise DtypeMismatch("some of the keys are masked: fill them or leave them out")
    if array.dtype == object:
        return _from_objects(array.ravel().tolist()).reshape(array.shape)
    if array.dtype.kind not in "iu" and array.size:
        raise DtypeMismatch(f"keys must be integers, but these are {array.dtype}{_HINT * (array.dtype.kind in 'UT')}")
    return np.asarray(array, np.int64, order="C")


def _from_objects(keys: list[Any]) -> Array:
    """Python's integers may mix negative keys with those from 2^63 on, which no one dtype holds."""
    if set(map(type, keys)) != {int}:  # the elements of an array or of a torch tensor count as what they hold
        keys = [key.tolist() if hasattr(key, "tolist") else key for key in keys]
    for key in {type(key): key for key in keys}.values():
        if isinstance(key, list | tuple):
            raise ShapeMismatch("the list of keys is ragged")
        if isinstance(key, Set):
            raise ShapeMismatch("a list of sets of keys has no shape")
        if not isinstance(key, numbers.Integral) or isinstance(key, bool):
            raise DtypeMismatch(f"keys must be integers, got {show(key)}{_HINT * isinstance(key, str)}")
    for key in (min(keys, default=0), max(keys, default=0)):
        if not -(2**63) <= key < 2**64:
            raise DtypeMismatch(f"the key {show(key)} needs more than 64 bits")
    return np.array([int(key) % 2**64 for key in keys], np.uint64).view(np.int64)
