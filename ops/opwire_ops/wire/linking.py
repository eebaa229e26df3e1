"""From a graph's nodes, which come in any order and refer to one another by name, to ops."""

import re
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from opwire_ops.core.errors import InvalidArgument, show, suggest, within
from opwire_ops.graph.builder import build
from opwire_ops.graph.graph import node_label
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import TensorLike

_OUTPUT = re.compile(r"(.+):([0-9]{1,9})")


class Node(NamedTuple):
    """A node as it is written: an op, its descriptor's lists of arguments, and its inputs' names."""

    name: str
    op: type[Op]
    arguments: dict[str, Any]
    inputs: list[str]

    @property
    def label(self) -> str:
        return node_label(self.name, self.op.op_name)


class Scope:
    """The tensors that a graph's names stand for."""

    def __init__(self, inputs: Mapping[str, TensorLike], nodes: Sequence[Node]) -> None:
        self._tensors = dict(inputs)
        self._nodes: dict[str, Node] = {}
        for node in nodes:
            if node.name in inputs or self._nodes.setdefault(node.name, node) is not node:
                raise InvalidArgument(
                    f"the name {show(node.name)} is a duplicate: inputs and nodes each need their own"
                )
        for name in self._in_order():
            if name in self._nodes:
                self._tensors[name] = self._build(self._nodes[name])

    def find(self, reference: str) -> TensorLike:
        name, index = self._split(reference)
        tensor = self._tensors[name]
        count = tensor._output_count if isinstance(tensor, Op) else 1
        if index >= count:
            raise InvalidArgument(f"{show(reference)} does not exist: {show(name)} has {count} output(s)")
        return tensor[index] if isinstance(tensor, Op) else tensor

    def _split(self, reference: str) -> tuple[str, int]:
        """`"node:1"` is a node's second output, unless something has that whole text as its name."""
        if reference in self._nodes or reference in self._tensors:
            return reference, 0
        if (match := _OUTPUT.fullmatch(reference)) and (match[1] in self._nodes or match[1] in self._tensors):
            return match[1], int(match[2])
        near = suggest(reference, {**self._tensors, **self._nodes})
        raise InvalidArgument(f"{show(reference)} is not the name of any input or node{near}")

    def _in_order(self) -> list[str]:
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for node in self._nodes.values():
            with within(node.label):
                sorter.add(node.name, *(self._split(reference)[0] for reference in node.inputs))
        try:
            return list(sorter.static_order())
        except CycleError as error:
            cycle = error.args[1]
            path = " -> ".join(map(show, cycle[:6])) + (" -> ..." if len(cycle) > 6 else "")
            raise InvalidArgument(f"the graph has a cycle: {path}") from None

    def _build(self, node: Node) -> Op:
        with within(node.label):
            inputs = list(map(self.find, node.inputs))
        with within(f"node {show(node.name)}"):  # `build` names the op
            return build(node.op.op_name, inputs, **node.arguments).named(node.name)
