import numpy as np
import pandas as pd
import pytest
from numpy import s_

import opwire as ow
from opwire import Placeholder, Stored, run

X = np.arange(120.0).reshape(2, 3, 4, 5)
OPEN = Placeholder("x", "float64", [None] * 4)
MASK = X[0, :, :, 0] % 3 == 0


@pytest.mark.parametrize(
    "index",
    [
        (),
        ...,
        None,
        s_[1, ...],
        s_[-(10**30) : 10**30 : 10**30],
        s_[..., 9:-9:-2],
        s_[np.int8(1), np.uint64(2) :],
        s_[:, 1, [0, 2]],
        s_[1, :, [0, 2]],
        s_[:, :, 1, ..., [0, 2]],  # an ellipsis of no axes parts them too
        s_[:, 1, None, [[0], [2]]],
        s_[..., [True, False, True, False], 1],
        s_[:, MASK],
        s_[1, MASK, ::-1],
        s_[:, MASK, None, 2],
        s_[..., True],
        s_[0, :, False],
        s_[:, (2, 0)],
        s_[:, range(2)],
        [],
        X > 50,
        pd.Series([1, 0]),
    ],
    ids=lambda index: " ".join(repr(index).split())[:50],
)
def test_an_index_takes_numpys_values_and_sends_the_gradient_back_to_them(index):
    expected, gradient = X[index], np.zeros_like(X)
    np.add.at(gradient, index, expected)
    y = OPEN[index]
    found = run([y, ow.grad(y, OPEN, expected)], feeds={"x": X})
    np.testing.assert_array_equal(found[0], expected, strict=True)
    np.testing.assert_array_equal(found[1], gradient, strict=True)


def test_integers_and_bounds_may_be_scalar_tensors():
    i = Placeholder("i", "int32", ())
    found = run([OPEN[i], OPEN[i, : i + 1, [0, 3], -i], OPEN[..., ::-i]], feeds={"x": X, "i": 1})
    for each, expected in zip(found, [X[1], X[1, :2, [0, 3], -1], X[..., ::-1]], strict=True):
        np.testing.assert_array_equal(each, expected, strict=True)


def test_an_array_alone_is_a_gather_which_needs_no_spec_and_no_copy_of_the_table():
    table, ids = Stored("table"), np.array([3, 1])
    assert isinstance(table[ids], ow.Gather)
    assert table[..., ids].data is table
    assert OPEN[ids, :].data is OPEN


def test_a_bare_integer_is_an_outputs_number():
    top = ow.TopK([[3.0, 9.0, 5.0]], 2)
    found = run([top[1], top[np.int64(1)][0, ...], top[0, ...]])
    assert [each.tolist() for each in found] == [[[1, 2]], [1, 2], [9, 5]]
    for tensor in OPEN, Stored("t"), top[1], top:
        with pytest.raises(ow.OpwireError, match=r"write x\[3, \.\.\.\]"):
            tensor[3]


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (s_[[0], [1]], ow.InvalidArgument, "one array, got 2: use GatherNd"),
        (s_[..., 0, ...], ow.InvalidArgument, "only one"),
        (s_[1.5:], ow.InvalidArgument, "bounds are integers.*1.5"),
        (1.0, ow.InvalidArgument, "got float64 of shape"),
        ("a", ow.InvalidArgument, "got 'a'"),
        (s_[::0], ow.InvalidArgument, r"strides\[0\] is 0"),
        (s_[:, 3], ow.IndexOutOfRange, "index 3 is out of range for axis 1"),
        ([2], ow.IndexOutOfRange, "2"),
        (s_[:, :, :, :, :], ow.ShapeMismatch, "for 5 axes"),
        (s_[[0], :, :, :, :], ow.ShapeMismatch, "for 5 axes"),
        ([True], ow.ShapeMismatch, r"mask.*\[1\].*\[2\]"),
        ([True, False, False], ow.ShapeMismatch, r"mask.*\[3\].*\[2\]"),
        (np.zeros((3, 2), bool), ow.ShapeMismatch, r"\[3, 2\].*\[2, 3\]"),
    ],
)
def test_a_bad_index_is_refused(index, error, message):
    with pytest.raises(error, match=message):
        run(OPEN[index], feeds={"x": X})
