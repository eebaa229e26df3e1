"""From a model's nodes, in either format, to the ops that compute its outputs."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from opwire_ops import catalog as ops
from opwire_ops.core.errors import InvalidArgument, OpwireError, show, suggest
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.op import STEM, Op
from opwire_ops.importers import folding
from opwire_ops.importers.values import Value

# A lowering builds the ops for one type of node. It takes the node's inputs by position, and attributes by keyword.
Lowering: TypeAlias = Callable[..., Value | list[Value]]


@dataclass(frozen=True, eq=False)
class Node:
    """One node of the model that is being imported, in a form that ONNX and TensorFlow share."""

    name: str
    type: str
    inputs: Sequence[str]  # the names of tensors; an empty one is an optional input that is left out
    outputs: Mapping[int, str]  # by position; those that nothing reads may be left out
    lowering: Lowering | None  # None if we do not import its type
    attributes: Callable[[], Mapping[str, Any]]  # read only if the node is needed: they may hold weights

    @property
    def label(self) -> str:
        return f"{self.type} {show(self.name)}"


def lower(nodes: Iterable[Node], outputs: Mapping[str, str], advice: Mapping[str, str]) -> dict[str, Op]:
    """An op for each tensor in `outputs`, under the same key. `advice` has a remedy for some unsupported types."""
    producers = _producers(nodes)
    needed = _needed(producers, outputs.values())
    _require_support(needed, advice)
    values: dict[str, Value] = {}
    with folding.one_model():
        for node in _in_order(needed):
            values.update(_lower(node, [values[name] if name else None for name in node.inputs]))
    results = {key: _as_op(values[name]) for key, name in outputs.items()}
    Inference(Graph(list(results.values())))  # which checks the dtypes
    return results


def _producers(nodes: Iterable[Node]) -> dict[str, Node]:
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs.values()):
            if (first := producers.setdefault(name, node)) is not node:
                raise InvalidArgument(f"{first.label} and {node.label} both produce {show(name)}")
    return producers


def _needed(producers: Mapping[str, Node], outputs: Iterable[str]) -> dict[Node, list[Node]]:
    """The nodes that the outputs depend on, each mapped to the nodes that it reads."""

    def producer(name: str) -> Node:
        if name not in producers:
            raise InvalidArgument(f"the model has no tensor {show(name)}{suggest(str(name), map(str, producers))}")
        return producers[name]

    needed: dict[Node, list[Node]] = {}
    pending = list(map(producer, outputs))
    while pending:
        if (node := pending.pop()) not in needed:
            needed[node] = [producer(name) for name in node.inputs if name]
            pending += needed[node]
    return needed


def _require_support(nodes: Iterable[Node], advice: Mapping[str, str]) -> None:
    if types := sorted({node.type for node in nodes if node.lowering is None}):
        listed = ", ".join(kind if kind.isprintable() else show(kind) for kind in types)
        remedies = dict.fromkeys(advice[kind] for kind in types if kind in advice)
        raise InvalidArgument("; ".join([f"the model has unsupported node types: {listed}", *remedies]))


def _in_order(needed: Mapping[Node, list[Node]]) -> list[Node]:
    try:
        return list(TopologicalSorter(needed).static_order())
    except CycleError as error:
        raise InvalidArgument(f"the model has a cycle through {error.args[1][0].label}") from None


def _lower(node: Node, inputs: list[Value | None]) -> dict[str, Value]:
    assert node.lowering is not None
    token = STEM.set(_stem(node))
    try:
        results = node.lowering(*inputs, **_taken(node.lowering, node.attributes()))
    except OpwireError as error:
        raise error._at(node.label) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # A file can hold any number of inputs and any kind of attribute, and protobuf checks neither.
        raise InvalidArgument(f"{node.label}: its inputs or attributes are malformed: {show(str(error))}") from error
    finally:
        STEM.reset(token)
    listed = [results] if isinstance(results, Value) else results
    if (last := max(node.outputs)) >= len(listed):
        raise InvalidArgument(f"{node.label}: it has {len(listed)} output(s), so there is no output {last}")
    return {name: listed[position] for position, name in node.outputs.items()}


def _taken(lowering: Lowering, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """The attributes for which the lowering has a parameter, or all of them if it takes `**attributes`."""
    parameters = inspect.signature(lowering).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return attributes
    return {name: value for name, value in attributes.items() if name in parameters}


def _stem(node: Node) -> str:
    """The name that run-time errors give to the node's ops.

    A graph numbers the ops that share this name. It ends in the type, so `add`'s second op differs from a node `add_2`.
    """
    name = "".join(letter if letter.isprintable() and letter != ":" else "_" for letter in str(node.name)[-100:])
    return f"{name}.{node.type}"


def _as_op(value: Value) -> Op:
    """A model's output as an op. A constant, an input or one of several outputs is wrapped in a cast."""
    return value.tensor if isinstance(value.tensor, Op) else ops.Cast(value.tensor, value.dtype)
