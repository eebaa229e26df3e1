"""A GraphDef's library of functions, and its nodes with every call replaced by the function's body."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from opwire_ops.core.errors import InvalidArgument, show, suggest
from opwire_ops.importers.walk import check_nesting

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_REFERENCE = re.compile(r"(.*?)(?::([0-9]{1,9}))?", re.DOTALL)


class Endpoint(NamedTuple):
    """One output of a node."""

    node: str
    position: int = 0

    @classmethod
    def parse(cls, reference: str) -> "Endpoint":
        """A graph writes it as `node` or `node:1`. A control input, `^node`, counts as the node's first output."""
        match = _REFERENCE.fullmatch(reference.removeprefix("^"))
        assert match
        return cls(match[1], int(match[2] or 0))

    def __str__(self) -> str:
        return f"{self.node}:{self.position}"


@dataclass(frozen=True)
class Node:
    """A node that is not a call. It has no control inputs: they only order assertions and writes."""

    name: str
    type: str
    inputs: Sequence[Endpoint]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # as protobuf messages


@dataclass(frozen=True)
class Extent:
    """What some nodes amount to, with the bodies of all the functions that they name."""

    count: int  # of the nodes in those bodies, once for each call
    types: set[str]


def run_for(graph: Any, targets: Iterable[str]) -> list[Any]:
    """The nodes that TensorFlow would run for the targets, which include those of their control inputs."""
    by_name: dict[str, list[Any]] = {}
    for node in graph.node:
        by_name.setdefault(node.name, []).append(node)
    pending = [Endpoint.parse(target).node for target in targets]
    for name in pending:
        if name not in by_name:
            raise InvalidArgument(f"the graph has no node {show(name)}{suggest(name, map(str, by_name))}")
    found = []
    while pending:
        for node in by_name.pop(pending.pop(), []):
            found.append(node)
            pending += (Endpoint.parse(reference).node for reference in node.input)
    return found


class Library:
    """The functions of a GraphDef, and TensorFlow's definitions of its own types of node."""

    def __init__(self, graph: Any) -> None:
        self._functions = {function.signature.name: function for function in graph.library.function}
        self._extents: dict[tuple[str, int], Extent] = {}
        self._registry = tf.Graph()

    def definition(self, node_type: str) -> Any:
        """The `OpDef` of a type, which lists its inputs, outputs and attributes; or None if the type is unknown."""
        if node_type in self._functions:
            return self._functions[node_type].signature
        try:
            return self._registry.op_def_for_type(node_type)
        except RuntimeError:
            return None

    def function(self, name: str) -> Any:
        if name not in self._functions:
            raise InvalidArgument(f"the graph has no function {show(name)}")
        return self._functions[name]

    def extent(self, nodes: Sequence[Any], depth: int = 0) -> Extent:
        """Measure the nodes, and refuse them if they are past a limit. No body is copied, so this is quick."""
        count, types = len(nodes) if depth else 0, {node.op for node in nodes}
        check_nesting(depth, count)
        for name in (name for node in nodes for name in self._named_by(node)):
            if (name, depth) not in self._extents:
                self._extents[name, depth] = self.extent(self.function(name).node_def, depth + 1)
            count += self._extents[name, depth].count
            types |= self._extents[name, depth].types
            check_nesting(depth, count)
        return Extent(count, types)

    def _named_by(self, node: Any) -> list[str]:
        names = [function.name for each in node.attr.values() for function in (each.func, *each.list.func)]
        return [name for name in (node.op, *names) if name in self._functions]

    def callee(self, node: Any) -> str | None:
        """The name of the function that a node calls, if it is a call."""
        if node.op in _CALLS:
            return str(node.attr["f"].func.name)
        return node.op if node.op in self._functions else None


class Scope:
    """The nodes of a graph, or of one call of a function. Measure them with `Library.extent` before inlining them.

    A body's nodes take the call's name as a prefix, as in `call>dense/MatMul`. Output 1 of a call is an `Identity`
    named `call:1`, so that an output which nothing reads needs none of its nodes.
    """

    def __init__(
        self, library: Library, nodes: Sequence[Any], prefix: str = "", arguments: Mapping[str, Endpoint] | None = None
    ) -> None:
        self._library, self._nodes, self._prefix, self._arguments = library, nodes, prefix, arguments or {}
        self._by_name = {node.name: node for node in nodes}

    def endpoint(self, reference: str) -> Endpoint:
        """What an input of one of the scope's nodes is after inlining. In a function it is `node:output:0`."""
        if reference in self._arguments:
            return self._arguments[reference]
        source, position = Endpoint.parse(reference)
        name, _, output = source.partition(":")
        if (node := self._by_name.get(name)) is None:
            return Endpoint(self._prefix + name, position)
        position += self._first_position(node, output) if output else 0
        if self._library.callee(node) is None:
            return Endpoint(self._prefix + name, position)
        return Endpoint(f"{self._prefix}{name}:{position}")

    def _first_position(self, node: Any, output: str) -> int:
        """Where a named output, which may be a list of tensors, begins among all of the node's."""
        position, definition = 0, self._library.definition(node.op)
        for each in definition.output_arg if definition else ():
            if each.name == output:
                break
            if each.type_list_attr:
                position += len(node.attr[each.type_list_attr].list.type)
            else:
                position += node.attr[each.number_attr].i if each.number_attr else 1
        return position

    def inlined(self) -> Iterator[Node]:
        for node in self._nodes:
            name = self._prefix + node.name
            inputs = [self.endpoint(reference) for reference in node.input if not reference.startswith("^")]
            if (callee := self._library.callee(node)) is None:
                yield Node(name, node.op, inputs, node.attr)
            else:
                body, results = call(self._library, callee, inputs, f"{name}>")
                yield from body
                yield from (Node(f"{name}:{at}", "Identity", [result]) for at, result in enumerate(results))


def call(library: Library, name: str, inputs: Sequence[Endpoint], prefix: str) -> tuple[list[Node], list[Endpoint]]:
    """The nodes of one call of a function, and its results."""
    function = library.function(name)
    parameters = [each.name for each in function.signature.input_arg]
    if len(inputs) != len(parameters):
        raise InvalidArgument(f"function {show(name)} takes {len(parameters)} input(s), but is given {len(inputs)}")
    scope = Scope(library, function.node_def, prefix, dict(zip(parameters, inputs, strict=True)))
    return list(scope.inlined()), [scope.endpoint(function.ret[each.name]) for each in function.signature.output_arg]
