"""Writes to one table, which wait in a line. The first in it makes those behind it too, with one lock and one flush.

A file may change only once its record is on disk, and the next write must see that change. So writers of one table
cannot share a flush unless they share a transaction.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from opwire_app.service.admission import LIGHT_COST, Line
from opwire_app.service.jobs import Job
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import OpwireError
from opwire_ops.reference.patches import Patched
from opwire_ops.store.layout import TABLE
from opwire_ops.store.transaction import Transaction

R = TypeVar("R")

Reply: TypeAlias = dict[str, Any]
# From a table's parts and some requests: the parts' new values, as if each were made in turn, and a reply for each.
TableChange: TypeAlias = Callable[
    [Mapping[str, Array], Sequence[R]], tuple[Mapping[str, Array | Patched], Sequence[Reply]]
]

_MOST_TOGETHER = 64


@dataclass(eq=False)
class _Write:
    """One request in the line."""

    job: Job
    change: TableChange[Any]
    request: Any
    cost: float
    may_join: bool
    taken: asyncio.Event | None = None  # while another request is making it; set when that is over
    reply: Reply | None = None  # once it is committed


async def change_table(
    job: Job, name: str, change: TableChange[R], request: R, cost: float, *, together: bool = True
) -> Reply:
    """Commits what `change` makes of the request, and returns its reply.

    If `together`, light requests that wait with the same `change` are passed to it in one call.
    """
    job.require_write()
    line = job.service.admission.line_for((TABLE, name))
    write = _Write(job, change, request, cost, may_join=together and cost <= LIGHT_COST)
    line.waiting.append(write)
    try:
        async with job.first_in(line):
            while write.reply is None:
                await _lead(name, line, write)
    except OpwireError:
        while write.taken and not write.taken.is_set():  # it timed out, but an error must mean that nothing changed
            await write.taken.wait()
        if write.reply is None:
            raise
    finally:
        line.waiting.remove(write)
    return write.reply


async def _lead(name: str, line: Line, leader: _Write) -> None:
    """Makes the leader's write and those that may join it. If they fail together, each is left to try alone."""
    transaction = leader.job.store.transaction([], [name], leader.job.deadline, TABLE)
    batch = [leader, *_followers(line, leader)] if leader.may_join else [leader]
    taken = asyncio.Event()
    for write in batch[1:]:
        write.taken = taken
    try:
        await leader.job.transact(transaction, partial(_commit, transaction, name, batch))
    except Exception:
        if len(batch) == 1:
            raise
        for write in batch:
            write.may_join = False
    finally:
        taken.set()


def _followers(line: Line, leader: _Write) -> list[_Write]:
    alike = [x for x in line.waiting if x is not leader and x.reply is None and x.change is leader.change]
    return [x for x in alike if x.may_join and not x.job.deadline.abandoned][: _MOST_TOGETHER - 1]


def _commit(transaction: Transaction, name: str, batch: Sequence[_Write]) -> None:
    with transaction:
        values, replies = batch[0].change(transaction.read_table(name), [write.request for write in batch])
        for write, reply in zip(batch, replies, strict=True):
            write.job.will_reply(reply)
        transaction.receipts = [write.job.attempt for write in batch if write.job.attempt]
        transaction.write_table(name, values)
        for write, reply in zip(batch, replies, strict=True):
            write.reply = reply
