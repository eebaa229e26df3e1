"""What a tensor cannot do, and how it behaves among Python's and other libraries' objects."""

import operator

import numpy as np
import pandas as pd
import pytest

import opwire as ow

X = ow.Placeholder("x", "float64", (2,))
TENSORS = [X, ow.Stored("t"), ow.Equals(X, 99), ow.TopK(X, 1)[1]]


@pytest.mark.parametrize(
    ("use", "way"),
    [
        (lambda x: np.dot(x, x), "the @ operator"),
        (np.argmax, r"x\.argmax"),
        (np.shape, r"x\.shape"),
        (lambda x: np.stack([x, x]), r"opwire\.Stack"),
        (lambda x: np.where(x, 1, 2), r"opwire\.Select"),
        (np.fft.fft, "opwire's ops"),
        (np.asarray, "with run"),
        (lambda x: np.array([x, x]), "with run"),
        (lambda x: np.ones(3)[x], "with run"),
        (bool, "Select"),
        (lambda x: 0 < x < 1, r"& \| ~"),
        (lambda x: max(x, 0), "Select"),
        (int, "astype"),
        (float, "astype"),
        (len, r"x\.shape\[0\]"),
        (lambda x: operator.setitem(x, slice(1), 0), "ScatterNdUpdate"),
    ],
)
def test_what_cannot_work_names_the_way(use, way):
    for tensor in TENSORS:
        with pytest.raises(TypeError, match=way) as caught:
            use(tensor)
        assert isinstance(caught.value, ow.InvalidArgument)


def test_a_ufunc_is_refused():
    with pytest.raises(TypeError, match="does not support ufuncs"):
        np.exp(X)


def test_only_an_op_is_iterable_and_gives_its_outputs():
    placeholder, stored, op, output = TENSORS
    assert list(op) == [op]
    for tensor in placeholder, stored, output:
        with pytest.raises(TypeError, match="Unstack"):
            list(tensor)


def test_equality_is_still_identity():
    op, twin = X + 1, X + 1
    assert (op == op, op == twin, op != twin, np.ones(2) == op) == (True, False, True, False)
    assert len({op, twin, op}) == 2
    assert {X: 1, op: 2}[op] == 2
    assert [np.ones(2), twin, op].index(op) == 2


@pytest.mark.parametrize("kind", [np.array, pd.Series, list, lambda values: np.int64(values[0])])
@pytest.mark.parametrize("name", ["mul", "floordiv", "mod", "pow", "and_", "or_", "xor", "lt", "le", "gt", "ge"])
def test_data_on_the_left_builds_an_op(kind, name):
    function, left, right = getattr(operator, name), kind([7, 2]), np.array([3, 2])
    expected = function(np.asarray(left), right)
    np.testing.assert_array_equal(ow.run(function(left, ow.StopGradient(right))), expected, strict=True)


def test_a_masked_array_on_the_left_leaves_arithmetic_to_the_tensor():
    assert ow.run(np.ma.array([7, 2]) * ow.Neg([3, 2])).tolist() == [-21, -4]
