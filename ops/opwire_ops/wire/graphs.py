"""Reading the bodies of `/graph`, `/infer` and `/graphs`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from opwire_ops.autodiff.gradients import gradients
from opwire_ops.core.errors import InvalidArgument, OpwireError, show, within
from opwire_ops.core.limits import MAX_GRAPH_INPUTS, MAX_INPUTS, MAX_NODES
from opwire_ops.core.names import check_name
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.fields import integer
from opwire_ops.graph.graph import Graph, node_label
from opwire_ops.graph.tensors import Placeholder
from opwire_ops.wire.linking import Node, Scope
from opwire_ops.wire.requests import (
    Fields,
    Request,
    as_input,
    read_backend,
    read_descriptor,
    read_exec,
    read_input,
    read_into,
)
from opwire_ops.wire.values import known_fields
from opwire_ops.wire.writing import Payload

_EDGE_BYTES = 1024  # that one mention of a tensor takes as Python objects, from here to its plan


@dataclass(frozen=True)
class GraphText:
    """A graph as it is written, with names not yet linked."""

    inputs: dict[str, Payload]
    nodes: list[Node]
    outputs: list[str]
    grad: dict[str, Any]  # empty, or `of`, `wrt` and perhaps `seed`
    backend: str
    into: list[str | None] | None

    def link(self) -> Request:
        scope = Scope({name: as_input(name, tensor) for name, tensor in self.inputs.items()}, self.nodes)
        with within("outputs"):
            outputs = list(map(scope.find, self.outputs))
        if asked := self.grad:
            with within("grad"):
                y, xs = scope.find(asked["of"]), list(map(scope.find, asked["wrt"]))
                seed = scope.find(asked["seed"]) if "seed" in asked else None
            outputs += gradients(y, xs, seed)
        return Request(Graph(outputs), self.backend, _result_names(self.outputs, self.grad), self.into)

    def without_inputs(self) -> dict[str, Any]:
        """Its other fields, as plain values. It must have linked, which checks them."""
        fields = {"nodes": list(map(_plain_node, self.nodes)), "outputs": self.outputs}
        optional = {"grad": self.grad, "backend": None if self.backend == "auto" else self.backend, "into": self.into}
        return fields | {name: value for name, value in optional.items() if value}


def read_graph_text(body: Fields, specs: bool) -> GraphText:
    """With `specs`, an input may lack its data."""
    fields = known_fields(body, ("inputs", "nodes", "outputs", "grad", "backend", "into"))
    outputs, asked = _read_names(fields, "outputs"), _read_grad(fields)
    if not (names := _result_names(outputs, asked)):
        raise InvalidArgument("the graph asks for nothing: name its results in 'outputs'")
    inputs = _read_graph_inputs(fields, specs, set(asked.get("wrt", ())))
    return GraphText(inputs, _read_nodes(fields), outputs, asked, read_backend(fields), read_into(fields, names))


def read_graph(body: Fields) -> Request:
    return read_graph_text(body, specs=False).link()


def read_infer(body: Fields) -> Request:
    is_graph = "op" not in body and not body.keys().isdisjoint(("nodes", "outputs", "grad"))
    return read_graph_text(body, specs=True).link() if is_graph else read_exec(body, specs=True)


def read_run(saved: Request, open_inputs: Collection[str], body: Fields) -> Request:
    fields = known_fields(body, ("inputs", "backend", "into"))
    into = read_into(fields, saved.names or []) or saved.into
    request = saved._replace(backend=read_backend(fields, saved.backend), into=into)
    return with_feeds(request, open_inputs, _read_graph_inputs(fields, specs=False))


def with_feeds(saved: Request, open_inputs: Collection[str], feeds: Mapping[str, Payload]) -> Request:
    for name in feeds:
        if name not in open_inputs:
            raise InvalidArgument(f"the graph has no open input {show(name)}; it has {show(list(open_inputs))}")
    for leaf in saved.graph.leaves.values():
        if isinstance(leaf, Placeholder) and leaf.name not in feeds:
            raise InvalidArgument(f"the graph's input {show(leaf.name)} is missing")
    return saved._replace(feeds=feeds)


def _plain_node(node: Node) -> dict[str, Any]:
    """JSON's integers may be too long for msgpack: JavaScript writes 1e20 as one."""
    descriptor = {"name": node.op.op_name, **node.arguments}
    for kind, convert in ("i_args", integer), ("t_args", float):
        if kind in descriptor:
            with within(f"{node.label}: {kind}"):
                descriptor[kind] = [convert(x) if type(x) is int else x for x in descriptor[kind]]
    return {"name": node.name, "op": descriptor, "inputs": node.inputs}


def _result_names(outputs: list[str], asked: Mapping[str, Any]) -> list[str]:
    return outputs + [f"grad:{name}" for name in asked.get("wrt", ())]


def _read_grad(fields: Fields) -> dict[str, Any]:
    if "grad" not in fields:
        return {}
    with within("grad"):
        asked = known_fields(fields["grad"].entries(), ("of", "wrt", "seed"), "of", "wrt")
        return {name: _read_names(asked, name) if name == "wrt" else value.text() for name, value in asked.items()}


def _read_names(fields: Fields, name: str) -> list[str]:
    with within(name):
        return [item.text() for item in fields[name].items(MAX_GRAPH_INPUTS)] if name in fields else []


def _read_graph_inputs(fields: Fields, specs: bool, wrt: Collection[str] = ()) -> dict[str, Payload]:
    with within("inputs"):
        values = fields["inputs"].entries(MAX_GRAPH_INPUTS) if "inputs" in fields else {}
    inputs = {}
    for name, value in values.items():
        tensor = read_input(f"input {show(check_name(name))}", value, specs)
        if name in wrt and isinstance(tensor, Untyped) and tensor.written == "int64":
            tensor = Untyped(tensor.values, "float64")  # many JSON writers print 2.0 as 2
        inputs[name] = tensor
    return inputs


def _read_nodes(fields: Fields) -> list[Node]:
    with within("nodes"):
        values = fields["nodes"].items(MAX_NODES) if "nodes" in fields else []
    nodes = []
    for position, value in enumerate(values):
        name = None
        try:
            node = known_fields(value.entries(), ("name", "op", "inputs"), "name", "op", "inputs")
            name = check_name(node["name"].text())
            op, arguments = read_descriptor(node["op"])
            with within("inputs"):
                inputs = [item.text() for item in node["inputs"].items(MAX_INPUTS)]
        except OpwireError as error:
            raise error._at(f"node {show(name)}" if name else f"nodes[{position}]") from None
        value.allowance.lease.reserve(_EDGE_BYTES * len(inputs), node_label(name, op.op_name))
        nodes.append(Node(name, op, arguments, inputs))
    return nodes
