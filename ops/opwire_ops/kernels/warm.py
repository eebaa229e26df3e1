"""Compiling the common signatures ahead of time. `python -m opwire_ops.kernels.warm` fills the disk cache."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.kernels import threads
from opwire_ops.local import run
from opwire_ops.op import Op


def warm() -> None:
    """Run each kernel on float32 and float64 data and int32 and int64 indices, and move every word size."""
    crowd = np.zeros(threads.GRAIN, np.int32)
    jobs: list[Op] = [ops.Gather(np.ones(1, f"u{size}"), crowd[:1]) for size in (1, 2, 4, 8)]
    for dtype in (np.float32, np.float64):
        x = np.ones(1, dtype)
        jobs += [
            ops.UnsortedSegmentSqrtN(x, [0], 1),
            ops.UnsortedSegmentSqrtN(np.ones(crowd.size, dtype), crowd, 1),
            ops.UnsortedSegmentMaxBp(x, [0], x, 1),
            ops.UnsortedSegmentProdBp(x, [0], x, 1),
            ops.ScatterUpdate(x, [0], x),
            ops.MergeAddOp(x),
            ops.MergeMaxIndex(x),
            ops.Digamma(x),
        ]
    jobs += [ops.UnsortedSegmentSum([1], [0], 1), ops.MergeAddOp([1])]  # whole numbers in a JSON body
    run(jobs, backend="numba")


if __name__ == "__main__":
    warm()
