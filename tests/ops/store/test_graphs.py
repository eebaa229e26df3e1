"""A saved graph, through its file."""

import pytest

from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.untyped import from_python
from opwire_ops.graph import registry
from opwire_ops.store.graphs import SavedGraph
from opwire_ops.store.layout import GRAPH
from opwire_ops.wire.graphs import GraphDefinition
from opwire_ops.wire.linking import Node
from tests.ops.store.driver import put_file


def save(store, descriptor, inputs, output):
    node = Node("y", registry.find(descriptor.pop("name")), descriptor, inputs)
    saved = SavedGraph.of(GraphDefinition({"x": from_python([[1.0]])}, [node], [output], {}, "auto", None, {}))
    put_file(store, GRAPH, "g", b"".join(saved.file_contents()))


def test_a_float_argument_may_be_written_as_an_integer_of_over_64_bits(store):
    save(store, {"name": "matmul", "t_args": [10**20]}, ["x", "x"], "y")
    (product,) = store.maps.graphs.get("g").computation.graph.outputs
    assert product.alpha == 1e20


@pytest.mark.parametrize(
    ("op", "field", "value"),
    [
        ({"name": "matmul", "i_args": [0, 0, True]}, "transpose_z", 1),
        ({"name": "mergemaxindex", "i_args": ["LONG"]}, "dtype", 10),
    ],
)
def test_an_i_arg_that_is_no_integer_is_saved_if_its_op_takes_it(store, op, field, value):
    save(store, op, ["x", "x"], "y")
    (node,) = store.maps.graphs.get("g").computation.graph.outputs
    assert getattr(node, field) == value


def test_an_index_of_over_64_bits_is_refused_in_a_node_that_never_runs(store):
    with pytest.raises(InvalidArgument, match=r"^node 'y': gather: indices: expected a 64-bit integer"):
        save(store, {"name": "gather", "i_args": [0, 10**20]}, ["x"], "x")
