"""Every request's way from its ops to its reply: lock, infer, execute, encode, commit."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opwire_app.server.call import Call
from opwire_ops import dtypes
from opwire_ops.deadline import A_WAIT
from opwire_ops.deferred import resolve, unresolved
from opwire_ops.dtypes import Array
from opwire_ops.execution import execute
from opwire_ops.graph import Graph
from opwire_ops.inference import Inference
from opwire_ops.memory import Lease
from opwire_ops.planning import Plan
from opwire_ops.spec import Spec
from opwire_ops.tensors import Stored
from opwire_ops.wire.requests import Request

T = TypeVar("T")

_A_NODE = 1 << 15  # the work of inferring and starting one
_NO_TRANSACTION: nullcontext[Any] = nullcontext()


class Result(NamedTuple):
    outputs: list[Array | Stored]
    shapes: list[tuple[int, ...]]
    dtypes: list[str]
    backend: str
    names: list[str] | None


def compute(call: Call, request: Request, encode: Callable[[Result], T]) -> T:
    """The reply is made before the commit, so that nothing can fail after it."""
    graph, feeds = request.graph, request.feeds or {}
    if len(graph.nodes) == 1:
        call.label = graph.nodes[0].op_name
    reads = [*graph.stored, *(feed.name for feed in feeds.values() if isinstance(feed, Stored))]
    if writes := [name for name in request.into or () if name]:
        call.require_write()
    call.deadline.afford(_A_NODE * len(graph.nodes) + (A_WAIT if writes or _infers_from_stored(request) else 0))
    with call.service.store.transaction(reads, writes, call.deadline) if reads or writes else _NO_TRANSACTION as store:
        stored = {name: store.read(name) for name in reads}
        feeds = {name: stored[feed.name] if isinstance(feed, Stored) else feed for name, feed in feeds.items()}
        plan = Plan(_resolved(graph, stored), feeds, request.backend, stored, request.into)
        for name, spec in zip(plan.into, plan.inference.outputs, strict=True):
            if name:
                store.check_dtype(name, spec.dtype)
        call.deadline.afford(plan.work)
        values = execute(plan, call.lease, call.deadline)
        named = list(zip(plan.into, values, strict=True))
        outputs = [Stored(name) if name else _apart(value, stored, call.lease) for name, value in named]
        shapes, kinds = [value.shape for value in values], [dtypes.name_of(value.dtype) for value in values]
        reply = encode(Result(outputs, shapes, kinds, plan.backend, request.names))
        if writes:
            store.write({name: value for name, value in named if name})
        return reply


def infer(call: Call, graph: Graph) -> list[Spec]:
    call.deadline.afford(_A_NODE * len(graph.nodes) + (A_WAIT if graph.stored else 0))
    with call.service.store.transaction(graph.stored, [], call.deadline) as store:
        stored = {name: store.read(name) for name in graph.stored}
        return [Spec(x.dtype, x.shape) for x in Inference(_resolved(graph, stored), None, stored).outputs]


def _resolved(graph: Graph, stored: Mapping[str, Array]) -> Graph:
    if not unresolved(graph):
        return graph
    return resolve(graph, {name: Spec(array.dtype, array.shape) for name, array in stored.items()})


def _infers_from_stored(request: Request) -> bool:
    """Whether inference may read a stored tensor's values, of which there can be any number."""
    if any(isinstance(feed, Stored) for feed in (request.feeds or {}).values()):
        return True
    nodes = request.graph.nodes if request.graph.stored else ()
    return any(x.role.sets_shape and isinstance(x.tensor, Stored) for node in nodes for x in node._operands)


def _apart(output: Array, stored: Mapping[str, Array], lease: Lease) -> Array:
    """The output in memory that stays as it is when the locks are gone."""
    if output.flags.writeable or not any(np.may_share_memory(output, table) for table in stored.values()):
        return output
    lease.reserve(output.nbytes, "a copy of a stored tensor to send")
    return output.copy()
