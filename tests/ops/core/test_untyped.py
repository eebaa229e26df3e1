"""Lists and numbers, and the rules by which an op's inputs get and share a dtype."""

import numpy as np
import pytest

import opwire as ow
from opwire import run

X = np.array([1.0, 2.0], np.float32)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (ow.Add(X, [1, 2]), "float32"),
        (ow.Add(np.int8(1), 2.0), "int8"),
        (ow.Add([1], [0.5]), "float64"),
        (ow.Add([1], []), "int64"),
        (ow.Add(np.uint64(0), [2**64 - 1]), "uint64"),
        (ow.Gather([True], [0.0]), "bool"),
        (ow.Gather(X, []), "float32"),
        (ow.Digamma(np.int8(1)), "float64"),
        (ow.Polygamma(np.int8(1), X), "float32"),
        (ow.Neg([np.float32(1), 2]), "float64"),
    ],
    ids=repr,
)
def test_untyped_values_take_the_dtype_that_the_op_needs(op, dtype):
    assert run(op).dtype == dtype


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ow.Add(X, np.ones(2)), "x is float32 but y is float64"),
        (ow.Add(np.int8(1), 0.5), "y: 0.5 is not exactly a value of dtype int8"),
        (ow.Add(np.int8(1), [128]), "128"),
        (ow.Add(np.uint8(1), -1), "-1"),
        (ow.Add(np.int64(1), [2**53 + 1, 1.0]), "not exactly"),
        (ow.Add(np.int64(1), float("nan")), "nan"),
        (ow.Neg([2**63]), "int64"),
        (ow.Neg([2**64]), "64 bits"),
        (ow.Add([True], [True]), "bool"),
        (ow.Add(X, [True, False]), "true and false"),
        (ow.Neg([1, True]), "mixed"),
        (ow.Neg([1, None]), "None"),
        (ow.Neg("one"), "'one'"),
        (ow.Neg([ow.Neg(1)]), "expected a number"),
        (ow.Neg(np.array([1j])), "complex128"),
        (ow.Gather(X, [0.5]), "indices: 0.5"),
        (ow.Gather(X, np.zeros(1)), "indices is float64"),
        (ow.Gather(X, [True]), "true and false"),
        (ow.ScatterDiv(np.ones(1, int), [0], [1]), "must be float"),
    ],
    ids=repr,
)
def test_dtype_mismatches(op, message):
    with pytest.raises(ow.DtypeMismatch, match=f"^{op.op_name}: .*{message}"):
        run(op)


@pytest.mark.parametrize("value", [[[1], [2, 3]], [[1], 2], [1, [2]], [[], [1]]])
def test_ragged_lists(value):
    with pytest.raises(ow.ShapeMismatch, match=r"^neg: x: the list is ragged"):
        run(ow.Neg(value))
