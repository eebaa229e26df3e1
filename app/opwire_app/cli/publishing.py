"""Saving a graph with its weights as stored tensors, so that one version replaces another at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opwire import Cast, Model, Op, Placeholder, Stored, Tensor
from opwire._command_client import CommandClient
from opwire_app.cli.weights import new_names, remove_unread, weights_of
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.graph import Graph, substitute
from opwire_ops.graph.model import declared_inputs
from opwire_ops.graph.tensors import TensorLike

_INLINE_BYTES = 4096  # a constant up to this size stays in the graph: a file of its own would take a block anyway


def publish(client: CommandClient, name: str, outputs: Mapping[str, Op]) -> dict[str, Any]:
    """Store the weights, save the graph, and return its entry in `client.graphs()`."""
    graph = Graph([*(_unwrap_input(key, op) for key, op in outputs.items()), *declared_inputs(outputs)])
    weights = {key: data for key, leaf in graph.leaves.items() if (data := _weight_in(leaf)) is not None}
    candidates, stored = weights_of(client, name), {}
    try:
        for (key, weight), weight_name in zip(weights.items(), new_names(name), strict=False):
            candidates.add(weight_name)  # before the put, which may store the weight and then lose its reply
            stored[key] = _with_weight(graph.leaves[key], client.put(weight_name, weight))
        tensors: list[Any] = substitute(graph, stored).outputs
        results, inputs = dict(zip(outputs, tensors, strict=False)), tensors[len(outputs) :]
        return client.put_graph(name, Model(_apart_from(inputs, results), inputs))
    finally:
        # After a lost reply or a concurrent import, only the server knows which version's weights are in use.
        remove_unread(client, candidates)


def _weight_in(leaf: TensorLike) -> Array | None:
    """A constant, or an input's default, if it is large enough to store."""
    data = leaf.default if isinstance(leaf, Placeholder) else leaf
    return data if isinstance(data, np.ndarray) and data.nbytes > _INLINE_BYTES else None


def _with_weight(leaf: TensorLike, weight: Stored) -> Tensor:
    return Placeholder(leaf.name, leaf.dtype, leaf.shape, default=weight) if isinstance(leaf, Placeholder) else weight


def _unwrap_input(name: str, op: Op) -> Tensor:
    """An input that is also an output is saved as itself, since an op could not share its name."""
    return op.x if isinstance(op, Cast) and isinstance(op.x, Placeholder) and op.x.name == name else op


def _apart_from(inputs: list[Placeholder], outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A signature may have one key for an input and for another tensor that it returns. A saved graph may not."""
    taken = {placeholder.name: placeholder for placeholder in inputs}
    renamed = {}
    for key, tensor in outputs.items():
        name = key
        if key in taken and taken[key] != tensor:
            while name in taken or name in outputs or name in renamed:
                name += "_output"
        renamed[name] = tensor
    return renamed
