"""One request's view of the store: it holds its locks throughout, and makes all of its writes or none."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.dtypes import Array, bytes_in
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, Overloaded, show, within
from opwire_ops.core.spec import Spec
from opwire_ops.reference.patches import Patched
from opwire_ops.store import tensor_file
from opwire_ops.store.changes import Change, Patch, write_rows
from opwire_ops.store.disk import is_held, reporting_a_full_disk
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.layout import TENSOR
from opwire_ops.store.locks import Locks, stripes_of
from opwire_ops.store.maps import Maps
from opwire_ops.store.staging import Staged, stage

_PAGE = 4096
_FEW_ROWS = 4096  # that are always patched; more are, while they are fewer than the table's pages
_LARGEST_PATCH = 2**30
_BLOCK = 2**24  # bytes of a table that a rewrite holds at one time


class Transaction:
    def __init__(
        self,
        root: Path,
        tables: Maps[tensor_file.Table],
        limit: int | None,
        shared: set[int],
        writes: Collection[str],
        deadline: Deadline,
    ) -> None:
        """`limit` is None for a read-only store. `shared` are the stripes to read, and `writes` the files to write."""
        self._root, self._tables, self._limit, self._deadline = root, tables, limit, deadline
        self._locks = Locks(root, shared, stripes_of(writes), deadline, read_only=limit is None)
        try:
            if self._locks.any_marked():
                self._recover()
        except BaseException:
            self._locks.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.release()

    def _recover(self) -> None:
        if self._limit is None:
            raise Overloaded("a write to the store was cut short, and its writer has yet to finish it; try again")
        self._deadline.before_waiting()
        with reporting_a_full_disk(), locked_journal(self._root, self._deadline):
            self._locks.unmark()

    def read(self, name: str) -> Array:
        """The tensor's own memory, which may change once the transaction ends."""
        return self._tables.get(name, self._deadline).array

    def check_dtypes(self, into: Iterable[str | None], results: Iterable[Spec]) -> None:
        for name, result in zip(into, results, strict=False):
            if name and (self._root / TENSOR.file(name)).exists():
                old, new = dtypes.name_of(self.read(name).dtype), result.dtype
                if old != new:
                    found = f"{show(name)} is {old} but the result is {new}"
                    raise DtypeMismatch(f"into: {found}; only a put changes a dtype")

    def write(self, values: Mapping[str, Array | Patched]) -> None:
        with within("into"), ExitStack() as stack:
            changes: list[Change] = []
            whole = {}
            for name, value in values.items():
                if not isinstance(value, Patched) or (value.values.size and not self._fits_in_place(name, value)):
                    whole[name] = value
                elif value.values.size:
                    changes.append(self._patch(name, value))
            staged = [stack.enter_context(closing(each)) for each in self._stage(whole)]
            for each, (name, value) in zip(staged, whole.items(), strict=True):
                self._fill(each, name, value)
                changes.append(each.finish())
            self.commit(changes, staged)
        for name in whole:
            self._tables.forget(name)

    def commit(self, changes: Sequence[Change], staged: Sequence[Staged] = ()) -> None:
        if not changes:
            return
        with reporting_a_full_disk(), locked_journal(self._root, self._deadline) as journal:
            self._deadline.check()
            try:
                self._locks.mark()
                journal.commit(changes)
            except (IsADirectoryError, PermissionError) as error:
                file = os.path.relpath(error.filename2 or error.filename, self._root)
                raise InvalidArgument(f"the store cannot change its file {show(file)}: {error.strerror}") from None
            finally:
                settled = journal.is_settled()
                for each in staged:
                    each.close(keep=not settled)  # now, or the next writer would take its lock for a download's
                if settled:
                    with suppress(OSError):
                        self._locks.unmark()

    def _fits_in_place(self, name: str, patched: Patched) -> bool:
        """Not if a rewrite is cheaper, nor if a download or a backup is reading the file: that one must not change."""
        path = self._root / TENSOR.file(name)
        few = len(patched.rows) <= max(_FEW_ROWS, patched.table.nbytes // _PAGE) or patched.values[0].nbytes >= _PAGE
        return few and patched.nbytes <= _LARGEST_PATCH and os.access(path, os.W_OK) and not is_held(path)

    def _patch(self, name: str, patched: Patched) -> Patch:
        table, file = self._tables.get(name, self._deadline), TENSOR.file(name)
        offsets = table.offset + patched.rows * patched.values[0].nbytes
        old = patched.table.reshape(-1, patched.values.shape[1])[patched.rows]
        # Some file systems need new blocks to overwrite old ones. Writing the rows as they are finds that out now.
        with reporting_a_full_disk():
            write_rows(self._root / file, offsets, bytes_in(old))
        return Patch(file, table.size, bytes_in(offsets), bytes_in(patched.values))

    def _stage(self, whole: Mapping[str, Array | Patched]) -> list[Staged]:
        if not whole:
            return []
        assert self._limit is not None
        tables = {name: value.table if isinstance(value, Patched) else value for name, value in whole.items()}
        # A plan counts only the rows of a patch as work.
        self._deadline.afford(sum(value.table.size for value in whole.values() if isinstance(value, Patched)))
        sizes = {TENSOR.file(name): len(_header(name, table)) + table.nbytes for name, table in tables.items()}
        return stage(self._root, sizes, self._limit, self._deadline)

    def _fill(self, staged: Staged, name: str, value: Array | Patched) -> None:
        staged.write(_header(name, value))
        for block in value.blocks(_BLOCK) if isinstance(value, Patched) else [value]:
            self._deadline.check()
            staged.write(bytes_in(block))


def _header(name: str, value: Array | Patched) -> bytes:
    return tensor_file.header(name, Spec(value.dtype, value.shape))
