"""Inputs that have a default, and inputs that nothing uses, in this process and on a server."""

import httpx
import numpy as np
import onnx
import pytest

import opwire
from opwire import Placeholder, from_onnx
from tests.support.models import import_model, onnx_model

BIAS = np.array([1, 2], np.float32)


def biased():
    return onnx_model("(int64[N] unused, float[N] x, float[M] bias) => (y)", "y = Add(x, bias)", bias=BIAS)


@pytest.mark.parametrize("where", ["here", "sent", "saved"])
def test_a_default_gives_way_to_a_feed(client, where):
    model = from_onnx(biased())
    assert list(client.put_graph("biased", model)["inputs"]) == list(model.inputs) == ["unused", "x", "bias"]
    run = {
        "here": lambda **feeds: opwire.run(model["y"], feeds=feeds),
        "sent": lambda **feeds: client.run(model["y"], feeds=feeds),
        "saved": lambda **feeds: client.run_graph("biased", feeds)["y"],
    }[where]
    assert run(x=[10, 20]).tolist() == [11, 22]
    assert run(x=[10, 20, 30], bias=[5], unused=[0, 0, 0]).tolist() == [15, 25, 35]
    with pytest.raises(opwire.InvalidArgument, match="'x'"):
        run(bias=[5])


def test_a_gradient_holds_for_the_default_and_for_a_feed():
    gradient = opwire.grad(from_onnx(biased())["y"], Placeholder("bias", "float32", (None,)))
    assert opwire.run(gradient, feeds={"x": [1, 2]}).tolist() == [1, 1]
    assert opwire.run(gradient, feeds={"x": [1, 2, 3], "bias": [0]}).tolist() == [3]


def test_a_large_default_is_stored_by_the_command(server, client, tmp_path):
    table = np.arange(2000, dtype=np.float32)
    signature = "(int64[N] ids, float[M] table, float unused) => (y)"
    onnx.save(onnx_model(signature, "y = Gather(table, ids)", table=table), tmp_path / "m.onnx")
    for _ in range(2):
        import_model(server, "defaulted", tmp_path / "m.onnx")
    assert [x["shape"] for x in client.tensors() if x["name"].startswith("defaulted.")] == [[2000]]
    assert client.run_graph("defaulted", {"ids": [1999], "unused": 0})["y"].tolist() == [1999]
    assert client.run_graph("defaulted", {"ids": [1], "table": [5, 6]})["y"].tolist() == [6]


def test_before_ir_version_4_an_initializer_is_a_constant():
    model = biased()
    model.ir_version = 3
    assert list(from_onnx(model).inputs) == ["unused", "x"]


def test_a_default_that_sets_a_rank_is_fixed_with_a_warning():
    model = onnx_model("(float[2] x, int64[N] shape) => (y)", "y = Reshape(x, shape)", shape=np.array([2, 1]))
    with pytest.warns(UserWarning, match=r"\['shape'\] take no feed"):
        imported = from_onnx(model)
    assert list(imported.inputs) == ["x"]
    assert opwire.run(imported["y"], feeds={"x": [1, 2]}).tolist() == [[1], [2]]


def test_an_unused_input_may_have_any_type():
    assert list(from_onnx(onnx_model("(float x, string[1] text) => (y)", "y = Neg(x)")).inputs) == ["x"]


@pytest.mark.parametrize(
    ("defaults", "message"),
    [
        ({"one": "one"}, "'one' is not an open input"),
        ({"x": "x"}, "'x' is not an input that has data"),
        ({"x": "absent"}, "'absent' is not an input that has data"),
        ({"x": "one"}, "its default has"),
        ({"x": 1}, "expected a string"),
    ],
)
def test_a_bad_default_is_refused_when_the_graph_is_saved(server, defaults, message):
    graph = {"inputs": {"x": {"dtype": "int64", "shape": [None]}, "one": 1}, "outputs": ["x"], "defaults": defaults}
    reply = httpx.put(f"{server.url}/graphs/bad-default", json=graph)
    assert reply.status_code == 422
    assert message in reply.text
