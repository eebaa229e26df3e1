"""Graphs that read embedding tables."""

import numpy as np
import pytest

import opwire as ow
from tests.support.servers import refusal

KEYS = np.array([-1, 2**40, 5])


@pytest.fixture
def users(client):
    table = client.create_table("users", dim=3)
    table.upsert(KEYS[:2], [[1, 2, 3], [-4, 5, 0]])
    yield table
    client.delete_table("users")


def test_the_ops_give_what_the_methods_give(client, users, backend):
    offsets, weights, queries = [0, 1, 1], [2.0, 3.0, 4.0], np.eye(3)
    ops = [
        ow.TableLookup(users, KEYS.view(np.uint64)),
        ow.TablePool("users", KEYS, offsets, weights, "mean"),
        ow.TableSearch("users", queries, exclude=[-1], metric="l2"),
    ]
    expected = users.lookup(KEYS), users.pool(KEYS, offsets, weights, "mean"), users.search(queries, 10, "l2", [-1])
    for got, wanted in zip(client.run(ops, backend=backend), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    assert ops[0].infer() == client.infer(ow.TableLookup("users", KEYS)) == [ow.Spec("float32", (3, 3))]


def test_a_saved_graph_goes_from_keys_to_scores_and_follows_its_table(client, users):
    stored = client.put("users", np.float32([1, 1, 0]))  # a tensor may have a table's name
    keys = ow.Placeholder("keys", "int64", [None])
    found, scores = ow.TableSearch("users", ow.TableLookup("users", keys) * stored, k=3)
    client.put_graph("similar", {"found": found, "scores": scores})
    assert client.run_graph("similar", {"keys": [-1]})["scores"].tolist() == [[6, 5]]
    users.upsert([9], [[9, 9, 9]])
    assert client.run_graph("similar", {"keys": [-1]})["found"].tolist() == [[9, 2**40, -1]]
    client.delete_graph("similar")
    client.delete("users")


def test_quoted_keys_need_their_dtype_and_the_refusal_says_so(server, users):
    refused = server.post("/ops/table_lookup", {"table": "users", "keys": ["-1"]})
    assert '{"dtype": "int64", "data": [' in refused.json()["error"]
    found = server.post("/ops/table_lookup", {"table": "users", "keys": {"dtype": "int64", "data": ["-1"]}})
    assert found.json()["outputs"][0]["data"] == [1, 2, 3]


@pytest.mark.parametrize("by_name", [False, True])
def test_grad_reaches_the_looked_up_rows(client, users, by_name):
    rows = ow.TableLookup("users" if by_name else users, KEYS)
    pooled = ow.TablePool(rows, ow.Range(0, ow.Size(KEYS)), [0, 1])
    got, before = client.run(ow.grad((pooled * pooled).sum() / 2, rows)), users.lookup(KEYS)
    np.testing.assert_allclose(got, [before[0], *[before[1] + before[2]] * 2], rtol=1e-6)
    scores = ow.TableSearch(users, rows, k=1)[1]
    np.testing.assert_array_equal(client.run(ow.grad(scores, rows))[:2], before[:2])  # each is its own best match


def test_a_request_names_a_table_and_asks_for_the_gradient_of_its_rows(server, users):
    assert server.ask("/ops/table_lookup", {"table": "users", "keys": -1})["outputs"][0]["data"] == [1, 2, 3]
    graph = {
        "inputs": {"users": {"ref": "tables/users"}, "keys": {"dtype": "int64", "data": ["-1"]}},
        "nodes": [
            {"name": "rows", "op": {"name": "table_lookup"}, "inputs": ["users", "keys"]},
            {"name": "squares", "op": {"name": "square"}, "inputs": ["rows"]},
        ],
        "grad": {"of": "squares", "wrt": ["rows"]},
    }
    assert server.ask("/graph", graph)["outputs"][0]["data"] == [2, 4, 6]
    for change in {"outputs": ["users"]}, {"grad": {"of": "squares", "wrt": ["users"]}}:
        assert refusal(response := server.post("/graph", graph | change)) == (422, "invalid_argument")
        assert "is an embedding table, not a tensor" in response.text


def test_a_table_is_not_a_tensor_and_is_on_its_server(client, users):
    table, fed = ow.Stored("tables/users"), ow.Placeholder("x", "float32", [None, 3])
    for attempt in (
        lambda: client.run(ow.Gather(table, [0])),
        lambda: client.run(ow.Neg(fed), feeds={"x": table}),
        lambda: client.put_graph("never", {"y": ow.Neg(table)}),
    ):
        with pytest.raises(ow.InvalidArgument, match="is an embedding table, not a tensor"):
            attempt()
    with pytest.raises(ow.NotFound, match="no table 'user'"):
        client.run(ow.TableLookup("user", KEYS))
    with pytest.raises(ow.InvalidArgument, match="is on a server"):
        ow.run(ow.TableLookup(users, KEYS))
