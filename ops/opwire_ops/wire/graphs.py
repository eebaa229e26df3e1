"""A graph as it is written in a body or a file: inputs and nodes that refer to one another by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opwire_ops.autodiff.gradients import gradients
from opwire_ops.core.errors import InvalidArgument, show, within
from opwire_ops.core.spec import Spec
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.fields import integer
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.tensors import Placeholder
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
    defaults: dict[str, str]  # for an open input, the input that stands in for it when a run does not give it

    def link(self) -> Computation:
        """Builds its ops, and those of the gradients that it asks for."""
        inputs = {name: as_input(name, tensor) for name, tensor in self.inputs.items()}
        with within("defaults"):
            inputs |= {name: self._with_default(name, source) for name, source in self.defaults.items()}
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

    def _with_default(self, name: str, source: str) -> Placeholder:
        spec, default = self.inputs.get(name), self.inputs.get(source)
        if not isinstance(spec, Spec):
            raise InvalidArgument(f"{show(name)} is not an open input")
        if default is None or isinstance(default, Spec):
            raise InvalidArgument(f"{show(source)} is not an input that has data or a ref")
        return Placeholder(name, spec.dtype, spec.shape, default=default)

    def without_inputs(self) -> dict[str, Any]:
        """Every field but `inputs`, as plain values. Call `link` first, which checks them."""
        fields = {"nodes": list(map(_plain_node, self.nodes)), "outputs": self.outputs}
        backend = None if self.backend == "auto" else self.backend
        optional = {"grad": self.grad, "backend": backend, "into": self.into, "defaults": self.defaults}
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
