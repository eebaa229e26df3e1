"""Calling shards side by side."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeAlias

from opwire_app.shards.shard import HOLD_SECONDS, HeldWork, Opening, Survey, Work, Write
from opwire_ops.core.errors import ConnectionFailed, InvalidArgument, OpwireError, Overloaded

# Calls `Shard.answer`. It raises `ConnectionFailed` if no answer comes, and the shard may then have done the work.
Link: TypeAlias = Callable[..., Awaitable[Any]]
Works: TypeAlias = Mapping[int, Work | HeldWork]

_START_SECONDS = 30  # that an ingress waits for every shard, before it starts without those that are down


class Cluster:
    """The shards, as an ingress sees them. Work and results are by shard number."""

    def __init__(self, links: Sequence[Link]) -> None:
        self._links, self.count = links, len(links)

    def everywhere(self, work: Work | HeldWork) -> Works:
        return dict.fromkeys(range(self.count), work)

    async def join(self) -> None:
        """Waits for the shards, and stamps the folders of a new cluster.

        Raises `InvalidArgument` if a folder is empty beside others with tables, since its rows would seem to be gone.
        """
        start = time.monotonic()
        while True:
            surveys = {shard: x for shard, x in (await self._call_all("survey")).items() if isinstance(x, Survey)}
            blank = [shard for shard, survey in surveys.items() if not survey.is_stamped]
            has_tables = any(survey.has_tables for survey in surveys.values())
            if has_tables and blank:
                raise InvalidArgument(
                    f"the folder of shard {blank[0]} is empty, but other shards hold tables; mount its volume, "
                    "or to change the shards, back up and then restore into empty folders"
                )
            if len(surveys) == self.count or (has_tables and time.monotonic() > start + _START_SECONDS):
                break
            await asyncio.sleep(0.5)
        for shard in blank:  # in turn, so that of two shards that were given one folder, the second notices
            self.results(await self._call({shard: ("stamp",)}))

    async def require_ready(self) -> None:
        """Raises `Overloaded` unless every shard answers."""
        self.results(await self._call_all("require_ready"))

    async def ask(self, works: Works, write: Write | None = None) -> dict[int, Any]:
        """The results of work that changes nothing. Raises the error of a shard that has one."""
        return self.results(await self.outcomes(works, write))

    async def ask_all(self, work: Work | HeldWork) -> dict[int, Any]:
        return await self.ask(self.everywhere(work))

    @asynccontextmanager
    async def holding(self, opening: Opening) -> AsyncIterator[Callable[..., HeldWork]]:
        """Has every shard open something. This gives a function that makes work of its method and some arguments."""
        ticket = secrets.token_hex(16)

        async def keep_renewing() -> None:
            while True:
                await asyncio.sleep(HOLD_SECONDS / 6)
                await self._call_all("renew", ticket)

        renewing = asyncio.create_task(keep_renewing())
        try:
            self.results(await self._call_all("hold", ticket, opening))
            yield lambda method, **arguments: HeldWork(ticket, partial(method, **arguments))
        finally:
            renewing.cancel()
            await self._call_all("release", ticket)

    async def outcomes(self, works: Works, write: Write | None) -> dict[int, Any]:
        """What comes of each shard's work, which is a result or an error."""
        return await self._call({shard: ("run", work, write) for shard, work in works.items()})

    def results(self, outcomes: dict[int, Any]) -> dict[int, Any]:
        """The outcomes, if none is an error. An error names its shard, unless it is that of every shard."""
        if not (errors := errors_in(outcomes)):
            return outcomes
        for shard, error in errors.items():
            if isinstance(error, ConnectionFailed):
                raise Overloaded(f"{self.name(shard)}: {error}; try again")
        shard = min(errors)
        if len(errors) == len(outcomes) and not isinstance(errors[shard], Overloaded):
            raise errors[shard]
        raise errors[shard]._at(self.name(shard))

    def name(self, shard: int) -> str:
        return f"shard {shard} of {self.count}"

    async def _call_all(self, *call: Any) -> dict[int, Any]:
        return await self._call(dict.fromkeys(range(self.count), call))

    async def _call(self, calls: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        async def outcome(shard: int) -> Any:
            try:
                return await self._links[shard](*calls[shard])
            except ConnectionFailed as error:
                return error

        return dict(zip(calls, await asyncio.gather(*map(outcome, calls)), strict=True))


def errors_in(outcomes: Mapping[int, Any]) -> dict[int, OpwireError]:
    return {shard: outcome for shard, outcome in outcomes.items() if isinstance(outcome, OpwireError)}
