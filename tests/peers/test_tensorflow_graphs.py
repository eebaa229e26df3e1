"""The frozen graphs with which Deeplearning4j tests its own import (Konduit's test resources, Apache-2.0). They are
outside data, kept beside the checkout and not in it."""

import gzip
from pathlib import Path

import msgpack
import numpy as np
import pytest
import tensorflow as tf

import opwire
from tests.support.servers import unpacked

FILE = Path(__file__).parents[3] / "shared" / "cases" / "tensorflow_graphs.msgpack.gz"

pytestmark = pytest.mark.skipif(not FILE.exists(), reason="the folder of outside cases is not beside the checkout")


def as_given(graph):
    return {}


def with_variables_fed(graph):
    """Make a placeholder of each frozen variable, so that the ops are not just computed while importing."""
    names, feeds = {node.name for node in graph.node}, {}
    for node in graph.node:
        if node.op == "Const" and f"{node.name}/read" in names:
            feeds[node.name] = tf.make_ndarray(node.attr.pop("value").tensor)
            node.op = "Placeholder"
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(feeds[node.name].shape).as_proto())
    return feeds


def agrees(result, expected):
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(result.astype(float), expected.astype(float))  # some were recorded through float64
    rtol, atol = (1e-2, 1e-3) if expected.itemsize == 2 else (1e-4, 1e-5)
    return np.allclose(result.astype(float), expected.astype(float), rtol, atol, equal_nan=True)


def outcome(case, form):
    """`passes`, `wrong`, or the message with which the import is refused."""
    graph = tf.compat.v1.GraphDef.FromString(case["graph"])
    feeds = {name.removesuffix(":0"): unpacked(tensor) for name, tensor in case["feeds"].items()} | form(graph)
    try:
        outputs = opwire.from_tensorflow(graph, list(case["outputs"]))
    except opwire.OpwireError as error:
        return str(error)
    results = opwire.run(list(outputs.values()), feeds=feeds, backend="numpy")
    return "passes" if all(map(agrees, results, map(unpacked, case["outputs"].values()))) else "wrong"


@pytest.mark.parametrize(("form", "passing"), [(as_given, 627), (with_variables_fed, 627)])
def test_each_graph_gives_its_recorded_outputs_or_is_refused_by_name(form, passing):
    outcomes = {case["name"]: outcome(case, form) for case in msgpack.unpackb(gzip.decompress(FILE.read_bytes()))}
    others = {name: text for name, text in outcomes.items() if text != "passes"}
    assert {name: text for name, text in others.items() if "unsupported node types: " not in text} == {}
    assert len(outcomes) - len(others) == passing
