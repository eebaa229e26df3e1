"""Plans that are kept for the next graph with the same structure and specs.

A kept plan is made from a copy of the graph without its data. The only values that it sees are those that inference
reads, such as a shape or an axis, and they are part of its key. So it holds no tensor, and cannot go stale.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from opwire_ops.catalog.formula import Formula
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import OpwireError
from opwire_ops.core.spec import Known, Spec
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.feeds import Feeds, bind, stored_feeds
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Given, UntypedSpec
from opwire_ops.graph.tensors import Key, key_of, read_data
from opwire_ops.runtime.outline import Outline, without_data
from opwire_ops.runtime.planning import Plan, check_backend

MAX_PLANS = 512
MAX_BYTES = 1 << 26  # of all kept plans together; one plan may have half
MAX_VALUES = 64  # in one tensor that inference reads. A longer one, such as sorted segment ids, seldom comes twice

# What a plan holds for each node and for each of a node's inputs and outputs; tests/ops/runtime/test_kept.py checks it.
_NODE_BYTES, _VALUE_BYTES, _DIMENSION_BYTES = 2000, 600, 80
_TEXT_BYTES = 16  # for each character of the key, whose names and numbers the nodes hold too

_Data: TypeAlias = Array | Untyped | None  # None for a placeholder that is fed no data


class Prepared(NamedTuple):
    """A plan, and the graph's data as `execute` takes it."""

    plan: Plan
    data: dict[Key, Array]


class _Kept(NamedTuple):
    """A plan. For each inlet whose data comes with a run, `inlets` has its position, its key and its dtype."""

    plan: Plan
    inlets: list[tuple[int, Key, str]]


class _Shelf:
    """The plans that were used last, up to `MAX_PLANS` and `MAX_BYTES`."""

    def __init__(self) -> None:
        self._plans: OrderedDict[Hashable, tuple[_Kept, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Kept | None:
        with self._lock:
            if (found := self._plans.get(key)) is None:
                return None
            self._plans.move_to_end(key)
        return found[0]

    def put(self, key: Hashable, kept: _Kept, size: int) -> None:
        with self._lock:
            if size > MAX_BYTES // 2 or key in self._plans:
                return
            self._plans[key] = kept, size
            self._bytes += size
            while len(self._plans) > MAX_PLANS or self._bytes > MAX_BYTES:
                _, (_, freed) = self._plans.popitem(last=False)
                self._bytes -= freed


_shelf = _Shelf()
_outlines: WeakKeyDictionary[Graph, Outline] = WeakKeyDictionary()  # a saved graph is outlined once


def forget() -> None:
    """Drop all kept plans."""
    global _shelf
    _shelf = _Shelf()


def prepare(
    graph: Graph,
    feeds: Feeds | None = None,
    backend: str = "auto",
    late: Mapping[Key, Spec] | None = None,
    into: Sequence[str | None] | None = None,
    stored: Mapping[Key, str] | None = None,
) -> Prepared:
    """As `Plan`, but the plan is shared with like graphs, and so the graph's data comes beside it."""
    try:
        return _prepare(graph, feeds, check_backend(backend), late or {}, into, stored)
    except OpwireError:
        Plan(graph, feeds, backend, late, into, stored)  # with the data, it finds the first fault and says where it is
        raise


def _prepare(
    graph: Graph,
    feeds: Feeds | None,
    backend: str,
    late: Mapping[Key, Spec],
    into: Sequence[str | None] | None,
    stored: Mapping[Key, str] | None,
) -> Prepared:
    outline = _outlines.get(graph) or _outlines.setdefault(graph, Outline(graph))
    data = _read(graph, outline, feeds)
    summaries = [_summary(each, inlet.sets_shape) for each, inlet in zip(data, outline.inlets, strict=True)]
    storage = repr((late, into, stored)) if late or into else ""
    key = (outline.structure, backend, storage, *summaries)
    if (kept := _shelf.get(key)) is None:
        bare, keys = without_data(graph)
        given = _given(keys, outline, data)
        plan = Plan(bare, stored_feeds(graph, feeds), backend, {**late, **given}, into, stored)
        kept = _Kept(plan, _late_inlets(plan, keys, given))
        if None not in summaries:
            _shelf.put(key, kept, _TEXT_BYTES * (len(outline.text) + len(storage)) + _bytes_held(plan))
    return Prepared(kept.plan, {key: _typed(data[position], dtype) for position, key, dtype in kept.inlets})


def _read(graph: Graph, outline: Outline, feeds: Feeds | None) -> list[_Data]:
    """The data at each inlet. A list that has several uses is read once."""
    read: dict[Key, _Data] = {
        key: feed.values if isinstance(feed, Known) else None for key, feed in bind(graph, feeds).items()
    }
    data = []
    for leaf, _ in outline.inlets:
        if (key := key_of(leaf)) not in read:
            read[key] = read_data(leaf)
        data.append(read[key])
    return data


def _summary(data: _Data, sets_shape: bool) -> Hashable:
    """All that a plan may know of the data, or None if that is too much to keep."""
    if data is None:
        return ()
    values, written = (data.values, data.written) if isinstance(data, Untyped) else (data, "an array")
    if sets_shape and values.size > MAX_VALUES:
        return None
    return values.dtype, values.shape, written, values.tobytes() if sets_shape else b""


def _given(keys: Sequence[Key], outline: Outline, data: Sequence[_Data]) -> dict[Key, Given]:
    """What inference is told of each inlet, which is no more than its `_summary`."""
    given: dict[Key, Given] = {}
    for key, inlet, each in zip(keys, outline.inlets, data, strict=True):
        if isinstance(each, Untyped):
            given[key] = Untyped(_own(each.values), each.written) if inlet.sets_shape else UntypedSpec.of(each)
        elif each is not None:
            given[key] = Known(_own(each)) if inlet.sets_shape else Spec(each.dtype, each.shape)
    return given


def _own(values: Array) -> Array:
    """A copy, if a plan may be kept with it."""
    return values.copy() if values.size <= MAX_VALUES else values


def _late_inlets(plan: Plan, keys: Sequence[Key], given: Mapping[Key, object]) -> list[tuple[int, Key, str]]:
    specs = dict(zip(map(key_of, plan.graph.outputs), plan.inference.outputs, strict=True))
    for node, taken in plan.inference.operands.items():
        specs.update((operand.key, spec) for operand, spec in zip(node._operands, taken, strict=True))
    late = [(position, key) for position, key in enumerate(keys) if key in given]
    return [(position, key, specs[key].dtype) for position, key in late if not isinstance(specs[key], Known)]


def _typed(data: Any, dtype: str) -> Array:
    return data.typed(dtype) if isinstance(data, Untyped) else data


def _bytes_held(plan: Plan) -> int:
    """An upper bound on the memory that a plan keeps alive."""
    inference, total = plan.inference, _NODE_BYTES * (2 + len(plan.graph.nodes))
    for specs in (inference.outputs, *inference.operands.values(), *inference.results.values()):
        for spec in specs:
            total += _VALUE_BYTES + _DIMENSION_BYTES * len(spec.shape)
            total += 24 * spec.values.size if isinstance(spec, Known) else 0  # as written, as typed, and in the key
    parts = {step.node: step.parts for step in plan.steps}
    for node, specs in inference.operands.items():
        if isinstance(node, Formula):  # one that is not run holds its body too
            total += _bytes_held(parts.get(node) or plan.plan_formula(node, specs))
    return total


if hasattr(os, "register_at_fork"):  # not on Windows, where the SDK still runs
    os.register_at_fork(after_in_child=forget)  # another thread may have held the lock
