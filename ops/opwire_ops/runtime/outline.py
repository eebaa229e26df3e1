"""A graph apart from its data: the structure that tells whether two graphs can share a plan."""

from typing import NamedTuple

from opwire_ops.graph.graph import Graph, output_keys
from opwire_ops.graph.op import Operand
from opwire_ops.graph.tensors import Key, Placeholder, Tensor, TensorLike, key_of


class Slot(Tensor):
    """A leaf that stands where a graph had data."""


class Inlet(NamedTuple):
    """A place at which data enters a graph: a placeholder, or one use of an array, a list or a number."""

    leaf: TensorLike
    sets_shape: bool  # inference reads its values


class Outline:
    """A graph's ops, their arguments and names, and how they are joined. It holds none of the graph's ops.

    Graphs with an equal `structure` differ only in the data at their `inlets`. Each use of data is an inlet of its own,
    since two ops may take one list in different dtypes.
    """

    def __init__(self, graph: Graph) -> None:
        self.inlets: list[Inlet] = []
        self._numbers = {id(node): number for number, node in enumerate(graph.nodes)}
        nodes = [
            (node._name, node._stem, node._argument_values(), list(map(self._operand, node._operands)))
            for node in graph.nodes
        ]
        outputs = [self._source(output, key_of(output)) for output in graph.outputs]
        placeholders = [leaf for leaf in graph.leaves.values() if isinstance(leaf, Placeholder)]
        if placeholders:
            setters = graph.shape_setters
            self.inlets += [Inlet(leaf, key_of(leaf) in setters) for leaf in placeholders]
        # As text, -0.0 differs from 0.0, the size is plain to see, and Python remembers the hash.
        self.text = repr((nodes, outputs, placeholders))
        self.structure = (self.text, *map(type, graph.nodes))

    def _operand(self, operand: Operand) -> tuple[str, object]:
        if _is_fixed(operand):
            return operand.label, operand.tensor
        return operand.label, self._source(operand.tensor, operand.key, operand.role.sets_shape)

    def _source(self, tensor: TensorLike, key: Key, sets_shape: bool = False) -> object:
        """Where a value comes from: a node's number or a name, with an output's number, or None for the next inlet."""
        if isinstance(key[0], str):
            return key
        if key[0] in self._numbers:
            return self._numbers[key[0]], key[1]
        self.inlets.append(Inlet(tensor, sets_shape))
        return None


def without_data(graph: Graph) -> tuple[Graph, list[Key]]:
    """A copy of the graph that has slots in place of its data, and the copy's key for each inlet of its outline."""
    copies: dict[Key, TensorLike] = {}
    slots: list[Slot] = []

    def copy_of(tensor: TensorLike, key: Key) -> TensorLike:
        if key in copies:
            return copies[key]
        if isinstance(key[0], str):
            return tensor
        slots.append(Slot())
        return slots[-1]

    for node in graph.nodes:
        copy = node._with_tensors([x.tensor if _is_fixed(x) else copy_of(x.tensor, x.key) for x in node._operands])
        copies.update(zip(output_keys(node), copy._outputs(), strict=True))
    outputs = [copy_of(output, key_of(output)) for output in graph.outputs]
    placeholders = [leaf for leaf in graph.leaves.values() if isinstance(leaf, Placeholder)]
    return Graph(outputs), [key_of(leaf) for leaf in (*slots, *placeholders)]


def _is_fixed(operand: Operand) -> bool:
    """Whether it is a plain integer that inference reads, such as an axis. Those are part of the structure."""
    return operand.role.inline and type(operand.tensor) is int
