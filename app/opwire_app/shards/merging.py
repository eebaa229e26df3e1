"""Making one result of the shards' results."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from opwire_app.service.jobs import Job
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.tables.arguments import Bags
from opwire_ops.tables.definition import Definition

Block: TypeAlias = tuple[Array, Array]  # keys, and a row for each

SORTING_COST = 64  # of one key
POOLING_BYTES = 32  # of working memory for each value of a pooled row


def require_everywhere(name: str, holders: Collection[int], count: int) -> None:
    """Raises `InvalidArgument` unless all of so many shards hold a part of the table."""
    if lacking := [shard for shard in range(count) if shard not in holders]:
        raise _torn(name, f"is not on shard {lacking[0]}")


def one_definition(name: str, definitions: Sequence[Definition]) -> Definition:
    """The definition that the shards have for a table. Raises `InvalidArgument` if they differ."""
    if len(set(definitions)) > 1:
        raise _torn(name, "has another definition on some shards")
    return definitions[0]


def _torn(name: str, fault: str) -> InvalidArgument:
    return InvalidArgument(
        f"table {show(name)} {fault}: creating, deleting or restoring it is unfinished; restore it or delete it"
    )


def in_places(shares: Mapping[int, Array], positions: Mapping[int, Array], shape: tuple[int, ...]) -> Array:
    """The shards' values, each where its key is in the request's keys, which have this shape."""
    first = next(iter(shares.values()))
    merged = np.empty((sum(map(len, shares.values())), *first.shape[1:]), first.dtype)
    for shard, values in shares.items():
        merged[positions[shard]] = values
    return merged.reshape(shape + first.shape[1:])


def pooled(bags: Bags, shares: Sequence[tuple[Array, Bags]], partials: Sequence[Array], dtype: str) -> Array:
    """The rows of the whole bags, from those of the shares that `split_bags` made. An empty bag gives zeros."""
    counts, reduction = np.diff(bags.bounds), bags.reduction
    totals = np.full((len(counts), partials[0].shape[1]), reduction.identity("float64"), np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        for (numbers, share), rows in zip(shares, partials, strict=True):
            if reduction.selects:
                totals[numbers] = np.maximum(totals[numbers], rows)
            else:  # a shard has divided by its own count of keys, and not by the whole bag's
                ratios = counts[numbers] / np.diff(share.bounds)
                totals[numbers] += reduction.normalise(rows, ratios[:, None])
        totals[counts == 0] = 0
        return dtypes.convert(totals, dtype)


async def in_key_order(job: Job, sources: Sequence[AsyncIterator[Block]], size: int) -> AsyncIterator[Block]:
    """Merges streams of sorted blocks into one, whose blocks have `size` rows, but for the last."""
    heads: dict[AsyncIterator[Block], Block] = {}
    left_over: list[Block] = []
    while True:
        for source in sources:
            if source not in heads and (block := await anext(source, None)):
                heads[source] = block
        if not heads:
            break
        job.restart_clock()
        pieces = left_over + _take_settled(heads)
        keys, rows = await job.run(partial(_sorted, pieces), SORTING_COST * size * len(sources))
        whole = len(keys) - len(keys) % size
        for start in range(0, whole, size):
            yield keys[start : start + size], rows[start : start + size]
        left_over = [(keys[whole:], rows[whole:])] if whole < len(keys) else []
    for block in left_over:
        yield block


def _take_settled(heads: dict[AsyncIterator[Block], Block]) -> list[Block]:
    """Takes from each block the rows that nothing yet to come can precede. That uses up at least one block."""
    last, taken = min(keys[-1] for keys, _ in heads.values()), []
    for source, (keys, rows) in list(heads.items()):
        end = np.searchsorted(keys, last, "right")
        taken.append((keys[:end], rows[:end]))
        heads[source] = keys[end:], rows[end:]
        if end == len(keys):
            del heads[source]
    return taken


def _sorted(pieces: Sequence[Block]) -> Block:
    keys, rows = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
    order = np.argsort(keys, kind="stable")
    return keys[order], rows[order]
