"""How a new value reaches its file: as edits in place, or as a whole new file."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opwire_ops.core.dtypes import Array, bytes_in
from opwire_ops.core.spec import Spec
from opwire_ops.reference.patches import Patched
from opwire_ops.store import tensor_file
from opwire_ops.store.changes import Grow, Patch
from opwire_ops.store.disk import is_held
from opwire_ops.store.layout import Kind
from opwire_ops.store.maps import Mapped
from opwire_ops.store.rows import may_map, write_runs

_SMALL_PATCH, _LARGEST_PATCH = 2**20, 2**30  # bytes
_BLOCK = 2**24  # bytes of an array that a rewrite holds at one time


class Update:
    """The next value of a stored tensor, or of one part of a table. Its owner holds the lock to write it."""

    def __init__(self, root: Path, maps: Mapped, kind: Kind, name: str, value: Array | Patched) -> None:
        self._maps, self._kind, self._name, self._value = maps, kind, name, value
        self.file = kind.file(name)
        self._path = root / self.file

    @property
    def file_size(self) -> int:
        return len(self._header()) + self._data_size

    @property
    def _data_size(self) -> int:
        return self._value.size * self._value.dtype.itemsize

    def in_place(self) -> list[Grow | Patch] | None:
        """The edits that make the value, or None if the file is to be written anew."""
        if not isinstance(patched := self._value, Patched):
            return None
        if not patched.values.size and patched.shape == patched.table.shape:
            return []
        if not self._may_edit(patched):
            return None
        old = self._maps.arrays(self._kind).get(self._name)
        edits: list[Grow | Patch] = []
        size = old.size
        if patched.shape != old.array.shape:
            size, header = old.offset + self._data_size, self._header(old.offset)
            if not (len(header) == old.offset and old.offset + old.array.nbytes == old.size < size):
                return None
            edits.append(Grow(self.file, old.size, size, header))
        if patched.values.size:
            offsets = old.offset + patched.rows * patched.values[0].nbytes
            self._rehearse(patched, offsets)
            edits.append(Patch(self.file, size, bytes_in(offsets), bytes_in(patched.values)))
        return edits

    def whole_file(self) -> Iterator[bytes | memoryview]:
        """The new file's contents, a piece at a time."""
        yield self._header()
        if isinstance(self._value, Patched):
            table = self._maps.arrays(self._kind, scan=True).get(self._name).array
            yield from map(bytes_in, replace(self._value, table=table).blocks(_BLOCK))
        else:
            yield bytes_in(self._value)

    def _may_edit(self, patched: Patched) -> bool:
        """Not if a rewrite is cheaper, as a patch is written twice, nor if a download or a backup pins the file."""
        is_small = patched.nbytes <= min(max(self._data_size // 2, _SMALL_PATCH), _LARGEST_PATCH)
        return is_small and os.access(self._path, os.W_OK) and not is_held(self._path)

    def _rehearse(self, patched: Patched, offsets: Array) -> None:
        """Some file systems need new blocks to overwrite old ones. Writing the rows as they are finds that out now."""
        if patched.table.size and not may_map(self._path, len(offsets), patched.values.nbytes):
            table = patched.table.reshape(-1, patched.values.shape[1])
            if (is_old := patched.rows < len(table)).any():
                write_runs(self._path, offsets[is_old], bytes_in(table[patched.rows[is_old]]))

    def _header(self, room: int = 0) -> bytes:
        return tensor_file.header(self._name, Spec(self._value.dtype, self._value.shape), room)
