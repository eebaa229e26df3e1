"""A graph as it is written in a body or a file: inputs and nodes that refer to one another by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opwire_ops.autodiff.gradients import gradients
from opwire_ops.core.errors import within
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.fields import integer
from opwire_ops.graph.graph import Graph
from opwire_ops.runtime.computation import Computation
from opwire_ops.wire.linking import Node, Scope
from opwire_ops.wire.tensors import as_input
from opwire_ops.wire.writing import Payload


@dataclass(frozen=True)
class GraphDefinition:
    """A graph whose names are not yet linked to ops."""

    inputs: dict[str, Payload]
    nodes: list[Node]
    outputs: list[str]
    grad: dict[str, Any]  # empty, or `of`, `wrt` and perhaps `seed`
    backend: str
    into: list[str | None] | None

    def link(self) -> Computation:
        """Builds its ops, and those of the gradients that it asks for."""
        inputs = {name: as_input(name, tensor) for name, tensor in self.inputs.items()}
        for name in self.grad.get("wrt", ()):
            if isinstance(tensor := inputs.get(name), Untyped) and tensor.written == "int64":
                inputs[name] = Untyped(tensor.values, "float64")  # many JSON writers print 2.0 as 2
        scope = Scope(inputs, self.nodes)
        with within("outputs"):
            outputs = list(map(scope.find, self.outputs))
        if asked := self.grad:
            with within("grad"):
                y, xs = scope.find(asked["of"]), list(map(scope.find, asked["wrt"]))
                seed = scope.find(asked["seed"]) if "seed" in asked else None
            outputs += gradients(y, xs, seed)
        return Computation(Graph(outputs), self.backend, result_names(self.outputs, self.grad), self.into)

    def without_inputs(self) -> dict[str, Any]:
        """Every field but `inputs`, as plain values. Call `link` first, which checks them."""
        fields = {"nodes": list(map(_plain_node, self.nodes)), "outputs": self.outputs}
        optional = {"grad": self.grad, "backend": None if self.backend == "auto" else self.backend, "into": self.into}
        return fields | {name: value for name, value in optional.items() if value}


def _plain_node(node: Node) -> dict[str, Any]:
    """The node as plain values that msgpack can hold. JavaScript writes 1e20 as an integer, which is too long."""
    descriptor = {"name": node.op.op_name, **node.arguments}
    for name, value in node.arguments.items():
        if type(value) is int and not -(2**63) <= value < 2**63:  # only a float argument can have passed as such
            descriptor[name] = float(value)
    for kind, convert in ("i_args", integer), ("t_args", float):
        if kind in descriptor:
            with within(f"{node.label}: {kind}"):
                descriptor[kind] = [convert(x) if type(x) is int else x for x in descriptor[kind]]
    return {"name": node.name, "op": descriptor, "inputs": node.inputs}


def result_names(outputs: list[str], asked: Mapping[str, Any]) -> list[str]:
    """The names of a graph's results: its outputs, and then the gradients that are asked for."""
    return outputs + [f"grad:{name}" for name in asked.get("wrt", ())]
