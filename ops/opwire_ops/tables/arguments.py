"""The rules for the arguments of a table's methods. Shapes are checked apart from values, since inference has none."""

from typing import NamedTuple

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import Dim, Shape, agree, concrete, text
from opwire_ops.reference.blocks import blocks
from opwire_ops.reference.nearest import Matches, Metric
from opwire_ops.reference.reductions import MAX, MEAN, SQRT_N, SUM, Reduction
from opwire_ops.tables.choices import one_of, whole_number

MODES = {"sum": SUM, "mean": MEAN, "sqrt_n": SQRT_N, "max": MAX}
METRICS = {metric.name.lower(): metric for metric in Metric}


def pooled_bags(keys: Shape, offsets: Shape | None, weights: Shape | None, mode: str) -> Dim:
    """The number of bags that arguments of these shapes make, if they fit together."""
    if one_of("mode", mode, MODES) == "max" and weights is not None:
        raise InvalidArgument("mode is max, which takes no weights")
    if weights is not None:
        agree("weights", weights, keys, "like keys")
    if len(keys) != (2 if offsets is None else 1):
        raise ShapeMismatch(f"keys has shape {text(keys)}, expected rank 1 with offsets, or rank 2 without them")
    if offsets is not None and len(offsets) != 1:
        raise ShapeMismatch(f"offsets has shape {text(offsets)}, expected rank 1")
    return (keys if offsets is None else offsets)[0]


class Bags(NamedTuple):
    """What to pool. Bag `i` has the flat `keys` from `bounds[i]` to `bounds[i + 1]`. Weights are float64."""

    keys: Array
    bounds: Array
    weights: Array | None
    reduction: Reduction

    @classmethod
    def of(cls, keys: Array, offsets: Array | None = None, weights: Array | None = None, mode: str = "sum") -> "Bags":
        """Checks the arguments of `pool`, of which `keys` are int64 already."""
        pooled_bags(keys.shape, _shape(offsets), _shape(weights), mode)
        bounds = np.arange(len(keys) + 1) * keys.shape[1] if offsets is None else _bounds(offsets, len(keys))
        factors = None if weights is None else _converted("weights", weights, "float64").ravel()
        return cls(keys.ravel(), bounds, factors, MODES[mode])


def _bounds(offsets: Array, count: int) -> Array:
    if offsets.dtype.kind not in "iu" and offsets.size:
        raise DtypeMismatch(f"offsets must be integers, but these are {offsets.dtype}")
    if count and not offsets.size:
        raise InvalidArgument(f"offsets is empty, so the {count} key(s) are in no bag")
    if offsets.size and offsets[0]:
        raise InvalidArgument(f"offsets[0] = {offsets[0]}, but the first bag starts at 0")
    if (falls := np.flatnonzero(offsets[1:] < offsets[:-1]) + 1).size:
        raise InvalidArgument(f"offsets[{falls[0]}] = {offsets[falls[0]]} is less than the offset before it")
    if offsets.size and offsets[-1] > count:
        raise InvalidArgument(f"offsets[{len(offsets) - 1}] = {offsets[-1]} is past the end of the {count} key(s)")
    return np.append(offsets.astype(np.int64), count)


def check_search(queries: Shape, exclude: Shape | None, k: int, metric: str) -> None:
    """Raises unless arguments of these shapes fit together."""
    one_of("metric", metric, METRICS)
    whole_number("k", k, 0, 2**63 - 1)
    if not queries:
        raise ShapeMismatch("queries is a single number, expected a vector of the table's dim, or several")
    if exclude is not None and len(exclude) > 1:
        agree("exclude", exclude, (*queries[:-1], None), "for a list of keys for each query, or one list for all")


def check_width(queries: Shape, dim: Dim) -> None:
    agree("queries", queries, (*queries[:-1], dim), "for the table's dim")


class Queries(NamedTuple):
    """What to search for: float64 vectors, with one row of keys to leave out, or one row for each vector."""

    vectors: Array
    exclude: Array
    k: int
    metric: Metric

    @classmethod
    def of(cls, queries: Array, exclude: Array | None = None, k: int = 10, metric: str = "dot") -> "Queries":
        """Checks the arguments of `search`, of which `exclude` is int64 already."""
        check_search(queries.shape, _shape(exclude), k, metric)
        vectors = finite("queries", queries, "float64")
        if exclude is None or not exclude.size:
            return cls(vectors, np.empty((1, 0), np.int64), k, METRICS[metric])
        return cls(vectors, exclude.reshape(-1, *exclude.shape[-1:] or [1]), k, METRICS[metric])

    def results(self, matches: Matches, dtype: str) -> tuple[Array, Array]:
        """The keys and the scores of each vector's matches, as many as every vector has."""
        found = int((matches.merits > -np.inf).all(axis=0).sum())
        shape = concrete((*self.vectors.shape[:-1], found))
        keys, merits = (each[:, :found].reshape(shape) for each in matches)
        with np.errstate(over="ignore"):
            return keys.copy(), (np.sqrt(-merits) if self.metric is Metric.L2 else merits).astype(dtype)


def rows_for(keys: Array, label: str, values: Array, dim: int, dtype: str) -> Array:
    """`values` as a matrix of finite numbers in `dtype`, with a row for each key."""
    if keys.size or values.shape != (0,):  # an empty list cannot show its width
        agree(label, values.shape, (*keys.shape, dim), "for the shape of keys and the table's dim")
    return finite(label, values, dtype).reshape(keys.size, dim)


def finite(label: str, values: Array, dtype: str) -> Array:
    """`values` in `dtype`. Raises `InvalidArgument` if one is not finite there."""
    converted = _converted(label, values, dtype)
    if (position := first_non_finite(converted)) is not None:
        where = [int(i) for i in np.unravel_index(position, values.shape)]
        raise InvalidArgument(f"{label}{where} = {values.flat[position]}, expected a finite {dtype} value")
    return converted


def first_non_finite(values: Array) -> int | None:
    """The flat position of the first NaN or infinity in a contiguous array, if it has one."""
    flat = values.ravel()
    with np.errstate(invalid="ignore"):
        for block in blocks(flat.size, size=1 << 18):
            if not (is_finite := np.isfinite(flat[block])).all():
                return int(block.start + is_finite.argmin())
    return None


def _converted(label: str, values: Array, dtype: str) -> Array:
    """The values, contiguous and in a float dtype. Converting them in blocks needs no memory beside the result."""
    if values.dtype == bool:
        raise DtypeMismatch(f"{label} is bool, but its dtype must be numeric")
    if values.dtype == dtypes.NUMPY[dtype]:
        return np.asarray(values, order="C")
    flat, converted = values.ravel(), np.empty(values.size, dtypes.NUMPY[dtype])
    with np.errstate(all="ignore"):
        for block in blocks(values.size):
            converted[block] = dtypes.convert(flat[block].astype(np.float64, copy=False), dtype)
    return converted.reshape(values.shape)


def _shape(array: Array | None) -> Shape | None:
    return None if array is None else array.shape
