"""A graph apart from its data: the structure that tells whether two graphs can share a plan."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from opwire_ops.graph.graph import Graph, output_keys
from opwire_ops.graph.op import Op, Operand
from opwire_ops.graph.tensors import Key, Output, Placeholder, Tensor, TensorLike, key_of, read_data
from opwire_ops.runtime.folding import shape_makers

_LONG = 8  # nodes from which remembering an outline pays
_MAX_REMEMBERED = 64


class Slot(Tensor):
    """A leaf that stands where a graph had data."""


class Inlet(NamedTuple):
    """A place at which data enters a graph: a placeholder, or one use of an array, a list or a number."""

    leaf: TensorLike
    key: Key
    sets_shape: bool = False  # inference reads its values
    makes_shape: bool = False  # inference reads them if they could be part of a shape; see folding.py


class Outline:
    """A graph's ops, their arguments and names, and how they are joined. It holds none of the graph's ops.

    Graphs with an equal `structure` differ only in the data at their `inlets`. Each use of data is an inlet of its own,
    since two ops may take one list in different dtypes.
    """

    def __init__(self, graph: Graph) -> None:
        self.inlets: list[Inlet] = []
        self._numbers: dict[int | str, int] = {}
        makers, parts = shape_makers(graph) if len(graph.nodes) > 1 else (), list[object]()
        for node in graph.nodes:
            parts += [(node._name, node._stem), *map(vars(node).get, node._argument_names)]
            for operand in node._operands:
                label, role, tensor, key = operand
                uses = role.sets_shape, id(node) in makers and not role.spec_only
                parts += label, tensor if _is_fixed(operand) else self._source(tensor, key, *uses)
            self._numbers[id(node)] = len(self._numbers)
        outputs = [self._source(output, key_of(output)) for output in graph.outputs]
        placeholders = _placeholders_of(graph)
        self.placeholders = Graph(placeholders) if placeholders else _EMPTY  # as a graph, for matching feeds to them
        setters = graph.shape_setters if placeholders else ()
        self.inlets += [Inlet(leaf, key_of(leaf), key_of(leaf) in setters) for leaf in placeholders]
        # As text, -0.0 differs from 0.0, the size is plain to see, and Python remembers the hash.
        self.text = repr((parts, outputs, placeholders))
        self.structure = (self.text, *map(type, graph.nodes))

    def _source(self, tensor: TensorLike, key: Key, *uses: bool) -> object:
        """Where a value comes from: a node's number or a name, with an output's number, or None for the next inlet."""
        if isinstance(key[0], str):
            return key
        if key[0] in self._numbers:
            return self._numbers[key[0]], key[1]
        unchanging = type(tensor) in (bool, int, float)
        self.inlets.append(Inlet(read_data(tensor) if unchanging else tensor, key, *uses))
        return None


_EMPTY = Graph([])

# By the keys of their outputs. An entry goes as soon as one of those does, since its id may then be used again.
_remembered: dict[tuple[Key, ...], tuple[Outline, list[object]]] = {}


def outline_of(outputs: Sequence[TensorLike]) -> Outline:
    """The outline of the outputs' graph. A long graph that is run again, as a saved one is, is not walked again."""
    keys = tuple(map(key_of, outputs))
    if found := _remembered.get(keys):
        return found[0]
    graph = Graph(outputs)
    outline = Outline(graph)
    if len(graph.nodes) >= _LONG and all(isinstance(output, Op | Output) for output in outputs):
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        ops = [output.op if isinstance(output, Output) else output for output in outputs]
        _remembered[keys] = outline, [weakref.ref(op, lambda _: _remembered.pop(keys, None)) for op in ops]
    return outline


def without_data(graph: Graph) -> tuple[Graph, list[Key]]:
    """A copy of the graph that has slots in place of its data, and the copy's key for each inlet of its outline."""
    placeholders = [Placeholder(leaf.name, leaf.dtype, leaf.shape) for leaf in _placeholders_of(graph)]  # no defaults
    copies: dict[Key, TensorLike] = {key_of(leaf): leaf for leaf in (*placeholders, *graph.stored.values())}
    slots: list[Slot] = []

    def copy_of(key: Key) -> TensorLike:
        if key in copies:
            return copies[key]
        slots.append(Slot())
        return slots[-1]

    for node in graph.nodes:
        copy = node._with_tensors([x.tensor if _is_fixed(x) else copy_of(x.key) for x in node._operands])
        copies.update(zip(output_keys(node), copy._outputs(), strict=True))
    outputs = [copy_of(key_of(output)) for output in graph.outputs]
    return Graph(outputs), [key_of(leaf) for leaf in (*slots, *placeholders)]


def _placeholders_of(graph: Graph) -> list[Placeholder]:
    return [leaf for leaf in graph.leaves.values() if isinstance(leaf, Placeholder)]


def _is_fixed(operand: Operand) -> bool:
    """Whether it is a plain integer that inference reads, such as an axis. Those are part of the structure."""
    return operand.role.inline and type(operand.tensor) is int
