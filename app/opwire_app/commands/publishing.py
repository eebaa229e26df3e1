"""Saving a graph with its weights as stored tensors, so that one version replaces another at once.

Each version's weights have names of their own, `<graph>.<version>.<number>`. Saving the graph is then the only
step that a caller can see, and no run can mix the weights of two versions.
"""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np

from opwire import Client, NotFound, Op, Placeholder, Tensor, _calls
from opwire_ops.catalog import Cast
from opwire_ops.graph import Graph, substitute

_INLINE_BYTES = 4096  # a constant up to this size stays in the graph: a file of its own would take a block anyway
_PREFIX_LETTERS = 100  # of the graph's name, which leaves room for the rest in a tensor's


def publish(client: Client, name: str, outputs: Mapping[str, Op]) -> dict[str, Any]:
    """The graph's entry in `client.graphs()`."""
    graph = Graph([_unwrapped(key, op) for key, op in outputs.items()])
    weights = {key: x for key, x in graph.leaves.items() if isinstance(x, np.ndarray) and x.nbytes > _INLINE_BYTES}
    version = secrets.token_hex(8)
    ours, stored = _weights_of(client, name), {}
    try:
        for number, (key, weight) in enumerate(weights.items()):
            stored[key] = client.put(f"{name[:_PREFIX_LETTERS]}.{version}.{number}", weight)
            ours.add(stored[key].name)
        tensors = cast(list[Tensor], substitute(graph, stored).outputs)
        return client.put_graph(name, dict(zip(outputs, tensors, strict=True)))
    finally:
        # The server says which version won: a lost reply, or another import of this name, leaves us unsure.
        for unused in ours - _weights_of(client, name) if ours else ():
            with suppress(NotFound):
                client.delete(unused)


def _unwrapped(name: str, op: Op) -> Tensor:
    """An input that is also an output is saved as itself, since an op could not share its name."""
    return op.x if isinstance(op, Cast) and isinstance(op.x, Placeholder) and op.x.name == name else op


def _weights_of(client: Client, name: str) -> set[str]:
    """The tensors that the saved graph of this name reads and that an import stored for it."""
    try:
        saved = client._send(_calls.get_graph(name))
    except NotFound:
        return set()
    is_weight = re.compile(rf"{re.escape(name[:_PREFIX_LETTERS])}\.[0-9a-f]{{16}}\.[0-9]+").fullmatch
    return {x["ref"] for x in saved["inputs"].values() if isinstance(x, dict) and is_weight(x.get("ref", ""))}
