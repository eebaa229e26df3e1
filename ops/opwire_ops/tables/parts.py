"""The arrays that a table is stored as.

`settings` is the `Definition` as JSON, `counts` is one row of `Counts`, and `index` is the hash table that
`reference.key_index` describes. The others are columns: `keys`, `times` (of each row's last write, in Unix seconds),
`rows`, and the optimizer's `state`.

The first `size` rows of the columns are the table, in no order, and the rest is room to grow. The values lie apart from
the state so that a search reads nothing else.
"""

import secrets
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, OpwireError
from opwire_ops.reference import key_index
from opwire_ops.reference.blocks import blocks
from opwire_ops.reference.patches import Patched
from opwire_ops.tables.definition import Definition

Parts: TypeAlias = Mapping[str, Array]
Changes: TypeAlias = dict[str, Array | Patched]

COLUMNS = ("keys", "times", "rows", "state")
SLOTS_PER_ROW = 2.25  # in an index that has just been built
INDEXING_BYTES = 48  # of working memory for each row, while an index is built

_LEAST_SLOTS = 1024


class Counts(NamedTuple):
    """A table's rows and optimizer steps, the slots of its index that are not empty, and its hash's salt."""

    size: int
    steps: int
    used_slots: int
    salt: int

    def to_array(self) -> Array:
        return np.array([self], np.int64)


def empty_columns(definition: Definition, length: int = 0) -> dict[str, Array]:
    """Columns with room for so many rows."""
    state_width = definition.optimizer._state_width(definition.dim)
    return {
        "keys": np.zeros(length, np.int64),
        "times": np.zeros(length, np.float64),
        "rows": np.zeros((length, definition.dim), dtypes.NUMPY[definition.dtype]),
        "state": np.zeros((length, state_width), dtypes.NUMPY[definition.wide_dtype]),
    }


def build(definition: Definition, steps: int = 0, columns: Parts | None = None) -> dict[str, Array]:
    """The parts of a table that has exactly these rows, whose keys are distinct. By default it has none."""
    columns = columns or empty_columns(definition)
    size, (index, salt) = len(columns["keys"]), build_index(columns["keys"])
    text = np.frombuffer(msgspec.json.encode(definition.to_dict()), np.uint8)
    return {"settings": text, "counts": Counts(size, steps, size, salt).to_array(), **columns, "index": index}


def index_length(size: int) -> int:
    """The slots of a new index for so many rows."""
    return max(_LEAST_SLOTS, int(SLOTS_PER_ROW * size)) + key_index.TAIL


def build_index(keys: Array) -> tuple[Array, int]:
    """An index of the rows that have these keys, and its salt."""
    index = np.zeros(index_length(len(keys)), np.int32)
    while True:  # another salt is needed only if the keys overrun the index's tail, which is all but impossible
        salt = secrets.randbits(63)
        homes = key_index.homes_of(keys, salt, len(index)).view(np.uint64)
        entries = np.sort(homes << 32 | np.arange(1, len(keys) + 1, dtype=np.uint64))
        slots = key_index.spread((entries >> 32).view(np.int64))
        if slots.max(initial=0) < len(index):
            index[slots] = entries.astype(np.int32)
            return index, salt


def definition_of(settings: Array) -> Definition:
    """The definition in a table's part `settings`. Raises `InvalidArgument` if it is damaged."""
    return _parse(settings.tobytes())[0]


def definition_in(parts: Parts) -> Definition:
    return definition_of(parts["settings"])


def counts_in(parts: Parts) -> Counts:
    """The table's counts. Raises `InvalidArgument` unless the parts fit together well enough to be read safely."""
    counts, index = parts["counts"], parts["index"]
    if counts.dtype != np.int64 or counts.shape != (1, len(Counts._fields)) or counts.min() < 0:
        raise _damaged("its counts are not four natural numbers")
    if index.dtype != np.int32 or index.ndim != 1 or len(index) <= key_index.TAIL:
        raise _damaged("its index is not a list of slots")
    size = counts[0, 0]
    for name, empty in _parse(parts["settings"].tobytes())[1].items():
        column = parts[name]
        if (column.dtype, column.ndim, column.shape[1:]) != (empty.dtype, empty.ndim, empty.shape[1:]):
            raise _damaged(f"its {name} do not fit its definition")
        if len(column) < size and 0 not in column.shape[1:]:
            raise _damaged(f"it has {size} rows, but {name} for only {len(column)}")
    return Counts(*counts[0].tolist())


def check_parts(parts: Parts) -> None:
    """Raises `InvalidArgument` unless the parts fit together, and the index leads from each key to its row."""
    counts, index = counts_in(parts), parts["index"]
    keys, filled, used = parts["keys"][: counts.size], 0, 0
    for block in blocks(counts.size):
        rows, _ = key_index.find(index, keys, keys[block], key_index.homes_of(keys[block], counts.salt, len(index)))
        if (lost := keys[block][rows != np.arange(block.start, block.stop)]).size:
            raise _damaged(f"its index does not lead to the row of key {lost[0]}")
    for block in blocks(len(index)):
        filled += int(np.count_nonzero(index[block] > key_index.EMPTY))
        used += int(np.count_nonzero(index[block]))
    if (filled, used) != (counts.size, counts.used_slots):
        raise _damaged("its index does not agree with its counts")


@lru_cache(maxsize=1024)
def _parse(text: bytes) -> tuple[Definition, Parts]:
    try:
        definition = Definition.from_dict(msgspec.json.decode(text))
    except (OpwireError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(f"its definition cannot be read: {error}") from None
    return definition, empty_columns(definition)


def _damaged(cause: str) -> InvalidArgument:
    return InvalidArgument(f"the table is damaged ({cause}); restore it or delete it")
