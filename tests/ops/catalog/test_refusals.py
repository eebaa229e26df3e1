"""Shapes and arguments that inference refuses, across the families."""

import math

import numpy as np
import pytest

import opwire
from opwire import run


@pytest.mark.parametrize(
    ("op", "error"),
    [
        (opwire.Add([1, 2], [1, 2, 3]), opwire.ShapeMismatch),
        (opwire.Reshape([1, 2, 3], [2, -1]), opwire.ShapeMismatch),
        (opwire.Reshape([], [0, -1]), opwire.ShapeMismatch),
        (opwire.Reshape([1], [-1, -1]), opwire.InvalidArgument),
        (opwire.Reshape([1], [1] * 33), opwire.InvalidArgument),
        (opwire.ExpandDims(np.ones([1] * 32), 0), opwire.InvalidArgument),
        (opwire.Squeeze([1, 2], 0), opwire.ShapeMismatch),
        (opwire.Permute([[1]], [0]), opwire.InvalidArgument),
        (opwire.ReduceSum([[1]], [0, -2]), opwire.InvalidArgument),
        (opwire.ReduceSum([1], 1), opwire.InvalidArgument),
        (opwire.BroadcastTo([1, 2], [3]), opwire.ShapeMismatch),
        (opwire.BroadcastTo(1, [2**30, 2**30]), opwire.TooLarge),
        (opwire.Concat([[1]], [1]), opwire.ShapeMismatch),
        (opwire.Range(0, 1, 0), opwire.InvalidArgument),
        (opwire.Range(0, math.inf), opwire.InvalidArgument),
        (opwire.Range(-1e308, 1e308, 1e-300), opwire.TooLarge),
        (opwire.Matmul([[1, 2]], [[1, 2]]), opwire.ShapeMismatch),
        (opwire.Matmul([1], [1], alpha=0.5), opwire.DtypeMismatch),
        (opwire.Matmul([1.0], [1.0], beta=1), opwire.InvalidArgument),
        (opwire.TopK([1], 2), opwire.InvalidArgument),
        (opwire.Select(np.ones(1), 1, 2), opwire.DtypeMismatch),
    ],
    ids=repr,
)
def test_refusals_name_the_op(op, error):
    with pytest.raises(error, match=f"^{op.op_name}: "):
        run(op)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: opwire.DynamicPartition([1], [0], 0), "num_partitions = 0"),
        (lambda: opwire.Split([1], num=-1), "num = -1"),
        (lambda: opwire.Unstack([1], num=5000), "num = 5000"),
        (lambda: opwire.LinSpace(0, 1, 2**62), f"num = {2**62}"),
    ],
)
def test_a_refused_count_is_named(build, cause):
    with pytest.raises(opwire.OpwireError, match=cause):
        run(build())
