"""A gradient over a stored tensor that has changed since is right, or an error that names the change."""

import numpy as np
import pytest

import opwire as ow
from opwire import Stored, grad

W = np.arange(12, dtype=np.float32)
CHANGES = [
    (W.reshape(4, 3), ow.ShapeMismatch, r"float32 of shape \[4, 3\]"),
    (W.astype(np.float64), ow.DtypeMismatch, r"float64 of shape \[12\]"),
    (W[0], ow.ShapeMismatch, r"float32 of shape \[\]"),
]


@pytest.mark.parametrize(("changed", "error", "now"), CHANGES)
@pytest.mark.parametrize("seed", [None, np.float32(1)])
def test_another_rank_or_dtype_is_named(client, changed, error, now, seed):
    typed, bare = client.put("assumed.w", W), Stored("assumed.w")
    built = grad(ow.ReduceMean(typed), typed, seed)
    client.put_graph("assumed.typed", {"slope": built})
    client.put_graph("assumed.bare", {"slope": grad(ow.ReduceMean(bare), bare, seed)})
    client.put("assumed.w", W[:8])
    assert client.run_graph("assumed.bare")["slope"].tolist() == client.run(built).tolist() == [1 / 8] * 8

    client.put("assumed.w", changed)
    message = rf"the stored tensor 'assumed.w' has changed from float32 of shape \[\?\] to {now}"
    for name in "assumed.typed", "assumed.bare":
        with pytest.raises(error, match=message):
            client.run_graph(name)
    with pytest.raises(error, match=message):
        client.run(built)
    with pytest.raises(error, match=message):  # when it is saved, or at the latest when it runs
        client.put_graph("assumed.late", {"slope": built}) and client.run_graph("assumed.late")


def test_a_second_derivative_is_checked_too(client):
    w = client.put("assumed.w", W[:4])
    second = grad(grad(ow.ReduceMean(w * w), w, seed=ow.ReduceSum(w)), w)  # of sum(w)^2 / 2
    assert client.run(second).tolist() == [6] * 4
    client.put("assumed.w", W[:4].reshape(2, 2))
    with pytest.raises(ow.ShapeMismatch, match="has changed"):
        client.run(second)


def test_a_vector_of_ids_may_change_its_length(client):
    ids, scale = client.put("assumed.ids", [1]), np.ones(1)
    client.put_graph("assumed.ids", {"slope": grad(ow.Gather(np.array([1.0, 2.0, 4.0]), ids) * scale, scale)})
    client.put("assumed.ids", [0, 1, 2])
    assert client.run_graph("assumed.ids")["slope"].tolist() == [7]


def test_only_the_length_of_index_tuples_is_assumed(client):
    table = np.ones((2, 2))
    tuples, bags = client.put("assumed.tuples", [[0, 1]]), client.put("assumed.bags", [0])
    pooled = ow.UnsortedSegmentSum(ow.GatherNd(table, tuples), bags, 1)
    client.put_graph("assumed.tuples", {"slope": grad(ow.ReduceMean(pooled), table)})
    client.put("assumed.tuples", [[0, 1], [1, 1]])
    client.put("assumed.bags", [0, 0])
    assert client.run_graph("assumed.tuples")["slope"].tolist() == [[0, 1], [0, 1]]
    client.put("assumed.tuples", [[0], [1]])
    with pytest.raises(ow.ShapeMismatch, match=r"'assumed.tuples' has changed from int64 of shape \[\?, 2\] to"):
        client.run_graph("assumed.tuples")


def test_the_grad_field_of_a_saved_graph_follows_every_change(server, client):
    client.put("assumed.w", W)
    graph = {
        "inputs": {"w": {"ref": "assumed.w"}},
        "nodes": [{"name": "mean", "op": {"name": "reduce_mean"}, "inputs": ["w"]}],
        "grad": {"of": "mean", "wrt": ["w"]},
    }
    server.http.put("/graphs/assumed.field", json=graph).raise_for_status()
    for value in W, *(changed for changed, _, _ in CHANGES):
        client.put("assumed.w", value)
        slope = client.run_graph("assumed.field")["grad:w"]
        np.testing.assert_array_equal(slope, np.full_like(value, 1 / value.size), strict=True)
