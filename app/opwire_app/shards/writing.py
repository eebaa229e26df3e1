"""A write to several shards, each of which commits its own part.

Its first round changes nothing. It finds the shards that are down, those that have made this write already, and the
definition against which the request is checked. So only a shard that fails during the commit can leave a write
unfinished, and a repeat under the same key then sends the parts that are missing.
"""

import asyncio
import contextvars
import secrets
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

from opwire_app.service.attempts import Note
from opwire_app.service.jobs import Job
from opwire_app.service.stored_tables import StoredTables
from opwire_app.shards.cluster import Cluster, Works, errors_in
from opwire_app.shards.merging import one_definition
from opwire_app.shards.shard import Write, first_try
from opwire_ops.core.errors import ConnectionFailed, Unfinished
from opwire_ops.tables.definition import Definition


class ShardedWrite:
    """One request's write, from when its body has been read.

    Attributes:
        replies: The reply of each shard that has made its part, in this request or in an earlier try.
        definition: That of the table, unless no shard is left to write to it.
    """

    def __init__(self, cluster: Cluster, job: Job) -> None:
        self._cluster = cluster
        # Ray may itself repeat a call whose shard has died, so a write with no key is given one.
        self._write = Write(job.attempt.key, job.attempt.note) if job.attempt else Write(secrets.token_hex(16), b"")
        self.replies: dict[int, Any] = {}
        self.definition: Definition | None = None

    @classmethod
    async def begin(cls, cluster: Cluster, job: Job, shards: Iterable[int] = (), table: str | None = None) -> Self:
        """Makes the first round on these shards, or else on all. `table` is one that the write needs to exist."""
        job.require_write()
        self = cls(cluster, job)
        works = dict.fromkeys(shards or range(cluster.count), partial(_prepare, table=table))
        found = await cluster.ask(works, self._write)
        self.replies = {shard: note.reply for shard, note in found.items() if isinstance(note, Note)}
        if table and (definitions := [each for each in found.values() if isinstance(each, Definition)]):
            self.definition = one_definition(table, definitions)
        if job.attempt:
            job.attempt.is_repeat = len(self.replies) == len(works)
        return self

    async def rehearse(self, works: Works) -> None:
        """Raises what any of this work does, which must change nothing."""
        await self._cluster.ask(self._unmade(works), self._write)

    async def commit(self, works: Works) -> dict[int, Any]:
        """Sends the work of each shard that has not made its part, and returns `replies`.

        Raises `Unfinished` if that fails on a shard, unless it is certain that none has changed.
        """
        # Ray cancels a request whose client has gone, with all the calls made in its context. That would tear a write.
        calls = self._cluster.outcomes(self._unmade(works), self._write)
        sending = asyncio.create_task(calls, context=contextvars.Context())
        try:
            outcomes = await asyncio.shield(sending)
        finally:
            await asyncio.wait([sending])
        errors = errors_in(outcomes)
        self.replies |= {shard: reply for shard, reply in outcomes.items() if shard not in errors}
        if errors and (self.replies or any(isinstance(error, ConnectionFailed) for error in errors.values())):
            shard = min(errors)
            raise Unfinished(
                f"{self._cluster.name(shard)}: {errors[shard]}; the write may be made on only some shards, "
                "and sending it again with the same Idempotency-Key finishes it"
            )
        self._cluster.results(outcomes)
        return self.replies

    def _unmade(self, works: Works) -> Works:
        return {shard: work for shard, work in works.items() if shard not in self.replies}


async def _prepare(job: Job, table: str | None) -> Note | Definition | None:
    """A shard's part of the first round."""
    return await first_try(job) or (await StoredTables().definition(job, table) if table else None)
