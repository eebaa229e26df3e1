"""Ops as the body of a request to `/graph` or `/infer`."""

from typing import Any

from opwire_ops.errors import InvalidArgument, OpwireError, show
from opwire_ops.graph import Graph
from opwire_ops.inference import Feeds, bind, require_feeds
from opwire_ops.spec import Known, Spec
from opwire_ops.tensors import Key, Output, TensorLike, key_of, read_data
from opwire_ops.untyped import Untyped
from opwire_ops.wire.writing import Payload, Piece, to_msgpack


def write_graph(graph: Graph, feeds: Feeds | None, *, values: bool, **rest: Any) -> list[Piece]:
    """Without `values`, an array goes as its dtype and shape alone, unless inference would read it."""
    body = _Body(graph, feeds, values)
    nodes = []
    for node in graph.nodes:
        inputs = []
        for operand in node._sent_operands:
            try:
                inputs.append(body.refer(operand.tensor))
            except OpwireError as error:
                raise error.at(f"{graph.label(node)}: {operand.label}") from None
        descriptor = {field: value for field, value in node.descriptor.items() if value}
        nodes.append({"name": graph.names[key_of(node)], "op": descriptor, "inputs": inputs})
    outputs = list(map(body.refer, graph.outputs))
    return to_msgpack("inputs", body.inputs, {"nodes": nodes, "outputs": outputs, **rest})


class _Body:
    def __init__(self, graph: Graph, feeds: Feeds | None, values: bool) -> None:
        self.inputs: dict[str, Payload] = {}
        self._graph = graph
        self._taken = set(graph.names.values())
        self._bound = bind(graph, feeds)
        self._sent: dict[int, str] = {}  # by identity, so an array that is also a feed goes once
        self._with_values: set[Key]
        if values:
            require_feeds(graph, self._bound)
            self._with_values = set(graph.leaves)
        else:
            self._with_values = {x.key for node in graph.nodes for x in node._operands if x.role.sets_shape}

    def refer(self, tensor: TensorLike) -> str:
        """The name of a tensor in the request. Data is added to the inputs when it is first mentioned."""
        if isinstance(tensor, Output):
            reference = f"{self._graph.names[key_of(tensor.op)]}:{tensor.index}"
            if reference in self._taken:
                raise InvalidArgument(f"the name {show(reference)} would hide an output of the node before its colon")
            return reference
        name = self._graph.names[key := key_of(tensor)]
        if key not in self._graph.leaves or name in self.inputs:
            return name
        fed = self._bound.get(key)
        data = fed.values if isinstance(fed, Known) else fed or read_data(tensor)
        if not isinstance(data, Untyped):
            spec = Spec(data.dtype, data.shape)  # which checks the rank
            data = data if key in self._with_values else spec
        name = self._sent.setdefault(id(data), name)
        self.inputs[name] = data
        return name
