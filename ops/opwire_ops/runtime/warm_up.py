"""Compiling kernels ahead of their use. `python -m opwire_ops.runtime.warm_up` fills the disk cache.

A kernel is compiled by running a tiny op that uses it. With a process id as its argument, this module is that
process's second compiler, and stops if that process dies.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.gather import RowGather
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.catalog.reduce.base import KernelReduce
from opwire_ops.catalog.scatter import TableScatter
from opwire_ops.catalog.segment import SegmentReduction
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.op import Op
from opwire_ops.kernels import jit, threads
from opwire_ops.reference.reductions import Fold, Reduction
from opwire_ops.runtime.chains import Chain
from opwire_ops.runtime.local import run
from opwire_ops.runtime.planning import Plan, Step
from opwire_ops.tables import compiling

# Some kernels: a function that calls them or makes ops that do, and the dtype of the one element that it is given.
KernelSet: TypeAlias = tuple[Callable[[Array], list[Op] | None], str]

_compiled: set[KernelSet] = set()


def _locating(index: Array) -> list[Op]:
    """A kernel reads plain indices itself, but not those of an inner axis. This many also start the helpers."""
    return [ops.Gather([[0.0, 0.0]], np.broadcast_to(index, threads.GRAIN), axis=1)]


def _taking(word: Array) -> list[Op]:
    return [ops.Gather(word, [0])]


def _putting(word: Array) -> list[Op]:
    return [ops.ScatterUpdate(word, [0], word)]


def _folding(x: Array, reduce: Callable[..., Op] = ops.UnsortedSegmentMax, height: int = 1) -> list[Op]:
    """Short rows are sorted as words, of a size that depends on their width, and fused ones are checked first."""
    rows = [np.broadcast_to(x, (1, width)) for width in (1, 2, 4, 8)]
    return [reduce(each, [0], height) for each in (*rows, ops.Gather(np.broadcast_to(x, (1, 9)), [0]))]


def _summing(x: Array, reduce: Callable[..., Op] = ops.UnsortedSegmentSum) -> list[Op]:
    """A sum's loop depends on its sizes: these take bags, stretches, a sort by row and tiles."""
    wide = np.broadcast_to(x, (1, 16))
    return [reduce(x, [0], 1), reduce(x, [0], 2), reduce(wide, [0], 1 << 10), *_folding(x, reduce, 2 * threads.GRAIN)]


def _weighting(x: Array) -> list[Op]:
    rows = ops.Gather(np.broadcast_to(x, (1, 9)), [0])
    return [ops.UnsortedSegmentSum(ops.Multiply(rows, x.reshape(1, 1)), [0], 1)]


def _averaging(x: Array) -> list[Op]:
    return _summing(x, ops.UnsortedSegmentMean)


def _sharing_ties(x: Array) -> list[Op]:
    return [ops.UnsortedSegmentMaxBp(x, [0], x, 1), *_folding(x)]


def _multiplying_others(x: Array) -> list[Op]:
    return [ops.UnsortedSegmentProdBp(x, [0], x, 1)]


def _merging(x: Array) -> list[Op]:
    return [ops.MergeAddOp(x), ops.MergeAvg(x)]


def _ranking(x: Array) -> list[Op]:
    return [ops.MergeMaxIndex(x), ops.MergeMaxIndex(x, dtype=10)]


def _digamma(x: Array) -> list[Op]:
    return [ops.Digamma(x)]


def _interpreting(x: Array) -> list[Op]:
    return [ops.Neg(x)]


def _reducing(x: Array) -> list[Op]:
    return [ops.ReduceSum(x), ops.ArgMax(x)]


def _normalizing(x: Array) -> list[Op]:
    return [ops.Softmax(x), ops.LogSoftmax(x), ops.Standardize(x)]


def _choosing_largest(x: Array) -> list[Op]:
    return [ops.TopK(x, 1)]


def _multiplying(x: Array) -> list[Op]:
    return [ops.Matmul(np.broadcast_to(x, (2, 1)), np.broadcast_to(x, (1, 64)))]


_WORDS = ("uint8", "uint16", "uint32", "uint64")  # rows are copied as words, whatever their dtype
_FOR_FLOATS = (_summing, _folding, _sharing_ties, _multiplying_others, _merging, _ranking, _digamma)
_FOR_TABLES: dict[type[Op], Callable[[Array], None]] = {
    ops.TableLookup: compiling.looking_up,
    ops.TablePool: compiling.pooling,
    ops.TableSearch: compiling.searching,
}
_COMMON: list[KernelSet] = [
    *((_locating, index) for index in ("int64", "int32")),
    *((_taking, word) for word in _WORDS),
    *((_putting, word) for word in _WORDS[2:]),
    *((kernels, dtype) for dtype in ("float32", "float64") for kernels in _FOR_FLOATS),
    *((kernels, "int64") for kernels in (_summing, _folding, _merging)),  # what a JSON body often has
    *((kernels, "float32") for kernels in (_reducing, _normalizing, _choosing_largest, _multiplying, _interpreting)),
]


def kernels_for(plan: Plan) -> set[KernelSet]:
    """The kernels that the plan may call, whichever loops its data leads to."""
    return {kernels for step in plan.all_steps() if step.on_numba for kernels in _kernels_of(step)}


def uncompiled(kernel_sets: set[KernelSet]) -> set[KernelSet]:
    return kernel_sets - _compiled


def _kernels_of(step: Step) -> list[KernelSet]:
    node, operands = step.node, list(zip(step.node._operands, step.specs, strict=True))
    dtype = next((spec.dtype for operand, spec in operands if operand.role.shared), "float64")
    indices = [(_locating, spec.dtype) for operand, spec in operands if operand.role.kind == "index"]
    words = [word for word in _WORDS if dtypes.NUMPY[word].itemsize >= dtypes.NUMPY[dtype].itemsize]
    indexing: list[KernelSet] = [*indices, *((_taking, word) for word in words)]
    reduction: Reduction | None = getattr(node, "_reduction", None)
    if for_tables := _FOR_TABLES.get(type(node)):
        return [(for_tables, dtype)]
    if isinstance(node, RowGather):
        return indexing
    if step.fused:
        return [(_weighting, dtype)]
    if isinstance(node, TableScatter):
        return indexing + ([(_folding, dtype)] if reduction else [(_putting, word) for word in words])
    if isinstance(node, ops.ScatterNd):
        return [*indexing, (_summing, dtype)]
    if isinstance(node, ops.MergeMaxBp):
        return [*indexing, (_sharing_ties, dtype)]
    if reduction and isinstance(node, SegmentReduction):
        adding = _summing if reduction.dtype(dtype) == dtype else _averaging  # a mean of integers is a float
        return [*indexing, (adding if reduction.fold is Fold.ADD else _folding, dtype)]
    if reduction and indices:  # a segment reduction's gradient
        spreading = _sharing_ties if reduction.selects else _multiplying_others
        return indexing if reduction.fold is Fold.ADD else [*indexing, (spreading, dtype)]
    if isinstance(node, ops.MergeMaxIndex):
        return [(_ranking, dtype)]
    if isinstance(node, Chain | Interpreted):
        return [(_interpreting, "float32")]  # one kernel serves both dtypes
    if isinstance(node, KernelReduce):
        return [(_reducing, dtype)]
    if isinstance(node, ops.Softmax | ops.LogSoftmax | ops.Standardize | ops.LayerNorm):
        return [(_normalizing, dtype)]
    if isinstance(node, ops.Matmul):
        return [(_multiplying, dtype)]
    if isinstance(node, ops.TopK):
        return [(_choosing_largest, dtype)]
    if isinstance(node, ops.Digamma):
        return [(_digamma, dtype)]
    return [(_merging, dtype)] if reduction else []


def compile_kernels(kernels: KernelSet) -> None:
    """Compiles them, or loads them from the disk cache, unless that is done."""
    if kernels not in _compiled:
        make_ops, dtype = kernels
        run(make_ops(np.ones(1, dtypes.NUMPY[dtype])) or [], backend="numba")
        _compiled.add(kernels)


def warm_up() -> None:
    """Compiles the kernels for float32 and float64 data, and int32 and int64 indices."""
    compile_kernels(_COMMON[0])
    cache_is_cold = bool(jit.saved)
    with _second_compiler() if cache_is_cold and threads.count() > 1 else nullcontext():
        for kernels in _COMMON:
            compile_kernels(kernels)


@contextmanager
def _second_compiler() -> Iterator[None]:
    """Numba compiles on one core. Another process fills the cache from the other end, until the two meet."""
    command = [sys.executable, "-P", "-m", "opwire_ops.runtime.warm_up", str(os.getpid())]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def _compile_for(parent: int) -> None:
    for kernels in reversed(_COMMON):
        if os.getppid() == parent:
            compile_kernels(kernels)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        _compile_for(int(sys.argv[1]))
    else:
        warm_up()
