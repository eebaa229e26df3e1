"""Expanding the gradients and expressions that were deferred, once the specs of their stored tensors are known."""

from collections.abc import Iterable, Mapping

from opwire_ops.core.spec import Spec
from opwire_ops.graph.graph import Graph, substitute
from opwire_ops.graph.op import Op
from opwire_ops.graph.pending import Pending
from opwire_ops.graph.tensors import Stored, Tensor, key_of


def unresolved(graph: Graph) -> list[Stored]:
    """The stored tensors whose specs `resolve` needs. The list is empty if the graph can run as it is."""
    pending = graph.stored and any(isinstance(node, Pending) for node in graph.nodes)
    return list(graph.stored.values()) if pending else []


def resolve(graph: Graph, specs: Mapping[str, Spec]) -> Graph:
    """The graph with its pending nodes built, for stored tensors that have these specs by name."""
    typed = {key_of(leaf): Stored(name, specs[name].dtype, specs[name].shape) for name, leaf in graph.stored.items()}
    return substitute(graph, typed, _expand)


def _expand(node: Op) -> Iterable[Tensor]:
    return node._expand() if isinstance(node, Pending) else node
