"""The largest values of each row, distinct values and absent ones, in little more memory than the results."""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.reference.blocks import blocks, largest_block


def top_columns(table: Array, k: int) -> Array:
    """The columns of the `k` largest values in each row: largest first, with ties by lower column and NaN last."""
    height, width = table.shape
    size = ranking_span(k)
    result = np.empty((height, k), np.int64)
    for rows in blocks(height, width, size):
        best = _top_of_block(table[rows, :size], k)
        # A longer row is read in pieces. Its best values so far go before each piece, so they win any tie with it.
        for piece in blocks(width - size, size=size):
            row = table[rows.start]
            columns = np.concatenate([best[0], np.arange(size + piece.start, size + piece.stop)])
            best = columns[_top_of_block(row[None, columns], k)]
        result[rows] = best
    return result


def top_columns_scratch(table_shape: tuple[int, int], k: int, itemsize: int) -> int:
    """The bytes that `top_columns` works in."""
    height, width = table_shape
    size = ranking_span(k)
    rows = min(height, max(1, size // width))
    per_element = 2 * max(itemsize, 4) + 8
    if width > size:  # each piece is copied, and has a list of its columns
        return (size + k) * (per_element + 16 + itemsize) + 48 * k
    return rows * (width * per_element + 48 * k)


def ranking_span(k: int) -> int:
    """The elements in a block: many times `k`, so that sorting each block's best costs little beside finding them."""
    return max(1 << 17, 16 * k)


def _top_of_block(block: Array, k: int) -> Array:
    keys = reversed_keys(sortable(block))
    kth = np.partition(keys, k - 1)[:, [k - 1]]
    chosen = keys <= kth
    if (kth != kth).any() or np.count_nonzero(chosen) > len(keys) * k:  # the kth may tie with values that do not fit
        ties = _same(keys, kth)
        chosen = (chosen | (kth != kth)) & ~ties
        room = k - np.count_nonzero(chosen, axis=1, keepdims=True)
        chosen |= ties & (ties.cumsum(1, np.min_scalar_type(keys.shape[1])) <= room)
    columns = np.flatnonzero(chosen).reshape(-1, k) % keys.shape[1]
    return np.take_along_axis(columns, np.take_along_axis(keys, columns, 1).argsort(kind="stable"), 1)


def distinct_values(values: Array) -> tuple[Array, Array]:
    """The distinct elements of a vector in order of first appearance, and each element's position among them."""
    positions = _first_appearances(values)
    found, count = [values[:0]], 0
    for block in blocks(len(values)):  # each index of a first appearance is replaced by that value's position
        part = positions[block]
        is_new = part == np.arange(block.start, block.stop)
        found.append(values[block][is_new])
        part[is_new] = np.arange(count, count + len(found[-1]))
        part[~is_new] = positions[part[~is_new]]
        count += len(found[-1])
    return np.concatenate(found), positions


def distinct_values_scratch(count: int) -> int:
    """The bytes that `distinct_values` works in: the order of the values, the sort's own buffer, and one block."""
    return 16 * count + 48 * largest_block(count)


def _first_appearances(values: Array) -> Array:
    """For each element, the index of the first one that equals it."""
    order = sortable(values).argsort(kind="stable")  # equal values are then a run, led by their first appearance
    firsts = np.empty(len(values), np.int64)
    leader = order[:1]
    for block in blocks(len(values)):
        indices = np.concatenate([leader, order[block]])  # the last block's final run may go on in this one
        ordered = values[indices]
        run_starts = np.where(_same(ordered[1:], ordered[:-1]), 0, np.arange(1, len(indices)))
        leaders = indices[np.maximum.accumulate(run_starts)]
        firsts[order[block]], leader = leaders, leaders[-1:]
    return firsts


def absent_from(values: Array, others: Array) -> Array:
    """Where a vector's elements equal none of `others`."""
    absent, ordered = np.ones(len(values), bool), np.sort(sortable(others))
    for block in blocks(len(values) if len(others) else 0):
        keys = sortable(values[block])
        absent[block] = ordered.take(ordered.searchsorted(keys), mode="clip") != keys
    return absent


def _same(first: Array, second: Array) -> Array:
    """Where two arrays are equal, or both NaN."""
    return np.asarray((first == second) | ((first != first) & (second != second)))


def sortable(x: Array) -> Array:
    """NumPy sorts NaN last only in its own float dtypes, so bfloat16 is widened."""
    return x.astype(np.float32) if dtypes.name_of(x.dtype) == "bfloat16" else x


def reversed_keys(keys: Array) -> Array:
    """Keys that sort in the opposite order, but with NaN still last. No integer overflows, and twice undoes it."""
    return -keys if keys.dtype.kind == "f" else ~keys
