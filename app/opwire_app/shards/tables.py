"""The table methods of an ingress: each splits its request, calls the shards, and merges their results."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import numpy as np

from opwire_app.service.jobs import Job
from opwire_app.service.stored_tables import StoredTables
from opwire_app.service.tables import Export, Fields, export_block_rows
from opwire_app.shards import merging
from opwire_app.shards.cluster import Cluster
from opwire_app.shards.merging import Block
from opwire_app.shards.overflow import may_overflow
from opwire_app.shards.shard import Work, first_try
from opwire_app.shards.splitting import SPLITTING_BYTES, SPLITTING_COST, split, split_bags
from opwire_app.shards.writing import ShardedWrite
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, NotFound
from opwire_ops.reference.nearest import Matches, best_of
from opwire_ops.tables.arguments import Bags, Queries, rows_for
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.table import KEY_BYTES

T = TypeVar("T")

_OWN = StoredTables()  # on a shard, its part of each table


class ShardedTables:
    """`Tables`, over the shards of a cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def create(self, job: Job, name: str, definition: Definition, exist_ok: bool) -> Fields:
        """Shard 0 goes first, so that it alone decides between two requests that race for a name."""
        write, create = await ShardedWrite.begin(self._cluster, job), partial(_OWN.create, definition=definition)
        first = (await write.commit({0: partial(create, name=name, exist_ok=exist_ok)}))[0]
        if first["size"] or first["steps"]:  # it is not new, so a shard that lacks it has lost rows
            return await self.describe(job, name)
        return _summary(await write.commit(self._cluster.everywhere(partial(create, name=name, exist_ok=True))))

    async def delete(self, job: Job, name: str) -> None:
        """Shard 0 goes last, so that the name is not free until every row has gone."""
        write, delete = await ShardedWrite.begin(self._cluster, job), partial(_delete, name=name)
        await write.commit(dict.fromkeys(range(1, self._cluster.count), delete))
        if missing := (await write.commit({0: delete}))[0]:
            raise NotFound(missing)

    async def describe(self, job: Job, name: str) -> Fields:
        return _summary(await self._cluster.ask_all(partial(_OWN.describe, name=name)))

    async def listing(self, job: Job) -> list[Fields]:
        entries: dict[str, dict[int, Fields]] = {}
        for shard, listing in (await self._cluster.ask_all(_OWN.listing)).items():
            for entry in listing:
                entries.setdefault(entry["name"], {})[shard] = entry
        return [self._entry(name, entries[name]) for name in sorted(entries)]

    async def contains(self, job: Job, name: str, keys: Array) -> Array:
        return await self._for_each_key(job, partial(_OWN.contains, name=name), keys)

    async def lookup(self, job: Job, name: str, keys: Array) -> Array:
        return await self._for_each_key(job, partial(_OWN.lookup, name=name), keys)

    async def pool(self, job: Job, name: str, bags: Bags) -> Array:
        shares = await self._split(job, partial(split_bags, bags), len(bags.keys) + len(bags.bounds))
        works = {shard: partial(_pool, name=name, bags=share) for shard, (_, share) in shares.items()}
        partials, (dtype, *_) = zip(*(await self._cluster.ask(works)).values(), strict=True)
        values = len(bags.bounds) * partials[0].shape[1]
        job.lease.reserve(merging.POOLING_BYTES * values + sum(rows.nbytes for rows in partials), "the pooled rows")
        merge = partial(merging.pooled, bags, list(shares.values()), partials, dtype)
        return await job.run_or_inline(merge, values * len(shares))

    async def search(self, job: Job, name: str, queries: Queries) -> tuple[Matches, str]:
        found = await self._cluster.ask_all(partial(_OWN.search, name=name, queries=queries))
        matches, (dtype, *_) = zip(*found.values(), strict=True)
        count = sum(each.keys.size for each in matches)
        job.lease.reserve(KEY_BYTES * count, "the shards' matches")
        return await job.run_or_inline(partial(best_of, matches, queries.k), merging.SORTING_COST * count), dtype

    @asynccontextmanager
    async def export(self, job: Job, name: str) -> AsyncIterator[Export]:
        cluster = self._cluster
        async with cluster.holding(partial(_exporting, name=name)) as held:
            definitions, sizes = zip(*(await cluster.ask_all(held(_Exporting.describe))).values(), strict=True)
            definition, size = merging.one_definition(name, definitions), sum(sizes)
            step = export_block_rows(definition)
            job.lease.reserve(4 * min(size, cluster.count * step) * (definition.row_bytes + 8), "the shards' blocks")

            async def blocks_of(shard: int) -> AsyncIterator[Block]:
                await cluster.ask({shard: held(_Exporting.rewind)})
                while block := (await cluster.ask({shard: held(_Exporting.next_block)}))[shard]:
                    yield block

            yield Export(
                definition, size, lambda: merging.in_key_order(job, [*map(blocks_of, range(cluster.count))], step)
            )

    async def step(self, job: Job, name: str, keys: Array, grads: Array, lr: float | None) -> Fields:
        """Every shard takes every step, even with no keys, since the optimizer may depend on the count of steps."""
        positions = dict.fromkeys(range(self._cluster.count), np.arange(0)) | await self._positions(job, keys)
        write = await ShardedWrite.begin(self._cluster, job, positions, name)
        if definition := write.definition:
            grads = await _checked(job, keys, "grads", grads, definition.dim, definition.wide_dtype)
            shares = await _shares(job, positions, keys=keys.ravel(), grads=grads)
            if await job.run_or_inline(partial(may_overflow, definition, grads, lr), grads.size):
                await write.rehearse(_works(partial(_OWN.rehearse_step, name=name, lr=lr), shares))
            await write.commit(_works(partial(_OWN.step, name=name, lr=lr), shares))
        return _total(write.replies)

    async def upsert(self, job: Job, name: str, keys: Array, rows: Array) -> Fields:
        positions = await self._positions(job, keys)
        write = await ShardedWrite.begin(self._cluster, job, positions, name)
        if definition := write.definition:
            rows = await _checked(job, keys, "rows", rows, definition.dim, definition.dtype)
            shares = await _shares(job, positions, keys=keys.ravel(), rows=rows)
            await write.commit(_works(partial(_OWN.upsert, name=name), shares))
        return _total(write.replies)

    async def remove(self, job: Job, name: str, keys: Array) -> Fields:
        shares = await _shares(job, await self._positions(job, keys), keys=keys.ravel())
        write = await ShardedWrite.begin(self._cluster, job, shares, name)
        return _total(await write.commit(_works(partial(_OWN.remove, name=name), shares)))

    async def evict(self, job: Job, name: str, idle_seconds: float) -> Fields:
        works = self._cluster.everywhere(partial(_OWN.evict, name=name, idle_seconds=idle_seconds))
        write = await ShardedWrite.begin(self._cluster, job, works, name)
        return _total(await write.commit(works))

    async def _for_each_key(self, job: Job, read: Work, keys: Array) -> Array:
        positions = await self._positions(job, keys)
        found = await self._cluster.ask(_works(read, await _shares(job, positions, keys=keys.ravel())))
        size = sum(values.nbytes for values in found.values())
        job.lease.reserve(2 * size, "the shards' results")
        return await job.run_or_inline(partial(merging.in_places, found, positions, keys.shape), size / 4)

    async def _positions(self, job: Job, keys: Array) -> dict[int, Array]:
        return await self._split(job, partial(split, keys.ravel()), keys.size)

    async def _split(self, job: Job, splitter: Callable[[int], T], keys: int) -> T:
        job.lease.reserve(SPLITTING_BYTES * keys, "splitting the keys")
        return await job.run_or_inline(partial(splitter, self._cluster.count), SPLITTING_COST * keys)

    def _entry(self, name: str, entries: Mapping[int, Fields]) -> Fields:
        for shard, entry in entries.items():
            if "error" in entry:
                return {"name": name, "error": f"{self._cluster.name(shard)}: {entry['error']}"}
        try:
            merging.require_everywhere(name, entries, self._cluster.count)
            return _summary(entries)
        except InvalidArgument as error:
            return {"name": name, "error": str(error)}


async def _checked(job: Job, keys: Array, label: str, values: Array, dim: int, dtype: str) -> Array:
    """The whole request is checked here, so that no shard takes its share of one that another would refuse."""
    job.lease.reserve(8 * values.size, f"converting the {label}")
    return await job.run_or_inline(partial(rows_for, keys, label, values, dim, dtype), values.size)


async def _shares(job: Job, positions: Mapping[int, Array], **arguments: Array) -> dict[int, Fields]:
    """Each shard's share of some arguments that have a row for each key."""

    def take() -> dict[int, Fields]:
        return {shard: {name: array[own] for name, array in arguments.items()} for shard, own in positions.items()}

    job.lease.reserve(size := sum(array.nbytes for array in arguments.values()), "the shards' shares")
    return await job.run_or_inline(take, size / 4)


def _works(method: Work, shares: Mapping[int, Fields]) -> dict[int, Work]:
    return {shard: partial(method, **arguments) for shard, arguments in shares.items()}


def _total(replies: Mapping[int, Fields]) -> Fields:
    return {count: sum(reply[count] for reply in replies.values()) for count in next(iter(replies.values()))}


def _summary(summaries: Mapping[int, Fields]) -> Fields:
    each = list(summaries.values())
    merging.one_definition(each[0]["name"], [*map(Definition.from_dict, each)])
    totals = {field: sum(summary[field] for summary in each) for field in ("size", "bytes")}
    return each[0] | totals | {"steps": max(summary["steps"] for summary in each)}


# What follows runs on a shard.


async def _delete(job: Job, name: str) -> str | None:
    """Returns the message for a table that is not there, which is no fault on only some shards."""
    try:
        await _OWN.delete(job, name)
    except NotFound as error:
        return None if await first_try(job) else str(error)
    return None


async def _pool(job: Job, name: str, bags: Bags) -> tuple[Array, str]:
    return await _OWN.pool(job, name, bags, wide=True), (await _OWN.definition(job, name)).dtype


class _Exporting:
    """A shard's export, which gives a block when it is asked, so that no shard runs ahead of the merge."""

    def __init__(self, export: Export) -> None:
        self._export, self._blocks = export, export.blocks()

    async def describe(self, _: Job) -> tuple[Definition, int]:
        return self._export.definition, self._export.size

    async def rewind(self, _: Job) -> None:
        self._blocks = self._export.blocks()

    async def next_block(self, _: Job) -> Block | None:
        return await anext(self._blocks, None)


@asynccontextmanager
async def _exporting(job: Job, name: str) -> AsyncIterator[_Exporting]:
    async with _OWN.export(job, name) as export:
        yield _Exporting(export)
