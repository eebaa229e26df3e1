"""A graph together with how it is to be run."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.graph.feeds import defaults_of
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.tensors import Placeholder


class Computation(NamedTuple):
    """What every route's body comes down to. One op is a graph of one node."""

    graph: Graph
    backend: str
    names: list[str] | None = None  # of the outputs, unless it is one op
    into: list[str | None] | None = None  # for each output, the stored tensor to write it to, or None to return it
    feeds: Mapping[str, Any] | None = None  # the placeholders' data, if the graph is a saved one

    @property
    def writes(self) -> list[str]:
        """The stored tensors that it writes."""
        return [name for name in self.into or () if name]

    def fed(self, feeds: Mapping[str, Any], open_inputs: Collection[str]) -> "Computation":
        """A saved graph's computation with these feeds, which must be open inputs, and all those that it needs."""
        for name in feeds:
            if name not in open_inputs:
                raise InvalidArgument(f"the graph has no open input {show(name)}; it has {show(list(open_inputs))}")
        feeds = {**defaults_of(self.graph), **feeds}
        for leaf in self.graph.leaves.values():
            if isinstance(leaf, Placeholder) and leaf.name not in feeds:
                raise InvalidArgument(f"the graph's input {show(leaf.name)} is missing")
        return self._replace(feeds=feeds)
