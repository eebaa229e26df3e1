"""Matching feeds to a graph's placeholders."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, OpwireError, show
from opwire_ops.core.spec import Known, Spec
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.tensors import Key, Placeholder, Stored

Feeds: TypeAlias = Mapping[str, Any] | Mapping[Placeholder, Any]
Bound: TypeAlias = Mapping[Key, Spec | Stored]


def bind(graph: Graph, feeds: Feeds | None) -> Bound:
    """Each placeholder's feed, or its bare spec if it has none.

    Data is checked here. A stored tensor is left for `check_feed`, since only its store has its spec.
    """
    fed = by_name(feeds)
    return {
        key: _feed(leaf, fed[leaf.name]) if leaf.name in fed else Spec(leaf.dtype, leaf.shape)
        for key, leaf in graph.leaves.items()
        if isinstance(leaf, Placeholder)
    }


def by_name(feeds: Feeds | None) -> dict[str, Any]:
    if feeds is None:
        return {}
    if not isinstance(feeds, Mapping):
        raise InvalidArgument(f"feeds must map placeholders' names to data, got {show(feeds)}")
    return {key.name if isinstance(key, Placeholder) else key: data for key, data in feeds.items()}


def defaults_of(graph: Graph) -> dict[str, Array | Stored]:
    """The default of each placeholder that has one, by the placeholder's name."""
    return {x.name: x.default for x in graph.leaves.values() if isinstance(x, Placeholder) and x.default is not None}


def with_defaults(graph: Graph, feeds: Feeds | None) -> Feeds | None:
    """The feeds of a run. Inference and gradients leave defaults out, since they must hold for any feed."""
    return defaults | by_name(feeds) if (defaults := defaults_of(graph)) else feeds


def stored_feeds(graph: Graph, feeds: Feeds | None) -> dict[Placeholder, Stored]:
    if feeds is None:
        return {}
    fed = by_name(feeds)
    return {
        leaf: feed
        for leaf in graph.leaves.values()
        if isinstance(leaf, Placeholder) and isinstance(feed := fed.get(leaf.name), Stored)
    }


def check_feed(placeholder: Placeholder, spec: Spec) -> None:
    try:
        placeholder._check(spec, "its feed")
    except OpwireError as error:
        raise error._at(placeholder_label(placeholder.name)) from None


def require_feeds(graph: Graph, bound: Bound) -> None:
    for key, feed in bound.items():
        if not isinstance(feed, (Known, Stored)):
            raise InvalidArgument(f"{graph.leaves[key]!r} has no data: give it some in feeds")


def placeholder_label(name: str) -> str:
    return f"placeholder {show(name)}"


def _feed(placeholder: Placeholder, value: Any) -> Known | Stored:
    if isinstance(value, Stored):
        return value
    try:
        return placeholder._read(value, "its feed")
    except OpwireError as error:
        raise error._at(placeholder_label(placeholder.name)) from None
