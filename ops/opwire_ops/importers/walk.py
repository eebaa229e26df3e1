"""From a model's nodes, in either format, to the ops that compute its outputs."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias, TypeVar

from opwire_ops import catalog as ops
from opwire_ops.core.dtypes import FLOATS
from opwire_ops.core.errors import InvalidArgument, OpwireError, show, suggest
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.model import Model
from opwire_ops.graph.op import STEM, Op
from opwire_ops.graph.tensors import Placeholder
from opwire_ops.importers import folding
from opwire_ops.importers.values import Value, constant

K = TypeVar("K")
T = TypeVar("T")

MAX_DEPTH = 32  # of functions and branches within one another
MAX_INLINED_NODES = 100_000  # in all of them, where a function counts once for each call

# A lowering builds the ops for one type of node. It takes the node's inputs by position, and attributes by keyword.
# It returns the output, or a list of the outputs, or some of them by position.
Lowering: TypeAlias = Callable[..., Value | list[Value] | dict[int, Value]]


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


@dataclass
class _Nesting:
    """How deep the import is in nested bodies, and how many nodes of such bodies it has lowered."""

    depth: int = 0
    nodes: int = 0


_nesting: ContextVar[_Nesting] = ContextVar("nesting")


def lower(
    nodes: Iterable[Node], outputs: Mapping[str, str], advice: Mapping[str, str], inputs: Iterable[str] = ()
) -> Model[Op]:
    """An op for each tensor in `outputs`, under the same key.

    `advice` has a remedy for some unsupported types. `inputs` names the tensors that the model declares as inputs.
    """
    producers = _producers(nodes)
    order = _in_order(producers, outputs.values(), advice)
    placeholders = _lower_inputs(producers, inputs)
    try:
        values = _lower_model(order, placeholders)
    except OpwireError:
        # Some exporters list every constant as an input with a default, even the axes and sizes that set ranks.
        if not (fixed := _fixed_at_defaults(placeholders)):
            raise
        values = _lower_model(order, placeholders := placeholders | fixed)
        warnings.warn(f"the inputs {show(list(fixed))} take no feed: the import needs their defaults", stacklevel=2)
    results = {key: _as_op(values[name]) for key, name in outputs.items()}
    Inference(Graph(list(results.values())))  # which checks the dtypes
    return Model(results, [x.tensor for x in placeholders.values() if isinstance(x.tensor, Placeholder)])


def lower_body(
    nodes: Iterable[Node], given: Mapping[str, Value], outputs: Sequence[str], advice: Mapping[str, str]
) -> list[Value]:
    """For a lowering: the outputs of a function's or a branch's nodes, which may read the values in `given`."""
    sources = (Node(name, "input", [], {0: name}, list, dict) for name in given)
    order = _in_order(_producers([*sources, *nodes]), outputs, advice)
    nesting = _nesting.get()
    nesting.depth, nesting.nodes = nesting.depth + 1, nesting.nodes + len(order)
    check_nesting(nesting.depth, nesting.nodes)
    values = _lower_all(order, given)
    nesting.depth -= 1
    return [values[name] for name in outputs]


def check_nesting(depth: int, nodes: int) -> None:
    if depth > MAX_DEPTH:
        raise InvalidArgument(f"the model nests functions and branches over {MAX_DEPTH} deep")
    if nodes > MAX_INLINED_NODES:
        raise InvalidArgument(f"the model's functions and branches come to over {MAX_INLINED_NODES:,} nodes")


def chosen(name: str, value: K, choices: Mapping[K, T]) -> T:
    """For a lowering: what the value of the attribute `name` stands for."""
    if value not in choices:
        raise InvalidArgument(f"{name} is {show(value)}, expected one of {', '.join(map(str, choices))}")
    return choices[value]


def _lower_inputs(producers: Mapping[str, Node], names: Iterable[str]) -> dict[str, Value]:
    """The inputs that can be placeholders. Any other fails later, and only if an output needs it."""
    values: dict[str, Value] = {}
    for name in names:
        with suppress(OpwireError):
            values[name] = _lower_model(_in_order(producers, [name], {}), {})[name]  # a default may have nodes too
    return values


def _fixed_at_defaults(inputs: Mapping[str, Value]) -> dict[str, Value]:
    """A constant for each input of integers or bools that has a default."""
    defaults = {name: x.tensor.default for name, x in inputs.items() if isinstance(x.tensor, Placeholder)}
    return {name: constant(x) for name, x in defaults.items() if x is not None and inputs[name].dtype not in FLOATS}


def _lower_model(order: Iterable[Node], inputs: Mapping[str, Value]) -> dict[str, Value]:
    token = _nesting.set(_Nesting())
    try:
        with folding.one_model():
            return _lower_all(order, inputs)
    finally:
        _nesting.reset(token)


def _lower_all(order: Iterable[Node], given: Mapping[str, Value]) -> dict[str, Value]:
    values = dict(given)
    for node in order:
        if not any(name in given for name in node.outputs.values()):
            values |= _lower(node, [values[name] if name else None for name in node.inputs])
    return values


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


def _in_order(producers: Mapping[str, Node], outputs: Iterable[str], advice: Mapping[str, str]) -> list[Node]:
    """The nodes that the outputs need, each after those that it reads, provided that we import them all."""
    needed = _needed(producers, outputs)
    _require_support(needed, advice)
    try:
        return list(TopologicalSorter(needed).static_order())
    except CycleError as error:
        raise InvalidArgument(f"the model has a cycle through {error.args[1][0].label}") from None


def _lower(node: Node, inputs: list[Value | None]) -> dict[str, Value]:
    assert node.lowering is not None
    token = STEM.set(_stem(node))
    try:
        results = node.lowering(*inputs, **_taken(node.lowering, node.attributes()))
        if not isinstance(results, dict):
            results = dict(enumerate([results] if isinstance(results, Value) else results))
    except OpwireError as error:
        raise error._at(node.label) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # A file can hold any number of inputs and any kind of attribute, and protobuf checks neither.
        raise InvalidArgument(f"{node.label}: its inputs or attributes are malformed: {show(str(error))}") from error
    finally:
        STEM.reset(token)
    if missing := node.outputs.keys() - results.keys():
        raise InvalidArgument(f"{node.label}: it has {len(results)} output(s), so there is no output {max(missing)}")
    return {name: results[position] for position, name in node.outputs.items()}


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
    name = f"{outer}/{node.name}" if (outer := STEM.get()) else str(node.name)
    return "".join(x if x.isprintable() and x != ":" else "_" for x in f"{name[-100:]}.{node.type[-100:]}")


def _as_op(value: Value) -> Op:
    """A model's output as an op. A constant, an input or one of several outputs is wrapped in a cast."""
    return value.tensor if isinstance(value.tensor, Op) else ops.Cast(value.tensor, value.dtype)
