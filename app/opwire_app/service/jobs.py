"""One request's hold on the service: its memory, its deadline, and its turns on the threads."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, TypeVar

import anyio

from opwire_app.service.admission import INLINE_COST, Line, Pool, Queue
from opwire_app.service.attempts import Attempt
from opwire_app.service.service import Service
from opwire_ops.core.deadline import CURRENT, Deadline
from opwire_ops.core.errors import DeadlineExceeded, Forbidden
from opwire_ops.core.memory import Lease
from opwire_ops.store.locks import POLL_SECONDS, Locks
from opwire_ops.store.transaction import Transaction

T = TypeVar("T")


async def _cannot_tell() -> bool:
    return False


class Job:
    """Runs the steps of one request, each once, where it belongs.

    `until_gone` waits for the request's client to go, or returns False if it cannot tell yet.
    """

    def __init__(self, service: Service, until_gone: Callable[[], Awaitable[bool]] = _cannot_tell) -> None:
        self.service, self.store, self._admission = service, service.store, service.admission
        self.lease = Lease(service.budget)
        self.deadline = Deadline(service.settings.timeout)
        self.op_name: str | None = None  # for its metrics, if it runs one op
        self.why_read_only: str | None = None
        self.attempt: Attempt | None = None  # if it has an idempotency key
        self.body_cost = 0.0  # of decoding its body, and again of building from it
        self._body_bytes = 0
        self._admitted_to: set[Queue] = set()
        self._queued: Future[Any] | None = None
        self._until_gone = until_gone
        self._watch: asyncio.Task[None] | None = None

    def close(self) -> None:
        """Frees all that it holds. It may be called more than once."""
        if self._watch:
            self._watch.cancel()
        # Both lead back to the request, which would otherwise stay in memory until a full garbage collection.
        self._watch, self._until_gone = None, _cannot_tell
        self.lease.release(self.lease.held)
        self._admission.body_bytes -= self._body_bytes
        self._body_bytes = 0

    async def admit(self, body_size: int, body_cost: float) -> None:
        """Waits for the request's turn to start. Raises `Overloaded` if it is to be refused."""
        self._admitted_to.add(self._admission.admit(body_size, body_cost))
        await self._admission.wait_to_start()
        self._admission.require_room_for_body(body_size)  # other bodies may have started meanwhile

    def hold_body(self, size: int) -> None:
        """Reserves memory until the body has this much."""
        if not self._admission.is_large(self._body_bytes):  # a body of unknown size may be turning into a large one
            self._admission.require_room_for_body(size)
        self.lease.reserve(more := size - self._body_bytes, "the body")
        self._body_bytes = size
        self._admission.body_bytes += more

    def require_write(self) -> None:
        """Raises `Forbidden` unless the request may change the store."""
        if self.why_read_only:
            raise Forbidden(f"the request writes to the store, but {self.why_read_only}")
        self.store.require_writable()

    def will_reply(self, reply: Mapping[str, Any] | None) -> None:
        """Keeps the body of the reply with the write that is about to commit, for a repeat of the request."""
        if self.attempt:
            self.attempt.will_reply(reply)

    def restart_clock(self) -> None:
        """Gives what follows the whole `timeout`."""
        self.deadline.at = time.monotonic() + self.service.settings.timeout

    async def run_or_inline(self, work: Callable[[], T], cost: float) -> T:
        """As `run`, for work that cannot block. It is done right here if a hand-over would cost more."""
        if cost < INLINE_COST:
            return work()
        return await self.run(work, cost)

    async def run(self, work: Callable[[], T], cost: float) -> T:
        """The result of `work`, from a light or a heavy thread."""
        return await self.run_in(self._admission.pool_for(cost), work)

    async def on_disk(self, work: Callable[[], T]) -> T:
        """The result of `work`, from a thread that may wait for the disk."""
        return await self.run_in(self._admission.disk, work)

    async def run_locked(self, transaction: Transaction, work: Callable[[], T], cost: float) -> T:
        """As `run`, once the transaction has its locks, which it then keeps. Waiting for them takes no thread."""
        pool_for = self._admission.pool_for
        return await self._run_with_locks(transaction, work, pool_for(cost), pool_for(cost, holds_locks=True))

    async def transact(self, transaction: Transaction, work: Callable[[], T]) -> T:
        """The result of `work` on the disk, under the transaction's locks."""
        with transaction.locks:
            return await self._run_with_locks(transaction, work, self._admission.disk, self._admission.disk)

    async def _run_with_locks(self, transaction: Transaction, work: Callable[[], T], first: Pool, later: Pool) -> T:
        """Runs `work` in the `first` pool if the locks are free, and otherwise in the `later` one, once they are."""

        def begin() -> tuple[T]:
            transaction.begin()
            return (work(),)

        transaction.receipts = [self.attempt] if self.attempt else []
        result = await self.run_in(first, lambda: begin() if transaction.locks.try_acquire() else None)
        if result is None:
            await self._wait_for(transaction.locks)
            result = await self.run_in(later, begin)
        return result[0]

    async def _wait_for(self, locks: Locks) -> None:
        """Waits without a thread. Each try opens a file, so it is made on one."""
        locks.release()  # only the first in the line may hold anything, or it would wait for those behind it
        async with self.first_in(self._admission.line_for((locks.shared, locks.exclusive))):
            with self._place_in(self._admission.for_locks):
                while not await self.on_disk(locks.try_acquire):
                    await asyncio.sleep(POLL_SECONDS)

    @asynccontextmanager
    async def first_in(self, line: Line) -> AsyncIterator[None]:
        """Waits for the request's turn in the line, until its deadline."""
        with self._place_in(self._admission.for_locks):
            try:
                async with asyncio.timeout(self.deadline.at - time.monotonic()):
                    await line.acquire()
            except TimeoutError:
                raise _waited_too_long() from None
        try:
            yield
        finally:
            line.release()

    async def run_in(self, pool: Pool, work: Callable[[], T]) -> T:
        """The result of `work`, from one of the pool's threads. Work that has started is always waited for."""
        with self._place_in(pool):
            self._queued = queued = pool.executor.submit(self._before_deadline, work)
            done = asyncio.wrap_future(queued)
            try:
                await asyncio.wait([done], timeout=self.deadline.at - time.monotonic())
            except asyncio.CancelledError:
                self.deadline.abandoned = True
                raise
            finally:
                self._queued = None
                if not queued.cancel():
                    await _wait_through_cancellation(done)  # it is using our memory and locks
        if queued.cancelled():
            self.deadline.check()
            raise _waited_too_long()
        return done.result()

    async def _abandon_when_gone(self) -> None:
        if await self._until_gone():
            self.deadline.abandoned = True
            if self._queued:
                self._queued.cancel()

    def _before_deadline(self, work: Callable[[], T]) -> T:
        CURRENT.set(self.deadline)
        self.deadline.check()
        return work()

    def _place_in(self, queue: Queue) -> AbstractContextManager[None]:
        """A queue refuses a request only as it first arrives there, and never after it has waited in it."""
        if queue not in self._admitted_to:
            queue.require_room()
            self._admitted_to.add(queue)
        if self._watch is None or self._watch.done():
            self._watch = asyncio.create_task(self._abandon_when_gone())
        return queue.place()


async def _wait_through_cancellation(done: asyncio.Future[Any]) -> None:
    """Waits for `done` even if this task is cancelled, and only then lets the cancellation go on."""
    cancellation = None
    with anyio.CancelScope(shield=True):  # or Starlette's way of cancelling would strike again at every try
        while not done.done():
            try:
                await asyncio.wait([done])
            except asyncio.CancelledError as error:
                cancellation = error
    done.exception()  # so that asyncio does not log a failure that nobody wants
    if cancellation:
        raise cancellation


def _waited_too_long() -> DeadlineExceeded:
    return DeadlineExceeded("the request waited past the server's time limit (timeout)")
