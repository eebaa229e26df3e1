"""The nine kernel workloads, and the variants of each that show whether its speed is general."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import scipy.sparse
import scipy.special

import opwire
from opwire_ops.core.dtypes import Array

ZIPF = 1.1  # the exponent of skewed ids: the commonest takes about a seventh of the positions
ALIGNMENT = 64  # bytes, as the peers align their own tensors. NumPy promises 16, and a row then spans one line more


@dataclass(frozen=True)
class Variant:
    name: str = "full size"
    scale: float = 1  # of the positions and of the table's rows alike
    ids: Literal["uniform", "Zipf", "sorted"] = "uniform"
    width: int = 64
    dtype: str = "float32"
    negative: bool = False

    def size(self, count: int) -> int:
        return round(count * self.scale)


@dataclass(frozen=True)
class Job:
    """One workload's data. Each module of `libraries` has a function called `kind`, which takes `arguments`."""

    kind: str
    arguments: tuple[Any, ...]
    build: Callable[[], opwire.Op]
    exact: Callable[[], Array]  # in float64, from NumPy and SciPy
    bytes_read: int

    def run(self) -> Any:
        return opwire.run(self.build())


@dataclass(frozen=True)
class Workload:
    name: str
    make: Callable[[Variant], Job]
    extra: tuple[Variant, ...] = ()

    def variants(self) -> Iterator[Variant]:
        yield from (Variant("ten times", scale=10), FLOAT64, *self.extra)


TENTH = Variant("a tenth", scale=0.1)
FLOAT64 = Variant("float64", dtype="float64")
NEGATIVE = Variant("half negative", negative=True)
_ORDERS = (Variant("Zipf", ids="Zipf"), Variant("sorted", ids="sorted"))
_ROWS = (*_ORDERS, *(Variant(f"width {width}", width=width) for width in (1, 3, 384)))

_random = np.random.default_rng(0)


def _aligned(array: Array) -> Array:
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, offset=-memory.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy


def _data(variant: Variant, *shape: int) -> Array:
    values = _random.random(shape, np.result_type(variant.dtype, np.float32))
    values -= 0.5
    return _aligned(values.astype(variant.dtype, copy=False))


def _ids(variant: Variant, height: int, count: int) -> Array:
    if variant.ids == "Zipf":
        weights = np.arange(1, height + 1) ** -ZIPF
        return _aligned(_random.choice(height, count, p=weights / weights.sum()))
    ids = _random.integers(height, size=count)
    return _aligned(np.sort(ids) if variant.ids == "sorted" else ids)


def _sums(data: Array, sources: Array, targets: Array, height: int, weights: Array | None = None) -> Array:
    """The table whose row `targets[i]` has `weights[i] * data[sources[i]]` added to it."""
    weights = np.ones(len(sources)) if weights is None else weights.astype(float)
    matrix = scipy.sparse.coo_array((weights, (targets, sources)), (height, len(data)))
    return np.asarray(matrix @ data.astype(float)).reshape(height, *data.shape[1:])


def _pooled(data: Array, sources: Array, bags: Array, count: int) -> Array:
    roots = np.sqrt(np.maximum(np.bincount(bags, minlength=count), 1))
    return np.asarray(_sums(data, sources, bags, count).T / roots).T


def _sqrt_n(positions: int, segments: int, rows: bool, variant: Variant) -> Job:
    positions, segments = variant.size(positions), variant.size(segments)
    data = _data(variant, positions, variant.width) if rows else _data(variant, positions)
    ids = _ids(variant, segments, positions)
    return Job(
        "sqrt_n",
        (data, ids, segments, variant.ids == "sorted"),
        partial(opwire.UnsortedSegmentSqrtN, data, ids, segments),
        lambda: _pooled(data, np.arange(positions), ids, segments),
        data.nbytes + ids.nbytes,
    )


def _tuples(rows: bool, variant: Variant) -> tuple[tuple[int, int], Array, Array]:
    """A table's shape, and positions in it: as flat numbers, and as index tuples."""
    if rows:
        shape = variant.size(200_000), variant.width
        flat = _ids(variant, shape[0], variant.size(100_000))
        return shape, flat, flat.reshape(-1, 1)
    shape = variant.size(2000), 2000
    flat = _ids(variant, shape[0] * shape[1], variant.size(1_000_000))
    return shape, flat, _aligned(np.stack(np.divmod(flat, shape[1]), axis=1))


def _scatter_nd(rows: bool, variant: Variant) -> Job:
    shape, flat, indices = _tuples(rows, variant)
    updates = _data(variant, len(flat), *shape[indices.shape[1] :])
    height = shape[0] if rows else shape[0] * shape[1]
    return Job(
        "scatter_nd",
        (indices, updates, shape),
        partial(opwire.ScatterNd, indices, updates, shape),
        lambda: _sums(updates, np.arange(len(flat)), flat, height).reshape(shape),
        indices.nbytes + updates.nbytes,
    )


def _gather_nd(rows: bool, variant: Variant) -> Job:
    shape, flat, indices = _tuples(rows, variant)
    data = _data(variant, *shape)
    return Job(
        "gather_nd",
        (data, indices),
        partial(opwire.GatherNd, data, indices),
        lambda: data[tuple(indices.T)],
        indices.nbytes + len(flat) * (data[0].nbytes if rows else data.itemsize),
    )


def _mergeadd(variant: Variant) -> Job:
    inputs = [_data(variant, variant.size(2_000_000)) for _ in range(8)]
    return Job(
        "mergeadd",
        tuple(inputs),
        partial(opwire.MergeAddOp, *inputs),
        lambda: sum(inputs[1:], inputs[0].astype(float)),
        8 * inputs[0].nbytes,
    )


def _digamma(variant: Variant) -> Job:
    x = _aligned(_random.uniform(0.01, 50, variant.size(4_000_000)).astype(variant.dtype))
    if variant.negative:
        x[(_random.random(x.size) < 0.5) & (x != np.rint(x))] *= -1  # a negative integer is a pole
    return Job("digamma", (x,), partial(opwire.Digamma, x), lambda: scipy.special.digamma(x.astype(float)), x.nbytes)


def _bags(variant: Variant) -> tuple[Array, Array, Array, int]:
    """A table, ids of its rows, the bag of each id, and the number of bags."""
    height, count = variant.size(200_000), variant.size(10_000)
    table, ids = _data(variant, height, variant.width), _ids(variant, height, height)
    return table, ids, _ids(replace(variant, ids="sorted"), count, height), count


def _pooling(variant: Variant) -> Job:
    table, ids, bags, count = _bags(variant)
    return Job(
        "pooling",
        (table, ids, bags, count),
        lambda: opwire.UnsortedSegmentSqrtN(opwire.Gather(table, ids), bags, count),
        lambda: _pooled(table, ids, bags, count),
        table.nbytes + ids.nbytes + bags.nbytes,
    )


def _summed_bags(dtype: str, weighted: bool, variant: Variant) -> Job:
    table, ids, bags, count = _bags(replace(variant, dtype=dtype))
    weights = _data(variant, len(ids)) if weighted else None

    def build() -> opwire.Op:
        rows = opwire.Gather(table, ids)
        return opwire.UnsortedSegmentSum(rows if weights is None else rows * weights[:, None], bags, count)

    return Job(
        "summed_bags",
        (table, ids, bags, count, weights),
        build,
        lambda: _sums(table, ids, bags, count, weights),
        table.nbytes + ids.nbytes + bags.nbytes,
    )


DIGAMMA = Workload("digamma, 4M in (0.01, 50)", _digamma)
POOLING = Workload("pooling, 200k ids x 64 into 10k sorted bags", _pooling, _ROWS)
WORKLOADS = (
    Workload("sqrt_n, 200k x 64 into 10k", partial(_sqrt_n, 200_000, 10_000, True), _ROWS),
    Workload("sqrt_n, 4M into 1k", partial(_sqrt_n, 4_000_000, 1000, False), _ORDERS),
    Workload("scatter_nd, 100k rows into 200k x 64", partial(_scatter_nd, True), _ROWS),
    Workload("scatter_nd, 1M scalars into 2000 x 2000", partial(_scatter_nd, False), _ORDERS),
    Workload("gather_nd, 1M scalars from 2000 x 2000", partial(_gather_nd, False), _ORDERS),
    Workload("gather_nd, 100k rows from 200k x 64", partial(_gather_nd, True), _ROWS),
    Workload("mergeadd, 8 x 2M", _mergeadd),
    DIGAMMA,
    POOLING,
)
SUMMED_BAGS = (
    Workload("pooled sums, float32", partial(_summed_bags, "float32", False)),
    Workload("pooled sums, float32 with weights", partial(_summed_bags, "float32", True)),
    Workload("pooled sums, float16", partial(_summed_bags, "float16", False)),
)
