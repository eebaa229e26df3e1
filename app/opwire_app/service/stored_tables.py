"""The tables in this server's own store.

A request first glances at its table with no lock, to choose its thread and to compile its kernels. What it then does
under the lock does not trust the glance.
"""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from opwire_app.service import storage
from opwire_app.service.batching import change_table
from opwire_app.service.jobs import Job
from opwire_app.service.pipeline import compile_ahead
from opwire_app.service.tables import Export, Fields, export_block_rows
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import AlreadyExists, Overloaded, show
from opwire_ops.core.memory import Lease
from opwire_ops.reference.blocks import blocks
from opwire_ops.reference.nearest import Matches
from opwire_ops.store.disk import file_size
from opwire_ops.store.layout import PART, TABLE
from opwire_ops.tables import compiling, writes
from opwire_ops.tables.arguments import Bags, Queries, rows_for
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.loops import on_numba
from opwire_ops.tables.parts import Changes, Parts, build, counts_in, definition_in, definition_of
from opwire_ops.tables.table import KEY_BYTES, Table

T = TypeVar("T")

_KEY_COST = 64  # of finding one key
_CONVERSION_COST = 4  # of rounding one value to another dtype


class _Glance(NamedTuple):
    """A table's definition, and about how many rows it has."""

    definition: Definition
    size: int


class _Write(NamedTuple):
    """A step or an upsert, with the definition that it was checked against."""

    definition: Definition
    request: writes.Step | writes.Upsert
    lease: Lease


class StoredTables:
    """`Tables`, in the store of each job's service."""

    async def create(self, job: Job, name: str, definition: Definition, exist_ok: bool) -> Fields:
        transaction = job.store.transaction([], [name], job.deadline, TABLE)

        def create() -> Fields:
            exists = transaction.has(TABLE, name)
            parts = transaction.read_table(name) if exists else build(definition)
            if exists:
                _require_same(name, definition_in(parts), definition, exist_ok)
            job.will_reply(summary := _summary(name, parts))
            transaction.write_table(name, {} if exists else parts)
            return summary

        return await job.transact(transaction, create)

    async def describe(self, job: Job, name: str) -> Fields:
        return await _read(job, name, lambda table: _summary(name, table.parts), cost=0)

    async def definition(self, job: Job, name: str) -> Definition:
        """The table's definition, without a wait for its writers."""
        return await job.on_disk(lambda: definition_of(job.store.maps.arrays(TABLE).get(name).array))

    async def listing(self, job: Job) -> list[Fields]:
        return await job.on_disk(partial(job.store.listing, TABLE, _summary))

    async def delete(self, job: Job, name: str) -> None:
        await storage.remove(job, TABLE, name)

    async def contains(self, job: Job, name: str, keys: Array) -> Array:
        await compile_ahead(job, {(compiling.finding, "float32")})
        return await _read(job, name, lambda table: table.contains(keys), _KEY_COST * keys.size)

    async def lookup(self, job: Job, name: str, keys: Array) -> Array:
        definition, _ = await _glance(job, name, compiling.looking_up)
        job.lease.reserve(definition.row_bytes * keys.size, "the rows")
        cost = (_KEY_COST + definition.dim) * keys.size
        return await _read(job, name, lambda table: table.lookup(keys), cost)

    async def pool(self, job: Job, name: str, bags: Bags, *, wide: bool = False) -> Array:
        definition, _ = await _glance(job, name, compiling.pooling)
        if wide:
            await compile_ahead(job, {(compiling.pooling, definition.wide_dtype)})
        job.lease.reserve(definition.row_bytes * len(bags.bounds) * (1 + wide), "the pooled rows")
        cost = (_KEY_COST + definition.dim) * (len(bags.keys) + len(bags.bounds))
        return await _read(job, name, lambda table: table.pool(bags, wide=wide), cost)

    async def search(self, job: Job, name: str, queries: Queries) -> tuple[Matches, str]:
        _, size = await _glance(job, name, compiling.searching)

        def search(table: Table) -> tuple[Matches, str]:
            matches = table.search(queries)
            job.lease.reserve(48 * matches.keys.size, "the matches")
            return matches, table.definition.wide_dtype

        return await _read(job, name, search, size * queries.vectors.size + _KEY_COST * queries.exclude.size, scan=True)

    @asynccontextmanager
    async def export(self, job: Job, name: str) -> AsyncIterator[Export]:
        await _glance(job, name, compiling.looking_up)
        transaction = job.store.transaction([name], [], job.deadline, TABLE)
        pinning = job.transact(transaction, partial(transaction.pin_table, name))
        async with storage.closing_off_the_loop(pinning) as pinned:
            table = await job.on_disk(partial(Table, pinned.parts, on_numba()))
            definition, size = table.definition, table.counts.size
            step = min(size, export_block_rows(definition))
            job.lease.reserve(8 * size + 2 * step * (definition.row_bytes + KEY_BYTES), "the order of the keys")
            order = await job.run(partial(np.argsort, table.keys), _KEY_COST * size)

            def take(block: slice) -> tuple[Array, Array]:
                return table.keys[order[block]], table.loops.take(table.rows, order[block])

            async def each_block() -> AsyncIterator[tuple[Array, Array]]:
                for block in blocks(size, size=step):
                    job.restart_clock()
                    yield await job.on_disk(partial(take, block))

            yield Export(definition, size, each_block)

    async def step(self, job: Job, name: str, keys: Array, grads: Array, lr: float | None) -> Fields:
        def checked(definition: Definition) -> writes.Step:
            return writes.Step(keys.ravel(), rows_for(keys, "grads", grads, definition.dim, definition.wide_dtype), lr)

        return await _write(job, name, grads, checked)

    async def rehearse_step(self, job: Job, name: str, keys: Array, grads: Array, lr: float | None) -> None:
        """Raises if a step with these checked arguments would overflow, and changes nothing."""
        definition, _ = await _glance(job, name, compiling.writing)
        job.lease.reserve(writes.scratch(definition, len(keys)), "the rows that it changes")
        rehearse = partial(writes.write, writes=[writes.Step(keys, grads, lr)], now=0)
        await _read(job, name, rehearse, (_KEY_COST + definition.record_bytes) * len(keys))

    async def upsert(self, job: Job, name: str, keys: Array, rows: Array) -> Fields:
        def checked(definition: Definition) -> writes.Upsert:
            return writes.Upsert(keys.ravel(), rows_for(keys, "rows", rows, definition.dim, definition.dtype))

        return await _write(job, name, rows, checked)

    async def remove(self, job: Job, name: str, keys: Array) -> Fields:
        return await _remove(job, name, lambda table: writes.remove(table, keys.ravel()))

    async def evict(self, job: Job, name: str, idle_seconds: float) -> Fields:
        return await _remove(job, name, lambda table: writes.evict(table, time.time() - idle_seconds))


async def _glance(job: Job, name: str, kernels: Callable[[Array], None]) -> _Glance:
    """Also compiles these kernels for the table's dtype."""

    def glance() -> _Glance:
        definition = definition_of(job.store.maps.arrays(TABLE).get(name).array)
        return _Glance(definition, file_size(job.store.root / PART["rows"].file(name)) // definition.row_bytes)

    seen = await job.on_disk(glance)
    await compile_ahead(job, {(kernels, seen.definition.dtype)})
    return seen


async def _read(job: Job, name: str, read: Callable[[Table], T], cost: float, *, scan: bool = False) -> T:
    transaction = job.store.transaction([name], [], job.deadline, TABLE)

    def under_the_lock() -> T:
        with transaction.locks:  # which frees the lock now, and not when the event loop next turns
            return read(Table(transaction.read_table(name, scan=scan), on_numba(), job.lease))

    with transaction.locks:
        return await job.run_locked(transaction, under_the_lock, cost)


async def _write(
    job: Job, name: str, values: Array, checked: Callable[[Definition], writes.Step | writes.Upsert]
) -> Fields:
    definition, _ = await _glance(job, name, compiling.writing)
    count = values.size // definition.dim
    job.lease.reserve(writes.scratch(definition, count), "the rows that it changes")
    request = await job.run_or_inline(partial(checked, definition), _CONVERSION_COST * values.size)
    cost = (_KEY_COST + definition.record_bytes) * count
    return await change_table(job, name, _write_in_turn, _Write(definition, request, job.lease), cost)


def _write_in_turn(parts: Parts, batch: Sequence[_Write]) -> tuple[Changes, list[Fields]]:
    table = Table(parts, on_numba(), batch[0].lease)
    if any(each.definition != table.definition for each in batch):
        raise Overloaded("the table was replaced by another while the write waited; try again")
    changes, added = writes.write(table, [each.request for each in batch], time.time())
    return changes, [{"added": count} for count in added]


async def _remove(job: Job, name: str, remove: Callable[[Table], tuple[Changes, int]]) -> Fields:
    def change(parts: Parts, _: object) -> tuple[Changes, list[Fields]]:
        changes, removed = remove(Table(parts, on_numba(), job.lease))
        return changes, [{"removed": removed}]

    await compile_ahead(job, {(compiling.finding, "float32")})
    return await change_table(job, name, change, None, cost=0, together=False)


def _require_same(name: str, existing: Definition, wanted: Definition, exist_ok: bool) -> None:
    if not exist_ok:
        raise AlreadyExists(f"there is already a table {show(name)}; pass exist_ok to use it, or delete it first")
    for field, value in vars(existing).items():
        if value != (other := getattr(wanted, field)):
            raise AlreadyExists(f"there is already a table {show(name)}, whose {field} is {value}, not {other}")


def _summary(name: str, parts: Parts) -> Fields:
    counts, size = counts_in(parts), sum(part.nbytes for part in parts.values())
    return {"name": name, **definition_in(parts).to_dict(), "size": counts.size, "steps": counts.steps, "bytes": size}
