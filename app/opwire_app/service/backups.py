"""Taking a backup and restoring one, for a job."""

import tarfile
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Protocol

from opwire_app.service import storage
from opwire_app.service.jobs import Job
from opwire_app.service.storage import ReadInto
from opwire_ops.core.errors import Malformed
from opwire_ops.store.archive import Archive
from opwire_ops.store.layout import Contents, contents_of
from opwire_ops.store.restoring import LONGEST_HEADERS, Restoring, next_member


class Backups(Protocol):
    """What the backup routes need of whatever holds the data. Only names that start with `prefix` are touched."""

    def archive(self, job: Job, prefix: str, checksums: bool) -> AbstractAsyncContextManager[Archive]: ...

    async def restore(self, job: Job, prefix: str, read_into: ReadInto) -> Contents:
        """The names that the body's tar held, once they are committed."""


class StoredBackups:
    """`Backups`, of the store of each job's service."""

    def archive(self, job: Job, prefix: str, checksums: bool) -> AbstractAsyncContextManager[Archive]:
        transaction = job.store.snapshot(job.deadline)
        pin_all = partial(transaction.archive, prefix, checksums=checksums)
        return storage.closing_off_the_loop(job.transact(transaction, pin_all))

    async def restore(self, job: Job, prefix: str, read_into: ReadInto) -> Contents:
        async with staged_backup(job, prefix, read_into) as backup:
            job.will_reply(contents := contents_of(backup.staged))
            await storage.publish(job, *backup.staged.values())
        return contents


@asynccontextmanager
async def staged_backup(job: Job, prefix: str, read_into: ReadInto) -> AsyncIterator[Restoring]:
    """Stages and checks a backup's tar as it arrives. It may take any time, while each block comes in the timeout."""
    buffer = storage.upload_buffer(job, None, LONGEST_HEADERS)

    async def read(size: int) -> memoryview:
        if len(block := await read_into(buffer[:size])) < size:
            raise Malformed("the backup is cut short: its tar archive has no end")
        return block

    opening = partial(Restoring, job.store, prefix, job.deadline)
    async with storage.closing_off_the_loop(job.on_disk(opening)) as backup:
        while member := await next_member(read):
            await job.on_disk(partial(backup.begin, member))
            for start in range(0, member.size, len(buffer)):
                await job.on_disk(partial(backup.add, await read(min(len(buffer), member.size - start))))
            await read(-member.size % tarfile.BLOCKSIZE)
        while await read_into(buffer):  # the zeros that end it
            pass
        await job.on_disk(backup.finish)
        job.restart_clock()
        yield backup
