"""The stored tensors that an import makes for a graph: what they are called, and when they go.

Each version's weights have names of their own, `<graph>.<version>.<number>`. Saving the graph is then the only
step that a caller can see, and no run can mix the weights of two versions.
"""

import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from opwire_ops.core.errors import InvalidArgument, NotFound, OpwireError

if TYPE_CHECKING:
    from opwire._command_client import CommandClient

_PREFIX_LENGTH = 100  # a graph's name is cut to this length, so that its weights' names stay within the limit


def new_names(graph: str) -> Iterator[str]:
    version = secrets.token_hex(8)
    return (f"{graph[:_PREFIX_LENGTH]}.{version}.{number}" for number in count())


def weights_of(client: "CommandClient", graph: str) -> set[str]:
    """The tensors that a saved graph reads and that an import stored for it."""
    is_weight = re.compile(rf"{re.escape(graph[:_PREFIX_LENGTH])}\.[0-9a-f]{{16}}\.[0-9]+").fullmatch
    return set(filter(is_weight, _tensors_read(client, graph)))


def remove_unread(client: "CommandClient", weights: set[str]) -> None:
    """Remove the weights that no saved graph reads. A failure is only printed, so that it hides no earlier error."""
    try:
        for name in _unread(client, weights) if weights else ():
            with suppress(NotFound):
                client.delete(name)
    except OpwireError as error:
        patterns = ", ".join(sorted({f"{name.rpartition('.')[0]}.*" for name in weights}))
        print(f"opwire: unused weights may remain among the stored tensors {patterns}: {error}", file=sys.stderr)


def still_stored(client: "CommandClient", weights: set[str]) -> set[str]:
    return weights & {entry["name"] for entry in client.tensors()}


def _unread(client: "CommandClient", weights: set[str]) -> set[str]:
    unread = still_stored(client, weights)
    for entry in client.graphs():
        if unread:
            unread -= _tensors_read(client, entry["name"])
    return unread


def _tensors_read(client: "CommandClient", graph: str) -> set[str]:
    try:
        inputs = client.get_graph(graph)["inputs"]
    except (NotFound, InvalidArgument):  # a graph that is gone or damaged reads nothing
        return set()
    return {tensor["ref"] for tensor in inputs.values() if isinstance(tensor, dict) and "ref" in tensor}
