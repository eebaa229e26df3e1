"""What the `/tables` routes need of whatever holds the tables."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from opwire_app.service.jobs import Job
from opwire_ops.core.dtypes import Array
from opwire_ops.reference.nearest import Matches
from opwire_ops.tables.arguments import Bags, Queries
from opwire_ops.tables.definition import Definition

Fields: TypeAlias = dict[str, Any]  # of a reply, as plain values

_EXPORT_BLOCK_BYTES = 1 << 22


class Export(NamedTuple):
    """A table as of one moment. Each call of `blocks` goes through its keys and rows, in the order of the keys."""

    definition: Definition
    size: int
    blocks: Callable[[], AsyncIterator[tuple[Array, Array]]]


def export_block_rows(definition: Definition) -> int:
    """The rows in each block of an export but the last."""
    return _EXPORT_BLOCK_BYTES // (definition.row_bytes + 8)


class Tables(Protocol):
    """Embedding tables by name. Keys are int64 of any shape. Each write tells its job its reply before it commits."""

    async def create(self, job: Job, name: str, definition: Definition, exist_ok: bool) -> Fields:
        """The summary of the new table, or with `exist_ok`, of one that has the same definition."""

    async def describe(self, job: Job, name: str) -> Fields:
        """The table's summary."""

    async def listing(self, job: Job) -> list[Fields]:
        """Each table's summary, or its name and an `error`."""

    async def delete(self, job: Job, name: str) -> None: ...

    async def contains(self, job: Job, name: str, keys: Array) -> Array: ...

    async def lookup(self, job: Job, name: str, keys: Array) -> Array: ...

    async def pool(self, job: Job, name: str, bags: Bags) -> Array: ...

    async def search(self, job: Job, name: str, queries: Queries) -> tuple[Matches, str]:
        """The matches in order, and the dtype for their scores."""

    def export(self, job: Job, name: str) -> AbstractAsyncContextManager[Export]: ...

    async def step(self, job: Job, name: str, keys: Array, grads: Array, lr: float | None) -> Fields:
        """The number of rows `added`."""

    async def upsert(self, job: Job, name: str, keys: Array, rows: Array) -> Fields:
        """The number of rows `added`."""

    async def remove(self, job: Job, name: str, keys: Array) -> Fields:
        """The number of rows `removed`."""

    async def evict(self, job: Job, name: str, idle_seconds: float) -> Fields:
        """The number of rows `removed`."""
