"""Restoring any backup into the shards.

The ingress first takes the whole backup onto its own disk, and checks it as a server would. It then deals out the rows
a block at a time. No shard commits until every one has its rows on disk.
"""

import tarfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import numpy as np

from opwire_app.service import storage
from opwire_app.service.backups import staged_backup
from opwire_app.service.jobs import Job
from opwire_app.service.storage import ReadInto
from opwire_app.shards.backup import BLOCK_BYTES, column_blocks, header_and_size
from opwire_app.shards.cluster import Cluster, Works
from opwire_app.shards.shard import HeldWork
from opwire_app.shards.splitting import shards_of, split
from opwire_app.shards.writing import ShardedWrite
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.spec import Spec
from opwire_ops.store.layout import PART, Contents, contents_of
from opwire_ops.store.restoring import Restoring
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.parts import COLUMNS, INDEXING_BYTES, Parts, build, counts_in, definition_in


async def restore(cluster: Cluster, job: Job, prefix: str, read_into: ReadInto) -> Contents:
    """Restores the tables whose names start with `prefix`, and returns their names. Shards hold nothing else."""
    job.lease.reserve(8 * BLOCK_BYTES, "the shards' blocks")
    async with staged_backup(job, prefix, read_into) as backup:
        if not (names := contents_of(backup.staged)["tables"]):
            raise InvalidArgument(f"the backup has no table whose name starts with {show(prefix)}; shards hold no more")
        write = await ShardedWrite.begin(cluster, job)
        if len(write.replies) < cluster.count:
            async with cluster.holding(_receiving) as held:
                for name in names:
                    parts = {part: await job.on_disk(partial(_staged, job, backup, name, part)) for part in PART}
                    await _deal(cluster, held, job, name, parts)
                await cluster.ask_all(held(_Receiving.finish))
                await write.commit(cluster.everywhere(held(_Receiving.commit)))
    return {"tensors": [], "graphs": [], "tables": names}


async def _deal(cluster: Cluster, held: Callable[..., HeldWork], job: Job, name: str, parts: Parts) -> None:
    """Sends each shard its rows of one table, a column at a time."""
    counts, keys = counts_in(parts), parts["keys"]

    def count(block: slice) -> Array:
        return np.bincount(shards_of(keys[block], cluster.count), minlength=cluster.count)

    def shares(column: Array, block: slice) -> Works:
        positions = split(keys[block], cluster.count)
        return {shard: held(_Receiving.add, values=column[block][own]) for shard, own in positions.items()}

    sizes = np.zeros(cluster.count, np.int64)
    for block in column_blocks(keys, counts.size):
        job.restart_clock()
        sizes += await job.on_disk(partial(count, block))
    for part in COLUMNS:
        column = parts[part]
        specs = (Spec(column.dtype, (size, *column.shape[1:])) for size in sizes.tolist())
        await cluster.ask(
            {shard: held(_Receiving.begin, name=name, part=part, spec=x) for shard, x in enumerate(specs)}
        )
        for block in column_blocks(column, counts.size):
            job.restart_clock()
            await cluster.ask(await job.on_disk(partial(shares, column, block)))
    await cluster.ask_all(held(_Receiving.end_table, name=name, definition=definition_in(parts), steps=counts.steps))
    job.restart_clock()


def _staged(job: Job, backup: Restoring, name: str, part: str) -> Array:
    with backup.staged[PART[part].file(name)].path.open("rb") as file:
        return job.store.maps.arrays(PART[part], scan=True).read(name, file).array


# What follows runs on a shard.


class _Receiving:
    """A shard's part of a backup, staged as it arrives. `begin` and `add` to each column, and then `end_table`."""

    def __init__(self, backup: Restoring) -> None:
        self._backup = backup

    async def begin(self, job: Job, name: str, part: str, spec: Spec) -> None:
        member = tarfile.TarInfo(PART[part].file(name))
        header, member.size = header_and_size(name, spec)
        await job.on_disk(partial(self._backup.begin, member))
        await job.on_disk(partial(self._backup.add, memoryview(header)))

    async def add(self, job: Job, values: Array) -> None:
        await job.on_disk(partial(self._backup.add, dtypes.bytes_in(values)))

    async def end_table(self, job: Job, name: str, definition: Definition, steps: int) -> None:
        """Adds the parts that are not columns, of which the index is this shard's own."""
        keys = await job.on_disk(partial(_staged, job, self._backup, name, "keys"))
        job.lease.reserve(INDEXING_BYTES * len(keys), "building the table's index")
        for part, array in (await job.on_disk(partial(build, definition, steps, {"keys": keys}))).items():
            if part not in COLUMNS:
                job.restart_clock()
                await self.begin(job, name, part, Spec(array.dtype, array.shape))
                await self.add(job, array)

    async def finish(self, job: Job) -> None:
        await job.on_disk(self._backup.finish)

    async def commit(self, job: Job) -> None:
        await storage.publish(job, *self._backup.staged.values())


@asynccontextmanager
async def _receiving(job: Job) -> AsyncIterator[_Receiving]:
    async with storage.closing_off_the_loop(job.on_disk(partial(Restoring, job.store, "", Deadline()))) as backup:
        yield _Receiving(backup)
