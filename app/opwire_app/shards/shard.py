"""A shard: a service with a store of its own and no HTTP, which does the work that an ingress sends it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import msgspec

from opwire_app.service.attempts import Attempt, Note
from opwire_app.service.jobs import Job
from opwire_app.service.service import Service
from opwire_app.settings import Settings
from opwire_app.shards.folders import Stamp, check_folder, is_stamped, write_stamp
from opwire_ops.core.errors import DeadlineExceeded, OpwireError, Overloaded, show
from opwire_ops.core.memory import out_of_memory
from opwire_ops.store.layout import TABLE

# Ray carries these to the shard, so each is a named function, or a `partial` of one.
Work: TypeAlias = Callable[..., Awaitable[Any]]
Opening: TypeAlias = Callable[[Job], AbstractAsyncContextManager[Any]]

HOLD_SECONDS = 60  # for which a shard keeps something open that its ingress has not renewed

_log = logging.getLogger("opwire")


class Write(NamedTuple):
    """The request that some work is for: its idempotency key, and what tells it from another with that key."""

    key: str
    fingerprint: bytes


class HeldWork(NamedTuple):
    """Work that is given what the shard holds under a ticket, before its job."""

    ticket: str
    work: Work


class Survey(NamedTuple):
    """What a shard has found in its folder."""

    is_stamped: bool
    has_tables: bool


@dataclass
class _Held:
    """Something that stays open between calls, such as an export."""

    thing: Any
    stack: AsyncExitStack
    renewed: float
    in_use: asyncio.Lock = field(default_factory=asyncio.Lock)


class Shard:
    """One of the stores that a cluster's tables are split over. Its folder is the `store` of its settings.

    Raises `InvalidArgument` if that folder is missing, or is not this shard's.
    """

    def __init__(self, settings: Settings, stamp: Stamp) -> None:
        self._folder, self._stamp = settings.store.expanduser(), stamp
        check_folder(self._folder, stamp)
        self._is_stamped = is_stamped(self._folder)
        self._held: dict[str, _Held] = {}
        self.service = Service(settings)

    async def check_health(self) -> None:
        """Raises if the shard should be started again. It also closes what an ingress that died had left open."""
        for ticket, held in list(self._held.items()):
            if time.monotonic() > held.renewed + HOLD_SECONDS:
                await self.release(ticket)
        self.service.require_live()
        if is_stamped(self._folder) != self._is_stamped:
            raise OpwireError(f"the volume at {show(str(self._folder))} has changed since the shard started")

    async def answer(self, method: str, *arguments: Any) -> Any:
        """The result of one of the methods below, or the `OpwireError` that it raised."""
        try:
            return await getattr(self, method)(*arguments)
        except MemoryError:
            return out_of_memory()
        except OpwireError as error:
            return error
        except Exception:
            _log.exception("A call of %s failed.", method)
            return OpwireError(f"the server failed; the log of shard {self._stamp.shard} has the cause")

    async def ping(self) -> None:
        """Does nothing, however busy the store is."""

    async def survey(self) -> Survey:
        return Survey(self._is_stamped, bool(await asyncio.to_thread(TABLE.names, self._folder)))

    async def stamp(self) -> None:
        await asyncio.to_thread(write_stamp, self._folder, self._stamp)
        self._is_stamped = True

    async def require_ready(self) -> None:
        if not self._is_stamped:  # it has been started again, on an empty folder
            raise Overloaded(f"the folder {show(str(self._folder))} is empty; is its volume mounted?")

    async def run(self, work: Work | HeldWork, write: Write | None) -> Any:
        """The result of the work. If it is for a write that this shard has made already, the result that that had."""
        await self.require_ready()
        with closing(self._job(write)) as job:
            await job.admit(0, 0)
            try:
                if not isinstance(work, HeldWork):
                    return await work(job)
                async with (held := self._held_by(work.ticket)).in_use:
                    return await work.work(held.thing, job)
            except (Overloaded, DeadlineExceeded):
                raise
            except OpwireError:
                if first := await first_try(job):
                    return first.reply
                raise

    async def hold(self, ticket: str, opening: Opening) -> None:
        """Opens something for later work, and keeps it until the ticket is released, or is no longer renewed."""
        await self.require_ready()
        async with AsyncExitStack() as stack:
            job = stack.enter_context(closing(self._job(None)))
            thing = await stack.enter_async_context(opening(job))
            self._held[ticket] = _Held(thing, stack.pop_all(), time.monotonic())

    async def renew(self, ticket: str) -> None:
        self._held_by(ticket).renewed = time.monotonic()

    async def release(self, ticket: str) -> None:
        if held := self._held.pop(ticket, None):
            async with held.in_use:
                await held.stack.aclose()

    def _held_by(self, ticket: str) -> _Held:
        if ticket not in self._held:
            raise Overloaded("it has restarted, or has lost touch with the ingress, during the request; try again")
        return self._held[ticket]

    def _job(self, write: Write | None) -> Job:
        job = Job(self.service)
        job.attempt = write and Attempt(*write)
        return job


async def first_try(job: Job) -> Note | None:
    """The note of the job's write, if the store has made it already."""
    if not (job.attempt and (note := await job.on_disk(partial(job.store.note_of, job.attempt.key, job.deadline)))):
        return None
    job.attempt.require_same(first := msgspec.msgpack.decode(note, type=Note))
    return first
