"""A computation's way from its ops to its reply: plan, compile, lock, execute, encode, commit.

The reply is encoded before the commit, so that nothing can fail once a write is made.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from opwire_app.service.jobs import Job
from opwire_ops.autodiff.deferred import resolve, unresolved
from opwire_ops.catalog.tables import check_uses
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import OpwireError
from opwire_ops.core.memory import Lease
from opwire_ops.core.names import table_in
from opwire_ops.core.spec import Known, Spec
from opwire_ops.graph import registry
from opwire_ops.graph.feeds import stored_feeds
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.tensors import Key, Stored, key_of
from opwire_ops.reference.patches import Patched
from opwire_ops.runtime.computation import Computation
from opwire_ops.runtime.costs import NODE_COST, cost_of, scanned_by
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.kept import prepare
from opwire_ops.runtime.planning import Plan
from opwire_ops.runtime.warm_up import KernelSet, compile_kernels, kernels_for, uncompiled
from opwire_ops.store.layout import TABLE
from opwire_ops.store.store import Store
from opwire_ops.store.transaction import Transaction
from opwire_ops.tables.operands import LockedTable, Operand
from opwire_ops.tables.parts import definition_of

T = TypeVar("T")


class Outcome(NamedTuple):
    """What a computation gave. An output that was written to the store is a `Stored`."""

    outputs: list[Array | Stored]
    shapes: list[tuple[int, ...]]
    dtypes: list[str]
    backend: str
    names: list[str] | None


class _Needs(NamedTuple):
    """What running a plan takes."""

    cost: int
    kernels: set[KernelSet]
    scanned: set[Key]


class _Planned(NamedTuple):
    """A plan, with the request's data and the specs that its stored tensors had when it was made."""

    plan: Plan
    data: dict[Key, Array]
    specs: dict[Key, Spec]
    needs: _Needs


_needs: WeakKeyDictionary[Plan, _Needs] = WeakKeyDictionary()  # for as long as each plan is kept


async def compute(job: Job, computation: Computation, encode: Callable[[Outcome], T]) -> T:
    """Runs the computation, commits its writes, and returns what `encode` makes of its outcome."""
    nodes, reads = computation.graph.nodes, _stored_reads(computation)
    if len(nodes) == 1:
        job.op_name = nodes[0].op_name
    if computation.writes:
        job.require_write()
    planning_cost = job.body_cost + NODE_COST * len(nodes)
    is_saved = computation.feeds is not None  # so its constants are in a mapped file, and reading them may wait
    if not (reads or computation.writes or is_saved):
        planned = await job.run_or_inline(partial(_plan, computation, {}, {}), planning_cost)
        await compile_ahead(job, planned.needs.kernels)
        run = job.run_or_inline if _is_bounded(job, planned) else job.run
        return await run(lambda: encode(_execute(job, computation, planned, {})[0]), planned.needs.cost)

    transaction = _transaction(job, reads.values(), computation.writes)
    draft = await job.run(partial(_plan_before_locking, job.store, computation, reads), planning_cost)
    await compile_ahead(job, draft.needs.kernels if draft else set())

    def under_the_locks() -> tuple[T, dict[str, Array | Patched]]:
        specs = _stored_specs(job.store, reads)
        planned = draft if draft and draft.specs == specs else _plan(computation, reads, specs)
        transaction.check_dtypes(planned.plan.into, planned.plan.inference.outputs)
        stored = {key: _read(transaction, name, scan=key in planned.needs.scanned) for key, name in reads.items()}
        outcome, written = _execute(job, computation, planned, stored)
        if not written:
            transaction.locks.release()
        return encode(outcome), written

    with transaction.locks:
        cost = draft.needs.cost if draft else planning_cost
        reply, written = await job.run_locked(transaction, under_the_locks, cost)
        if written:
            await job.on_disk(partial(_commit, transaction, written))
    return reply


async def infer(job: Job, graph: Graph, into: Sequence[str | None] | None = None) -> list[Spec]:
    """The specs of the graph's outputs, which must also be fit to store under the names in `into`."""
    names, cost = [*graph.stored, *filter(None, into or ())], job.body_cost + NODE_COST * len(graph.nodes)
    transaction = _transaction(job, names, [])

    def under_the_locks() -> list[Spec]:
        values = {key_of(leaf): _read(transaction, name) for name, leaf in graph.stored.items()}
        stored = {key: x.spec if isinstance(x, LockedTable) else Known(x) for key, x in values.items()}
        check_uses(graph, {key for key, x in values.items() if isinstance(x, LockedTable)})
        specs = [Spec(x.dtype, x.shape) for x in Inference(_resolved(graph, stored), None, stored).outputs]
        transaction.check_dtypes(into or (), specs)
        return specs

    with transaction.locks:
        return await job.run_locked(transaction, under_the_locks, cost)


def _stored_reads(computation: Computation) -> dict[Key, str]:
    """The name of the stored tensor behind each leaf that is one, or is fed one."""
    fed = stored_feeds(computation.graph, computation.feeds)
    reads = {key_of(leaf): name for name, leaf in computation.graph.stored.items()}
    return reads | {key_of(placeholder): feed.name for placeholder, feed in fed.items()}


def _transaction(job: Job, reads: Collection[str], writes: Collection[str]) -> Transaction:
    tensors = [name for name in reads if not table_in(name)]
    return job.store.transaction(tensors, writes, job.deadline, tables=list(filter(None, map(table_in, reads))))


def _read(transaction: Transaction, name: str, *, scan: bool = False) -> Operand:
    if table := table_in(name):
        return LockedTable(partial(transaction.read_table, table))
    return transaction.read(name, scan=scan)


def _stored_specs(store: Store, reads: Mapping[Key, str]) -> dict[Key, Spec]:
    def spec_of(name: str) -> Spec:
        if table := table_in(name):
            return definition_of(store.maps.arrays(TABLE).get(table).array).spec
        return store.maps.tensors.get(name).spec

    return {key: spec_of(name) for key, name in reads.items()}


def _plan(computation: Computation, reads: Mapping[Key, str], specs: dict[Key, Spec]) -> _Planned:
    graph = _resolved(computation.graph, specs)
    check_uses(graph, {key for key, name in reads.items() if table_in(name)}, outputs_too=True)
    plan, data = prepare(graph.outputs, computation.feeds, computation.backend, specs, computation.into, reads)
    if (needs := _needs.get(plan)) is None:
        needs = _needs[plan] = _Needs(cost_of(plan), kernels_for(plan), scanned_by(plan))
    return _Planned(plan, data, specs, needs)


def _plan_before_locking(store: Store, computation: Computation, reads: Mapping[Key, str]) -> _Planned | None:
    """The plan for the tensors as they are now. A failure may be due to a write under way, so it does not count yet."""
    try:
        return _plan(computation, reads, _stored_specs(store, reads))
    except OpwireError:
        return None


def _is_bounded(job: Job, planned: _Planned) -> bool:
    """Whether the plan can neither block nor take far longer than its cost says, and so may run on the event loop.

    On NumPy that holds only for a tiny plan of our own ops, once the warm-up has imported what they need.
    """
    trusts_numpy = planned.needs.cost < 2 * NODE_COST and job.service.warmed_up.done()
    return all(
        step.settled and (step.on_numba or trusts_numpy) and registry.is_built_in(type(step.node))
        for step in planned.plan.steps
    )


async def compile_ahead(job: Job, kernel_sets: set[KernelSet]) -> None:
    """Compiles those that are not compiled yet. It comes before any lock is taken."""
    for kernels in uncompiled(kernel_sets):
        await job.run_in(job.service.admission.compiler, partial(compile_kernels, kernels))


def _execute(
    job: Job, computation: Computation, planned: _Planned, stored: Mapping[Key, Any]
) -> tuple[Outcome, dict[str, Array | Patched]]:
    """The outcome, and the values that are to be written, by name."""
    plan, late = planned.plan, {**planned.data, **stored}
    outcome, written = Outcome([], [], [], plan.backend, computation.names), {}
    for name, value in zip(plan.into, execute(plan, job.lease, job.deadline, late), strict=True):
        if name:
            written[name] = value
        if isinstance(value, Patched):
            job.lease.reserve(value.nbytes, "the journal's record")
        outcome.outputs.append(Stored(name) if name else _detached(value, stored.values(), job.lease))
        outcome.shapes.append(value.shape)
        outcome.dtypes.append(dtypes.name_of(value.dtype))
    return outcome, written


def _commit(transaction: Transaction, written: Mapping[str, Array | Patched]) -> None:
    with transaction:  # which frees the locks now, and not when the event loop next turns
        transaction.write(written)


def _resolved(graph: Graph, specs: Mapping[Key, Spec]) -> Graph:
    """The graph with the gradients that were waiting for its stored tensors' specs."""
    pending = unresolved(graph)
    return resolve(graph, {leaf.name: specs[key_of(leaf)] for leaf in pending}) if pending else graph


def _detached(output: Array, stored: Iterable[Array], lease: Lease) -> Array:
    """The output, copied if it is a view of a stored tensor, which may change once the locks are gone."""
    if output.flags.writeable or not any(np.may_share_memory(output, table) for table in stored):
        return output
    lease.reserve(output.nbytes, "a copy of a stored tensor to send")
    return output.copy()
