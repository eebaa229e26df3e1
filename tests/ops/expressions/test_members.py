import copy
import pickle

import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, Stored, run

X = Placeholder("x", "float32", (None, 8))


def test_every_tensor_has_a_shape_a_dtype_and_a_rank():
    positions = ow.TopK(X, 3)[1]
    assert [(each.shape, each.dtype, each.ndim) for each in (X, X.T, positions, X.sum(), Stored("t", "int8", [2]))] == [
        ((None, 8), "float32", 2),
        ((8, None), "float32", 2),
        ((None, 3), "int64", 2),
        ((), "float32", 0),
        ((2,), "int8", 1),
    ]
    for unknown in Stored("t"), Stored("t") + 1, Stored("t").sum():
        assert (unknown.shape, unknown.dtype, unknown.ndim) == (None, None, None)


def test_a_field_wins_over_a_member():
    shape = [-1, 2]
    assert ow.Reshape(X, shape).shape is shape
    assert ow.Reshape(X, shape).ndim == 2
    assert ow.ZerosLike(X).dtype is None
    assert X.reshape(shape).shape == (None, 2)


def test_a_size_may_be_a_tensor_but_not_none():
    rows = ow.ShapeOf(X)[0, ...]
    found = run([X.reshape(rows, 2, -1), X.T.reshape(ow.ShapeOf(X))], feeds={"x": np.zeros((3, 8), np.float32)})
    assert [each.shape for each in found] == [(3, 2, 4), (3, 8)]
    with pytest.raises(ow.InvalidArgument, match="write -1"):
        X.reshape(X.shape[0], 2, 4)


def test_an_expression_waits_for_the_spec_of_a_stored_tensor(client):
    client.put("waited", np.array([[1.0, -2.0], [3.0, 4.0]]))
    table = Stored("waited")
    total = table[table > 0].sum().named("total")
    for each in total, pickle.loads(pickle.dumps(total)), copy.deepcopy(total):
        assert client.run(each) == 8
    assert client.run(ow.grad(total, table)).tolist() == [[1, 0], [1, 1]]
    assert client.infer(total) == [ow.Spec("float64", ())]
    with pytest.raises(ow.InvalidArgument, match="is on a server"):
        run(total)
    client.put_graph("waiting", {"total": total})
    client.put("waited", np.ones((3, 2)))
    assert client.run_graph("waiting")["total"] == 6
    client.delete_graph("waiting")
    client.delete("waited")


def test_a_sum_of_integers_does_not_truncate_floats_that_replace_them(client):
    total = client.put("replaced", np.array([100, 100], np.int8)).sum()
    assert client.run(total) == 200
    client.put("replaced", np.array([0.5, 0.5]))
    with pytest.raises(ow.DtypeMismatch, match="'replaced' has changed from int8"):
        client.run(total)
    client.delete("replaced")


def test_a_deep_chain_needs_no_recursion():
    y = X
    for _ in range(2000):
        y = y.max(0, keepdims=True)
    assert y.shape == (1, 8)
