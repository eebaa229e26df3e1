import re

import numpy as np
import pytest

from tests.support.servers import JSON, MSGPACK, refusal


def node(name, op, *inputs, **arguments):
    return {"name": name, "op": {"name": op, **arguments}, "inputs": list(inputs)}


def chain(length):
    nodes = [node(f"n{i}", "multiply", f"n{i - 1}" if i else "x", "rate") for i in range(length)]
    last = f"n{length - 1}"
    inputs = {"x": [2.0], "rate": 1.0001}
    return {"inputs": inputs, "nodes": nodes[::-1], "outputs": [last], "grad": {"of": last, "wrt": ["x", "rate"]}}


@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_nodes_in_any_order_with_second_outputs_and_unused_nodes(server, media):
    body = {
        "inputs": {"x": [3.0, 9.0, 5.0], "labels": [10, 20, 30], "far": [99]},
        "nodes": [
            node("best", "gather", "labels", "top:1"),
            node("never run", "gather", "labels", "far"),
            node("top", "top_k", "x", i_args=[1]),
        ],
        "outputs": ["best", "top", "top:0", "far"],
    }
    reply = server.ask("/graph", body, media)
    assert (reply["names"], reply["backend"]) == (body["outputs"], "mixed")
    assert (reply["shapes"], reply["dtypes"]) == ([[1]] * 4, ["int64", "float64", "float64", "int64"])
    assert media == MSGPACK or [tensor["data"] for tensor in reply["outputs"]] == [[20], [9], [9], [99]]


def test_gradients_follow_the_outputs(server):
    body = {
        "inputs": {"table": [[1, 2], [3, 4]], "ids": [[1], [1], [0]], "seed": [[2, 4]], "bags": [0, 0, -1], "z": [1]},
        "nodes": [
            node("rows", "gather_nd", "table", "ids"),
            node("mean", "unsorted_segment_mean", "rows", "bags", i_args=[1]),
        ],
        "outputs": ["mean"],
        "grad": {"of": "mean", "wrt": ["rows", "table", "z"], "seed": "seed"},
    }
    reply = server.ask("/graph", body)
    assert reply["names"] == ["mean", "grad:rows", "grad:table", "grad:z"]
    assert [tensor["data"] for tensor in reply["outputs"]] == [[3, 4], [1, 2, 1, 2, 0, 0], [0, 0, 2, 4], [0]]


def test_infer_over_a_graph_with_no_data(server):
    specs = {"table": ("float16", [10**9, 64]), "ids": ("int64", [None, 1]), "bags": ("int32", [None])}
    body = {
        "inputs": {name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in specs.items()},
        "nodes": [node("rows", "gather_nd", "table", "ids"), node("sum", "segment_sum", "rows", "bags")],
        "outputs": ["sum"],
        "grad": {"of": "sum", "wrt": ["rows", "table"]},
    }
    reply = server.ask("/infer", body)
    assert (reply["shapes"], reply["dtypes"]) == ([[None, 64], [None, 64], [10**9, 64]], ["float16"] * 3)
    assert refusal(server.post("/graph", body)) == (422, "invalid_argument")


@pytest.mark.slow
def test_a_chain_at_the_limit_and_its_gradient(server):
    value, by_x, by_rate = (tensor["data"][0] for tensor in server.ask("/graph", chain(10_000))["outputs"])
    power = 1.0001**10_000
    np.testing.assert_allclose([value, by_x, by_rate], [2 * power, power, 20_000 * power / 1.0001], rtol=1e-11)
    response = server.post("/graph", chain(10_001))
    assert refusal(response) == (422, "invalid_argument")
    assert "10000" in response.json()["error"]


@pytest.mark.parametrize(
    ("nodes", "more", "message"),
    [
        ([node("a", "neg", "b"), node("b", "neg", "a")], {}, "cycle: '.' -> '.' -> '.'"),
        ([node("a", "neg", "a")], {}, "cycle"),
        ([node("a", "neg", "x"), node("a", "exp", "x")], {}, "'a' is a duplicate"),
        ([node("a", "neg", "x"), node("x", "exp", "a")], {}, "'x' is a duplicate"),
        ([node("a", "neg", "xs")], {}, r"node 'a' \(neg\): 'xs' is not the name of .* did you mean 'x'"),
        ([node("a", "neg", "x:1")], {}, "'x:1' does not exist"),
        ([node("b", "neg", "x")], {}, "outputs: 'a' is not the name"),
        ([node("a", "neg", "x", "x")], {}, "^node 'a': neg: got 2 input"),
        ([node("a", "neg", [1])], {}, "node 'a': inputs: expected a single value"),
        ([{"name": "a"}], {}, r"nodes\[0\]: the field 'op' is missing"),
        ([node("a", "neg", "x")], {"outputs": []}, "asks for nothing"),
        ([node("a", "neg", "x")], {"grad": {"of": "a", "wrt": ["y"]}}, "grad: 'y' is not the name"),
        ([node("a", "zeta", "x", "x")], {"grad": {"of": "a", "wrt": ["x"]}}, r"node 'a' \(zeta\): .* q only"),
    ],
)
def test_bad_graphs(server, nodes, more, message):
    response = server.post("/graph", {"inputs": {"x": [2.0]}, "nodes": nodes, "outputs": ["a"], **more})
    assert refusal(response) == (422, "invalid_argument")
    assert re.search(message, response.json()["error"])


@pytest.mark.parametrize(
    ("media", "body"),
    [
        (JSON, b'{"inputs":{"x":1,"x":2},"outputs":["x"]}'),
        (MSGPACK, b"\x82\xa6inputs\x82\xa1x\1\xa1x\2\xa7outputs\x91\xa1x"),
    ],
)
def test_an_input_that_is_given_twice(server, media, body):
    response = server.post("/graph", body, media)
    assert refusal(response) == (422, "invalid_argument")
    assert "'x' is a duplicate" in response.json()["error"]
