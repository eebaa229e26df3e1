"""Changing and reading whole files of the store, for a job."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from opwire_app.service.jobs import Job
from opwire_ops.store.layout import Kind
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
    buffer = upload_buffer(job, length, npy.LONGEST_HEADER)
    start = await read_into(buffer)
    async with closing_off_the_loop(job.on_disk(partial(Upload, job.store, name, start, length, job.deadline))) as file:
        while block := await read_into(buffer):
            await job.on_disk(partial(file.add, block))
        await job.on_disk(file.finish)
        job.restart_clock()
        yield file


async def publish(job: Job, *staged: Staged) -> None:
    """Commits finished files, in place of any of their names."""
    transaction = job.store.replacing([each.file for each in staged], job.deadline)
    await job.transact(transaction, partial(transaction.publish, *staged))


async def remove(job: Job, kind: Kind, name: str) -> None:
    transaction = job.store.transaction([], [name], job.deadline, kind)
    job.will_reply(None)
    await job.transact(transaction, partial(transaction.remove, kind, name))


def upload_buffer(job: Job, length: int | None, least: int) -> memoryview:
    size = max(min(BLOCK, job.service.budget.limit // 8, length or BLOCK), least)
    job.lease.reserve(2 * size, "the upload's buffers")
    return np.empty(size, np.uint8).data
