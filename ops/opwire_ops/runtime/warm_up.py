"""Compiling the common signatures ahead of time. `python -m opwire_ops.runtime.warm_up` fills the disk cache.

With a process id as its argument, it is that process's second compiler, and stops if that process dies.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.graph.op import Op
from opwire_ops.kernels import jit, threads
from opwire_ops.runtime.local import run


def _samples() -> list[Op]:
    """Each kernel on float32 and float64 data and int32 and int64 indices, and a move of every word size."""
    samples: list[Op] = [ops.Gather(np.ones(1, f"u{size}"), np.zeros(1, np.int32)) for size in (1, 2, 4, 8)]
    for dtype in (np.float32, np.float64):
        x = np.ones(1, dtype)
        samples += [
            ops.UnsortedSegmentSum(x, [0], 1),  # as a run
            ops.UnsortedSegmentSum(x, [0], 2),  # as a stretch
            ops.UnsortedSegmentMaxBp(x, [0], x, 1),
            ops.UnsortedSegmentProdBp(x, [0], x, 1),
            ops.ScatterUpdate(x, [0], x),
            ops.MergeAddOp(x),
            ops.MergeMaxIndex(x),
            ops.Digamma(x),
        ]
    ids = np.arange(threads.GRAIN // 4)[::-1]
    sorted_by_row = ops.UnsortedSegmentSum(np.ones((ids.size, 8)), ids, ids.size)
    whole_numbers = [ops.UnsortedSegmentSum([1], [0], 1), ops.UnsortedSegmentSum([1], [0], 2), ops.MergeAddOp([1])]
    return [*samples, sorted_by_row, *whole_numbers]  # the last are what a JSON body often has


def warm() -> None:
    first, *rest = _samples()
    run(first, backend="numba")
    cache_is_cold = bool(jit.saved)
    with _second_compiler() if cache_is_cold and threads.count() > 1 else nullcontext():
        for sample in rest:
            run(sample, backend="numba")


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
    for sample in reversed(_samples()):
        if os.getppid() == parent:
            run(sample, backend="numba")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        _compile_for(int(sys.argv[1]))
    else:
        warm()
