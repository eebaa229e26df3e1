"""The nodes that some outputs depend on, in an order in which they can run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count

from opwire_ops.core.errors import InvalidArgument, OpwireError, show
from opwire_ops.graph.fields import Input
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Key, Output, Placeholder, Stored, TensorLike, key_of


class Graph:
    """The ops and the leaves that `outputs` depend on. A node is an op in a graph, and a leaf is any other input.

    An op for which `stop` is true counts as a leaf, so nothing upstream of it is visited.
    """

    def __init__(self, outputs: Sequence[TensorLike], stop: Callable[[Op], bool] | None = None) -> None:
        self.outputs = list(outputs)
        self.nodes: list[Op] = []  # each after its inputs
        self.leaves: dict[Key, TensorLike] = {}  # data, placeholders and stored tensors
        self.stored: dict[str, Stored] = {}
        self._named: dict[str, Op | Placeholder] = {}
        self._walk(stop)

    def _walk(self, stop: Callable[[Op], bool] | None) -> None:
        """List the nodes depth first, which keeps few intermediates alive. Graphs are too deep for recursion."""
        seen: set[int] = set()
        stack: list[tuple[Op | None, Iterator[TensorLike]]] = [(None, iter(self.outputs))]
        while stack:
            node, pending = stack[-1]
            for tensor in pending:
                source = tensor.op if isinstance(tensor, Output) else tensor
                if not isinstance(source, Op):
                    self._add_leaf(source)
                elif stop and stop(source):
                    self._add_leaf(tensor)
                elif id(source) not in seen:
                    seen.add(id(source))
                    if source._name:
                        self._claim(source._name, source)
                    stack.append((source, iter([operand.tensor for operand in source._operands])))
                    break
            else:
                stack.pop()
                if node is not None:
                    self.nodes.append(node)

    def _add_leaf(self, leaf: TensorLike) -> None:
        if isinstance(leaf, Placeholder):
            self._claim(leaf.name, leaf)
            if leaf.default is None and key_of(leaf) in self.leaves:
                return  # the same placeholder may have been met with its default
        # A `Stored` without a spec wins over one with a spec, since a deferred gradient may be waiting for it.
        elif isinstance(leaf, Stored) and (leaf.name not in self.stored or self.stored[leaf.name].dtype):
            self.stored[leaf.name] = leaf
        self.leaves[key_of(leaf)] = leaf

    def _claim(self, name: str, owner: Op | Placeholder) -> None:
        if (other := self._named.setdefault(name, owner)) != owner:
            raise InvalidArgument(f"the name {show(name)} is used twice: for {other!r} and for {owner!r}")

    @property
    def shape_setters(self) -> set[Key]:
        """The tensors whose values inference reads."""
        return {operand.key for node in self.nodes for operand in node._operands if operand.role.sets_shape}

    @cached_property
    def names(self) -> dict[Key, str]:
        """A distinct name for each node and leaf: its own, or else `digamma`, `digamma_2`, ..., `input`, ..."""
        names = {key_of(owner): name for name, owner in self._named.items()}
        stems = {key_of(node): node._stem for node in self.nodes} | dict.fromkeys(self.leaves, "input")
        supplies = {stem: self._free_names(stem) for stem in set(stems.values())}
        return names | {key: next(supplies[stem]) for key, stem in stems.items() if key not in names}

    def _free_names(self, stem: str) -> Iterator[str]:
        numbered = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        return (name for name in numbered if name not in self._named)

    def label(self, node: Op) -> str:
        """How an error names a node."""
        return node_label(self.names.get(key_of(node), node.op_name), node.op_name)

    def blame(self, error: OpwireError, node: Op) -> OpwireError:
        """The error that `node` raised, as the caller should see it."""
        return error._at(self.label(node))


def substitute(
    graph: Graph, replacements: Mapping[Key, TensorLike], expand: Callable[[Op], Iterable[TensorLike]] = iter
) -> Graph:
    """The graph with some leaves replaced. `expand` gives the outputs that stand for each node that is rebuilt."""
    return Graph(substituted_outputs(graph, replacements, expand))


def substituted_outputs(
    graph: Graph, replacements: Mapping[Key, TensorLike], expand: Callable[[Op], Iterable[TensorLike]] = iter
) -> list[TensorLike]:
    """The outputs of `substitute`, without the walk of all that lies upstream of the replacements."""
    new = dict(replacements)

    def current(tensor: TensorLike) -> TensorLike:
        return new.get(key_of(tensor), tensor)

    for node in graph.nodes:
        if any(operand.key in new for operand in node._operands):
            inputs = {
                name: list(map(current, getattr(node, name))) if field.role.many else current(getattr(node, name))
                for name, field in node._fields.items()
                if isinstance(field.role, Input) and getattr(node, name) is not None
            }
            new.update(zip(output_keys(node), expand(node.replace(**inputs)), strict=True))
    return list(map(current, graph.outputs))


def node_label(name: str, op_name: str) -> str:
    return op_name if name == op_name else f"node {show(name)} ({op_name})"


def output_keys(node: Op) -> list[Key]:
    if node._num_outputs == 1:
        return [(id(node), 0)]
    return [(id(node), index) for index in range(node._output_count)]
