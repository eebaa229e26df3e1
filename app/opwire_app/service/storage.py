"""Changing and reading whole files of the store, for a job."""

import asyncio
import tarfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from opwire_app.service.jobs import Job
from opwire_ops.core.errors import Malformed
from opwire_ops.store.layout import Contents, Kind, contents_of
from opwire_ops.store.restoring import LONGEST_HEADERS, Restoring, next_member
from opwire_ops.store.staging import Staged
from opwire_ops.store.upload import BLOCK, Upload
from opwire_ops.wire import npy
from opwire_ops.wire.writing import Piece


class _Closable(Protocol):
    """A file, or something that holds files."""

    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)

ReadInto: TypeAlias = Callable[[memoryview], Awaitable[memoryview]]  # fills a buffer from the body, until that ends


@asynccontextmanager
async def closing_off_the_loop(opening: Awaitable[C]) -> AsyncIterator[C]:
    """As `contextlib.closing`. Closing a file that was deleted frees its blocks, which takes the disk's time."""
    thing = await opening
    try:
        yield thing
    finally:
        await asyncio.to_thread(thing.close)


async def put(job: Job, kind: Kind, name: str, pieces: Sequence[Piece]) -> None:
    """Stores a file with these contents, in place of any of that name."""
    stage = partial(job.store.stage, kind, name, sum(map(len, pieces)), job.deadline)
    async with closing_off_the_loop(job.on_disk(stage)) as staged:

        def fill() -> None:
            for piece in pieces:
                staged.write(piece)
            staged.finish()

        await job.on_disk(fill)
        await publish(job, staged)


@asynccontextmanager
async def uploaded(job: Job, name: str, length: int | None, read_into: ReadInto) -> AsyncIterator[Upload]:
    """Stages an `.npy` file as it arrives. It may take any time, as long as each block comes within the timeout."""
    buffer = _buffer(job, length, npy.LONGEST_HEADER)
    start = await read_into(buffer)
    async with closing_off_the_loop(job.on_disk(partial(Upload, job.store, name, start, length, job.deadline))) as file:
        while block := await read_into(buffer):
            await job.on_disk(partial(file.add, block))
        await job.on_disk(file.finish)
        job.restart_clock()
        yield file


async def restore(job: Job, prefix: str, read_into: ReadInto) -> Contents:
    """Stages a backup's tar as it arrives, as `uploaded` does a file, and commits what has names with `prefix`."""
    buffer = _buffer(job, None, LONGEST_HEADERS)

    async def read(size: int) -> memoryview:
        if len(block := await read_into(buffer[:size])) < size:
            raise Malformed("the backup is cut short: its tar archive has no end")
        return block

    async with closing_off_the_loop(job.on_disk(partial(Restoring, job.store, prefix, job.deadline))) as backup:
        while member := await next_member(read):
            await job.on_disk(partial(backup.begin, member))
            for start in range(0, member.size, len(buffer)):
                await job.on_disk(partial(backup.add, await read(min(len(buffer), member.size - start))))
            await read(-member.size % tarfile.BLOCKSIZE)
        while await read_into(buffer):  # the zeros that end it
            pass
        await job.on_disk(backup.finish)
        job.restart_clock()
        job.will_reply(contents := contents_of(backup.staged))
        await publish(job, *backup.staged.values())
    return contents


async def publish(job: Job, *staged: Staged) -> None:
    """Commits finished files, in place of any of their names."""
    transaction = job.store.replacing([each.file for each in staged], job.deadline)
    await job.transact(transaction, partial(transaction.publish, *staged))


async def remove(job: Job, kind: Kind, name: str) -> None:
    transaction = job.store.transaction([], [name], job.deadline, kind)
    job.will_reply(None)
    await job.transact(transaction, partial(transaction.remove, kind, name))


def _buffer(job: Job, length: int | None, least: int) -> memoryview:
    size = max(min(BLOCK, job.service.budget.limit // 8, length or BLOCK), least)
    job.lease.reserve(2 * size, "the upload's buffers")
    return np.empty(size, np.uint8).data
