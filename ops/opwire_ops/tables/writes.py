"""Writing to a table. Each function works out the changes to its parts, and leaves making them to the store.

Rows stay dense: new ones go at the end, and the last ones move into the places of those that are removed. The columns
and the index are resized by a factor, and so rarely that a write costs on average what its own keys do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, TooLarge
from opwire_ops.core.limits import MAX_TABLE_ROWS
from opwire_ops.reference.key_index import EMPTY, REMOVED, homes_of
from opwire_ops.reference.patches import Patched
from opwire_ops.tables.arguments import first_non_finite
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.parts import COLUMNS, INDEXING_BYTES, Changes, Counts, build_index
from opwire_ops.tables.table import KEY_BYTES, Table

_SPARE, _MOST_SPARE = 1 / 8, 3 / 8  # of a table's rows, as room in its columns: after a resize, and at any time
_LEAST_SPARE_BYTES = 1 << 14
_MOST_LOAD = 2 / 3  # the share of the index's slots that may be used, by rows or by the marks of removed ones
_MOST_SLOTS_PER_ROW, _FEW_SLOTS = 3.5, 2048


class Step(NamedTuple):
    """An optimizer step: flat keys, a gradient for each in the definition's `wide_dtype`, and perhaps a rate."""

    keys: Array
    grads: Array
    lr: float | None = None


class Upsert(NamedTuple):
    """Flat keys, and a row for each in the table's dtype."""

    keys: Array
    rows: Array


def scratch(definition: Definition, count: int) -> int:
    """The bytes that a caller reserves for writing so many keys: checked values, a draft, and the journal's record."""
    return count * (KEY_BYTES + 4 * definition.record_bytes)


def write(table: Table, writes: Sequence[Step | Upsert], now: float) -> tuple[Changes, list[int]]:
    """The changes that the writes make, one after another, and how many rows each adds. See `scratch`."""
    draft, optimizer = _Draft(table, np.concatenate([each.keys for each in writes])), table.definition.optimizer
    ends = np.cumsum([len(each.keys) for each in writes])
    steps = table.counts.steps
    for each, end in zip(writes, ends, strict=True):
        positions = draft.positions[end - len(each.keys) : end]
        if isinstance(each, Upsert):
            draft.rows[positions] = each.rows
        else:
            steps += 1
            table.loops.descend(optimizer._descent(steps, each.lr), positions, each.grads, draft.rows, draft.state)
            draft.require_finite(positions if len(writes) > 1 else slice(None))

    columns = {"rows": draft.rows, "times": np.full(len(draft.keys), now)}
    if steps > table.counts.steps or draft.new_keys.size:
        columns["state"] = draft.state
    counts = table.counts._replace(size=table.counts.size + len(draft.new_keys), steps=steps)
    changes = {name: _patch(table, name, draft.numbers, values, counts.size) for name, values in columns.items()}
    if draft.new_keys.size:
        changes["keys"] = _patch(table, "keys", np.arange(table.counts.size, counts.size), draft.new_keys, counts.size)
        changes["index"], counts = _index_with(table, draft.new_keys, counts)
    added = np.bincount(np.searchsorted(ends, draft.first_uses, "right"), minlength=len(writes))
    return _finished(table, changes, counts), added.tolist()


class _Draft:
    """A working copy of the rows of some keys, with their state. It has each key once, in the order of the table."""

    def __init__(self, table: Table, keys: Array) -> None:
        size, (numbers, _) = table.counts.size, table.find(keys)
        unseen = np.flatnonzero(numbers < 0)
        self.new_keys, firsts, ranks = np.unique(keys[unseen], return_index=True, return_inverse=True)
        if size + len(self.new_keys) > MAX_TABLE_ROWS:
            raise TooLarge(f"the table would have over the fixed limit of {MAX_TABLE_ROWS} rows; use shards")
        numbers[unseen] = size + ranks
        self.first_uses = unseen[firsts]  # where among `keys` each new one first is
        self.numbers, self.positions = np.unique(numbers, return_inverse=True)
        self.keys = np.empty_like(self.numbers)
        self.keys[self.positions] = keys

        old, state = len(self.keys) - len(self.new_keys), table.parts["state"]
        held = np.where(self.numbers < size, self.numbers, -1)
        self.rows = table.read(self.keys, held)
        if old and state.size:
            self.state = table.loops.take(state, held)
        else:
            self.state = np.empty((len(held), state.shape[1]), state.dtype)
        self.state[old:] = table.definition.optimizer._initial_state()

    def require_finite(self, positions: Array | slice) -> None:
        """Raises `InvalidArgument` if one of these rows, or its state, has overflowed."""
        for noun, values in ("row", self.rows), ("optimizer state", self.state):
            if (flat := first_non_finite(values[positions])) is not None:
                key = self.keys[positions][flat // values.shape[1]]
                raise InvalidArgument(f"the step would make the {noun} of key {key} non-finite in {values.dtype}")


def _index_with(table: Table, new_keys: Array, counts: Counts) -> tuple[Array | Patched, Counts]:
    """The index and the counts, once keys have been added after the last row."""
    index = table.parts["index"]
    if counts.used_slots + len(new_keys) <= _MOST_LOAD * len(index):
        homes = homes_of(new_keys, counts.salt, len(index))
        order = np.argsort(homes)
        slots = table.loops.free_slots(index, homes[order])
        if slots[-1] < len(index):
            used = counts.used_slots + int(np.count_nonzero(index[slots] == EMPTY))
            entries = (table.counts.size + 1 + order).astype(index.dtype)
            return Patched(index, slots, entries[:, None]), counts._replace(used_slots=used)
    table.lease.reserve(INDEXING_BYTES * counts.size, "building the table's index again")
    return _new_index(np.concatenate([table.keys, new_keys]), counts)


def _new_index(keys: Array, counts: Counts) -> tuple[Array, Counts]:
    index, salt = build_index(keys)
    return index, counts._replace(used_slots=len(keys), salt=salt)


def evict(table: Table, before: float) -> tuple[Changes, int]:
    """The changes that remove the rows last written no later than `before`, and how many those are."""
    table.lease.reserve(17 * table.counts.size, "finding the idle rows")
    return remove(table, table.keys[table.parts["times"][: table.counts.size] <= before])


def remove(table: Table, keys: Array) -> tuple[Changes, int]:
    """The changes that remove the rows of these flat keys, and how many of the keys had one."""
    table.lease.reserve(KEY_BYTES * len(keys), "finding the rows")
    numbers, slots = table.find(keys)
    gone = np.sort(numbers[numbers >= 0])
    gone = gone[np.diff(gone, prepend=-1) > 0]
    if not gone.size:
        return {}, 0
    counts, index = table.counts._replace(size=table.counts.size - len(gone)), table.parts["index"]
    holes, stays = gone[gone < counts.size], np.ones(len(gone), bool)
    stays[gone[len(holes) :] - counts.size] = False
    moved = counts.size + np.flatnonzero(stays)

    table.lease.reserve(
        2 * len(moved) * table.definition.record_bytes, "the rows that take the places of those removed"
    )
    filled = [name for name in COLUMNS if table.parts[name].size]
    changes = {name: _patch(table, name, holes, table.parts[name][moved], counts.size) for name in filled}
    if len(index) > max(_MOST_SLOTS_PER_ROW * counts.size, _FEW_SLOTS):
        table.lease.reserve(INDEXING_BYTES * counts.size, "building the table's index again")
        left = table.keys[: counts.size].copy()
        left[holes] = table.keys[moved]
        changes["index"], counts = _new_index(left, counts)
    else:
        emptied, repointed = slots[numbers >= 0], table.find(table.keys[moved])[1]
        changed, firsts = np.unique(np.concatenate([emptied, repointed]), return_index=True)
        entries = np.concatenate([np.full(len(emptied), REMOVED), holes + 1]).astype(index.dtype)
        changes["index"] = Patched(index, changed, entries[firsts, None])
    return _finished(table, changes, counts), len(gone)


def _patch(table: Table, name: str, numbers: Array, values: Array, size: int) -> Array | Patched:
    """A column with new values for some rows, resized if it has too little or too much room for `size` rows."""
    column, least_spare = table.parts[name], _LEAST_SPARE_BYTES // table.definition.record_bytes
    fits = size <= len(column) <= size + max(_MOST_SPARE * size, 2 * least_spare)
    length = None if fits else size + max(int(_SPARE * size), least_spare)
    return Patched(column, numbers, values if values.ndim == 2 else values[:, None], length)


def _finished(table: Table, changes: Changes, counts: Counts) -> Changes:
    """The changes with that of the counts, and without those of a state that has no width."""
    if counts != table.counts:
        changes["counts"] = Patched(table.parts["counts"], np.zeros(1, np.int64), counts.to_array())
    return {name: change for name, change in changes.items() if 0 not in change.shape[1:]}
