"""Every request's way from its ops to its reply: lock, infer, execute, encode, commit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from opwire_ops.autodiff.deferred import resolve, unresolved
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import A_WAIT
from opwire_ops.core.dtypes import Array
from opwire_ops.core.memory import Lease
from opwire_ops.core.spec import Known, Spec
from opwire_ops.graph.feeds import stored_feeds
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.tensors import Key, Stored, key_of
from opwire_ops.reference.patches import Patched
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
from opwire_ops.wire.requests import Request

if TYPE_CHECKING:  # a call leads to the service, which keeps jobs
    from opwire_app.api.call import Call

T = TypeVar("T")

_A_NODE = 1 << 15  # the work of inferring and starting one


class Result(NamedTuple):
    outputs: list[Array | Stored]
    shapes: list[tuple[int, ...]]
    dtypes: list[str]
    backend: str
    names: list[str] | None


class Job:
    """A request that can be run again. Its plan is kept for as long as its stored tensors keep their specs."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._stored = {key_of(leaf): name for name, leaf in request.graph.stored.items()}
        for placeholder, feed in stored_feeds(request.graph, request.feeds).items():
            self._stored[key_of(placeholder)] = feed.name
        self._writes = [name for name in request.into or () if name]
        self._planned: tuple[object, Plan] | None = None

    def run(self, call: Call, encode: Callable[[Result], T], data: Mapping[Key, Array]) -> T:
        """`data` replaces that of some leaves: the same ones, of the same specs, in each run."""
        nodes = self._request.graph.nodes
        if len(nodes) == 1:
            call.label = nodes[0].op_name
        if self._writes:
            call.require_write()
        call.deadline.afford(_A_NODE * len(nodes) + (A_WAIT if self._writes else 0))
        if not (self._stored or self._writes):
            return encode(self._execute(call, self._plan({}, data), data, {})[0])
        with call.service.store.transaction(self._stored.values(), self._writes, call.deadline) as store:
            stored = {key: store.read(name) for key, name in self._stored.items()}
            plan = self._plan(stored, data)
            store.check_dtypes(plan.into, plan.inference.outputs)
            result, written = self._execute(call, plan, data, stored)
            reply = encode(result)  # first, so that nothing can fail after the commit
            if written:
                store.write(written)
            return reply

    def _plan(self, stored: Mapping[Key, Array], data: Mapping[Key, Array]) -> Plan:
        signature = [(array.dtype, array.shape) for array in stored.values()]
        if (planned := self._planned) is None or planned[0] != signature:
            request = self._request
            late = {key: Spec(array.dtype, array.shape) for key, array in {**stored, **data}.items()}
            graph = _resolved(request.graph, late)
            plan = Plan(graph, request.feeds, request.backend, late, request.into, self._stored)
            planned = self._planned = signature, plan
        return planned[1]

    def _execute(
        self, call: Call, plan: Plan, data: Mapping[Key, Array], stored: Mapping[Key, Array]
    ) -> tuple[Result, dict[str, Array | Patched]]:
        call.deadline.afford(plan.work)
        result, written = Result([], [], [], plan.backend, self._request.names), {}
        for name, value in zip(plan.into, execute(plan, call.lease, call.deadline, {**data, **stored}), strict=True):
            if name:
                written[name] = value
            if isinstance(value, Patched):
                call.lease.reserve(value.nbytes, "the journal's record")
            result.outputs.append(Stored(name) if name else _apart(value, stored.values(), call.lease))
            result.shapes.append(value.shape)
            result.dtypes.append(dtypes.name_of(value.dtype))
        return result, written


def compute(call: Call, request: Request, encode: Callable[[Result], T]) -> T:
    return Job(request).run(call, encode, {})


def infer(call: Call, graph: Graph, into: Sequence[str | None] | None = None) -> list[Spec]:
    call.deadline.afford(_A_NODE * len(graph.nodes) + (A_WAIT if graph.stored else 0))
    with call.service.store.transaction([*graph.stored, *filter(None, into or ())], [], call.deadline) as store:
        stored = {key_of(leaf): Known(store.read(name)) for name, leaf in graph.stored.items()}
        specs = [Spec(x.dtype, x.shape) for x in Inference(_resolved(graph, stored), None, stored).outputs]
        store.check_dtypes(into or (), specs)
        return specs


def _resolved(graph: Graph, specs: Mapping[Key, Spec]) -> Graph:
    pending = unresolved(graph)
    return resolve(graph, {leaf.name: specs[key_of(leaf)] for leaf in pending}) if pending else graph


def _apart(output: Array, stored: Iterable[Array], lease: Lease) -> Array:
    """The output in memory that stays as it is when the locks are gone."""
    if output.flags.writeable or not any(np.may_share_memory(output, table) for table in stored):
        return output
    lease.reserve(output.nbytes, "a copy of a stored tensor to send")
    return output.copy()
