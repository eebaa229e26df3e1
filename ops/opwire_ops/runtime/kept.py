"""Plans that are kept for the next graph with the same structure and specs.

A kept plan is made from a copy of the graph without its data. The only values that it sees are those that inference
reads, such as a shape or an axis, and they are part of its key. So it holds no tensor, and cannot go stale.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opwire_ops.catalog.formula import Formula
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import OpwireError
from opwire_ops.core.spec import Known, Spec
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.feeds import Bound, Feeds, bind, stored_feeds, with_defaults
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Given, UntypedSpec
from opwire_ops.graph.tensors import Key, TensorLike, key_of, read_data
from opwire_ops.runtime.folding import could_be_shape
from opwire_ops.runtime.outline import Inlet, outline_of, without_data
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


def forget() -> None:
    """Drop all kept plans."""
    global _shelf
    _shelf = _Shelf()


def prepare(
    outputs: Sequence[TensorLike],
    feeds: Feeds | None = None,
    backend: str = "auto",
    late: Mapping[Key, Spec] | None = None,
    into: Sequence[str | None] | None = None,
    stored: Mapping[Key, str] | None = None,
) -> Prepared:
    """As `Plan`, for the outputs' graph. The plan is shared with like graphs, so the graph's data comes beside it."""
    try:
        outline = outline_of(outputs)
        bound: Bound = {}
        if outline.placeholders.leaves or feeds is not None:
            bound = bind(outline.placeholders, feeds := with_defaults(outline.placeholders, feeds))
        data = _read(outline.inlets, bound)
        summaries = list(map(_summary, outline.inlets, data))
        storage = repr((late, into, stored)) if late or into else ""
        key = (outline.structure, check_backend(backend), storage, *summaries)
        if (kept := _shelf.get(key)) is None:
            bare, keys = without_data(Graph(outputs))
            entries = zip(keys, outline.inlets, data, strict=True)
            given = {slot: _given(inlet, each) for slot, inlet, each in entries if each is not None}
            plan = Plan(bare, stored_feeds(bare, feeds), backend, {**(late or {}), **given}, into, stored)
            kept = _Kept(plan, _late_inlets(plan, keys, given))
            if None not in summaries:
                _shelf.put(key, kept, _TEXT_BYTES * (len(outline.text) + len(storage)) + _bytes_held(plan))
        return Prepared(kept.plan, {slot: _typed(data[position], dtype) for position, slot, dtype in kept.inlets})
    except OpwireError:
        Plan(Graph(outputs), feeds, backend, late, into, stored)  # with the data, it says where the first fault is
        raise


def _read(inlets: Sequence[Inlet], bound: Bound) -> list[_Data]:
    """The data at each inlet. A list that has several uses is read once."""
    read: dict[Key, _Data] = {key: feed.values if isinstance(feed, Known) else None for key, feed in bound.items()}
    return [read[key] if key in read else read.setdefault(key, read_data(leaf)) for leaf, key, _, _ in inlets]


def _summary(inlet: Inlet, data: _Data) -> Hashable:
    """All that a plan may know of the data, or None if that is too much to keep."""
    if data is None:
        return ()
    values, written = (data.values, data.written) if isinstance(data, Untyped) else (data, "an array")
    if not _shows_values(inlet, values):
        return values.dtype, values.shape, written
    return (values.dtype, values.shape, written, values.tobytes()) if values.size <= MAX_VALUES else None


def _given(inlet: Inlet, data: Array | Untyped) -> Given:
    """What inference is told of the data, which is no more than its `_summary`."""
    if isinstance(data, Untyped):
        return Untyped(_own(data.values), data.written) if _shows_values(inlet, data.values) else UntypedSpec.of(data)
    return Known(_own(data)) if _shows_values(inlet, data) else Spec(data.dtype, data.shape)


def _shows_values(inlet: Inlet, values: Array) -> bool:
    return inlet.sets_shape or (inlet.makes_shape and could_be_shape(dtypes.name_of(values.dtype), values.shape))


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
