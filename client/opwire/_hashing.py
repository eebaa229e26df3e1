"""Turning string ids into the keys of a table."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show


def hash_keys(strings: str | Iterable[object]) -> NDArray[np.int64]:
    """Returns the key of each string: XXH3-64 of its UTF-8, with seed 0, which any language can compute.

    Args:
        strings: A string, or any collection of strings, such as nested lists, an array or a pandas column.

    Returns:
        The hashes' bits as int64, in the shape of `strings`. One string gives one `np.int64`.

    Raises:
        DtypeMismatch: An item is not a string.
        InvalidArgument: A string has no UTF-8, since it holds half of a surrogate pair.
    """
    items = np.asarray(strings, object)
    if not items.ndim and isinstance(strings, Iterable) and not isinstance(strings, str | bytes | np.ndarray):
        items = np.asarray(list(strings), object)  # NumPy does not look inside a set or a generator
    return np.fromiter(map(_hash, items.flat), np.uint64, items.size).view(np.int64).reshape(items.shape)[()]


def _hash(item: object) -> int:
    if not isinstance(item, str):
        hint = {int: "; an integer is a key as it is", list: "; join ragged lists into one"}.get(type(item), "")
        raise DtypeMismatch(f"hash_keys: expected a string, got {show(item)}{hint}")
    try:
        return xxh3_64_intdigest(item.encode())
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"hash_keys: {show(item)} has no UTF-8: {error.reason}") from None
