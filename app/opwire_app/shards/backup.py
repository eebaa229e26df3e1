"""A backup of all the shards, which is that of one server that holds the whole tables.

The shards' rows pass through the ingress a block at a time. Only a table's index has to be made anew, in a file.
"""

import asyncio
import math
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opwire_app.service import storage
from opwire_app.service.jobs import Job
from opwire_app.shards.cluster import Cluster
from opwire_app.shards.merging import one_definition, require_everywhere
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import NotFound, TooLarge, show
from opwire_ops.core.limits import MAX_TABLE_ROWS
from opwire_ops.core.spec import Spec, concrete
from opwire_ops.reference.blocks import blocks
from opwire_ops.reference.key_index import homes_of
from opwire_ops.store import tensor_file
from opwire_ops.store.archive import Archive, Member
from opwire_ops.store.disk import allocate, reporting_a_full_disk
from opwire_ops.store.layout import PART, TABLE
from opwire_ops.store.transaction import Transaction
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.loops import on_numba
from opwire_ops.tables.parts import COLUMNS, Counts, build, counts_in, definition_in, index_length

BLOCK_BYTES = 1 << 22  # of a column, in one call


class _Share(NamedTuple):
    """What one shard has of a table."""

    definition: Definition
    counts: Counts


@asynccontextmanager
async def merged_archive(cluster: Cluster, job: Job, prefix: str, checksums: bool) -> AsyncIterator[Archive]:
    """The tables whose names start with `prefix`, each shard's rows as of one moment. Read it on a thread."""
    loop = asyncio.get_running_loop()
    job.lease.reserve(8 * BLOCK_BYTES, "the shards' blocks")
    async with cluster.holding(partial(_snapshot, prefix=prefix)) as held:
        tables: dict[str, dict[int, _Share]] = {}
        for shard, shares in (await cluster.ask_all(held(_Snapshot.describe))).items():
            for name, share in shares.items():
                tables.setdefault(name, {})[shard] = share
        if prefix and not tables:
            raise NotFound(f"nothing is stored under a name that starts with {show(prefix)}")

        def read(name: str, shard: int, column: str, block: slice) -> Array:
            asking = cluster.ask({shard: held(_Snapshot.read, name=name, column=column, block=block)})
            values: Array = asyncio.run_coroutine_threadsafe(asking, loop).result()[shard]
            return values

        def members() -> dict[str, Member]:
            files: dict[str, Member] = {}
            for name, shares in sorted(tables.items()):
                require_everywhere(name, shares, cluster.count)
                files |= _MergedTable(name, shares, partial(read, name), job.store.root).files()
            return files

        yield Archive(await job.on_disk(members), with_manifest=checksums)


class _MergedTable:
    """The files of a whole table. `read` gives a block of one shard's column, and `folder` has room for the index."""

    def __init__(
        self, name: str, shares: Mapping[int, _Share], read: Callable[[int, str, slice], Array], folder: Path
    ) -> None:
        self._name, self._shares, self._read = name, shares, read
        size, steps = sum(x.counts.size for x in shares.values()), max(x.counts.steps for x in shares.values())
        if size > MAX_TABLE_ROWS:
            raise TooLarge(
                f"table {show(name)} has {size} rows, over the {MAX_TABLE_ROWS} that a backup can hold; "
                "copy the shards' folders instead"
            )
        self._empty = build(one_definition(name, [share.definition for share in shares.values()]))
        self._counts = counts_in(self._empty)._replace(size=size, steps=steps, used_slots=size)
        self._index = _zeros_on_disk(folder, index_length(size), self._empty["index"].dtype)

    def files(self) -> dict[str, Member]:
        """They must be read once, in this order, since the index is filled as the keys pass."""
        files = self._whole("settings", self._empty["settings"]) | self._whole("counts", self._counts.to_array())
        for column in COLUMNS:
            empty = self._empty[column]
            spec = Spec(empty.dtype, (self._counts.size, *empty.shape[1:]))
            values = self._indexed(self._blocks(column)) if column == "keys" else self._blocks(column)
            files |= self._file(column, spec, values)
        return files | self._whole("index", self._index)

    def _blocks(self, column: str) -> Iterator[Array]:
        for shard, share in self._shares.items():
            for block in column_blocks(self._empty[column], share.counts.size):
                yield self._read(shard, column, block)

    def _indexed(self, key_blocks: Iterator[Array]) -> Iterator[Array]:
        rows = 0
        for keys in key_blocks:
            homes = homes_of(keys, self._counts.salt, len(self._index))
            order = np.argsort(homes)
            self._index[on_numba().free_slots(self._index, homes[order])] = rows + 1 + order
            rows += len(keys)
            yield keys

    def _whole(self, part: str, array: Array) -> dict[str, Member]:
        return self._file(part, Spec(array.dtype, array.shape), (array[x] for x in column_blocks(array, len(array))))

    def _file(self, part: str, spec: Spec, values: Iterable[Array]) -> dict[str, Member]:
        header, size = header_and_size(self._name, spec)
        chunks = chain([header], (block.tobytes() for block in values))
        return {PART[part].file(self._name): Member(size, time.time(), lambda: chunks)}


def header_and_size(name: str, spec: Spec) -> tuple[bytes, int]:
    """The start of the file for a table's part, and the size of the whole file."""
    header = tensor_file.header(name, spec)
    return header, len(header) + math.prod(concrete(spec.shape)) * dtypes.NUMPY[spec.dtype].itemsize


def column_blocks(column: Array, size: int) -> Iterator[slice]:
    """Blocks that cover so many rows of a column like this one. A column with no width has none."""
    row_bytes = column.itemsize * math.prod(column.shape[1:])
    return blocks(size, row_bytes, BLOCK_BYTES) if row_bytes else iter(())


def _zeros_on_disk(folder: Path, length: int, dtype: np.dtype[Any]) -> Array:
    """A mapped file with no name, which goes when the array does."""
    with reporting_a_full_disk(), tempfile.TemporaryFile(dir=folder) as file:
        allocate(file.fileno(), 0, length * dtype.itemsize)
        return np.asarray(np.memmap(file, dtype, "r+"))


# What follows runs on a shard.


class _Snapshot:
    """A shard's tables whose names start with a prefix, pinned as of one moment."""

    def __init__(self, transaction: Transaction, root: Path, prefix: str) -> None:
        with ExitStack() as stack:
            names = [name for name in TABLE.names(root) if name.startswith(prefix)]
            self._tables = {name: stack.enter_context(closing(transaction.pin_table(name))).parts for name in names}
            self._shares = {name: _Share(definition_in(x), counts_in(x)) for name, x in self._tables.items()}
            self._pins = stack.pop_all()

    def close(self) -> None:
        self._pins.close()

    async def describe(self, _: Job) -> dict[str, _Share]:
        return self._shares

    async def read(self, job: Job, name: str, column: str, block: slice) -> Array:
        return await job.on_disk(self._tables[name][column][block].copy)


def _snapshot(job: Job, prefix: str) -> AbstractAsyncContextManager[_Snapshot]:
    transaction = job.store.snapshot(job.deadline)
    pin_all = partial(_Snapshot, transaction, job.store.root, prefix)
    return storage.closing_off_the_loop(job.transact(transaction, pin_all))
