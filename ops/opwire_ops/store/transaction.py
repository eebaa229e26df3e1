"""One request's view of the store: it holds its locks throughout, and makes all of its writes or none."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Self

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.dtypes import Array, bytes_in
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, Overloaded, show, within
from opwire_ops.core.spec import Spec
from opwire_ops.reference.patches import Patched
from opwire_ops.store import tensor_file
from opwire_ops.store.archive import Archive
from opwire_ops.store.changes import Change, Patch, Remove, write_rows
from opwire_ops.store.disk import is_held, reporting_a_full_disk, try_lock
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.layout import GRAPH, TENSOR, Kind
from opwire_ops.store.locks import Locks, wait_for
from opwire_ops.store.maps import Mapped
from opwire_ops.store.staging import Staged, stage

_PAGE = 4096
_FEW_ROWS = 4096  # that are always patched; more are, while they are fewer than the table's pages
_LARGEST_PATCH = 2**30
_BLOCK = 2**24  # bytes of a table that a rewrite holds at one time


class Transaction:
    """Reads and writes of some stored files. `with transaction:` waits for its locks, and releases them at the end.

    A caller that must not block acquires `locks` itself beforehand. `limit` is None if the store is read-only.
    """

    def __init__(self, root: Path, maps: Mapped, limit: int | None, locks: Locks, deadline: Deadline) -> None:
        self._root, self._maps, self._limit, self._deadline = root, maps, limit, deadline
        self.locks = locks

    def begin(self) -> None:
        """Waits for the locks that it does not have yet, and finishes the work of any writer that died holding them."""
        try:
            wait_for(self.locks.try_acquire, self._deadline)
            if self.locks.any_marked():
                self._finish_a_dead_writers_work()
        except BaseException:
            self.locks.release()
            raise

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *_: object) -> None:
        self.locks.release()

    def _finish_a_dead_writers_work(self) -> None:
        if self._limit is None:
            raise Overloaded("a write to the store was cut short, and its writer has yet to finish it; try again")
        with reporting_a_full_disk(), locked_journal(self._root, self._deadline):
            self.locks.unmark()

    def read(self, name: str, *, scan: bool = False) -> Array:
        """The tensor's own memory, which may change once the transaction ends. `scan` says that most will be read."""
        return (self._maps.scans if scan else self._maps.tables).get(name).array

    def pin(self, kind: Kind, name: str) -> BinaryIO:
        """The open file, which stays as it is until it is closed. It holds up no writer: they copy it instead."""
        file = self._maps.of(kind).open(name)
        try_lock(file.fileno(), exclusive=False)  # only a writer tries it exclusively, and our locks keep those out
        return file

    def archive(self) -> Archive:
        """Every tensor and graph, pinned. The transaction must be a `Store.snapshot`."""
        with ExitStack() as stack:
            files = {
                kind.file(name): stack.enter_context(self.pin(kind, name))
                for kind in (TENSOR, GRAPH)
                for name in kind.names(self._root)
                if (self._root / kind.file(name)).is_file()
            }
            stack.pop_all()
        return Archive(files)

    def check_dtypes(self, into: Iterable[str | None], results: Iterable[Spec]) -> None:
        """Raises `DtypeMismatch` if writing these results would change a stored tensor's dtype."""
        for name, result in zip(into, results, strict=False):
            if name and (self._root / TENSOR.file(name)).exists():
                old, new = dtypes.name_of(self.read(name).dtype), result.dtype
                if old != new:
                    found = f"{show(name)} is {old} but the result is {new}"
                    raise DtypeMismatch(f"into: {found}; only a put changes a dtype")

    def publish(self, kind: Kind, name: str, staged: Staged) -> None:
        """Commits a staged file, which is already finished, in place of any of that name."""
        self._commit([staged.change], [staged])
        self._maps.forget(kind, name)

    def remove(self, kind: Kind, name: str) -> None:
        """Commits the removal of a file. Raises `NotFound` if there is none."""
        if not os.path.lexists(self._root / kind.file(name)):
            raise kind.missing(self._root, name)
        self._commit([Remove(kind.file(name))])
        self._maps.forget(kind, name)

    def write(self, values: Mapping[str, Array | Patched]) -> None:
        """Commits new values for some tensors, all or none. A patch of few rows is written in place."""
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
                each.finish()
                changes.append(each.change)
            self._commit(changes, staged)
        for name in whole:
            self._maps.forget(TENSOR, name)

    def _commit(self, changes: Sequence[Change], staged: Sequence[Staged] = ()) -> None:
        if not changes:
            return
        with reporting_a_full_disk(), locked_journal(self._root, self._deadline) as journal:
            self._deadline.check()
            try:
                self.locks.mark()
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
                        self.locks.unmark()

    def _fits_in_place(self, name: str, patched: Patched) -> bool:
        """Whether to patch the file: not if a rewrite is cheaper, nor if a download or a backup has it pinned."""
        path = self._root / TENSOR.file(name)
        few = len(patched.rows) <= max(_FEW_ROWS, patched.table.nbytes // _PAGE) or patched.values[0].nbytes >= _PAGE
        return few and patched.nbytes <= _LARGEST_PATCH and os.access(path, os.W_OK) and not is_held(path)

    def _patch(self, name: str, patched: Patched) -> Patch:
        table, file = self._maps.tables.get(name), TENSOR.file(name)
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
        sizes = {TENSOR.file(name): len(_header(name, table)) + table.nbytes for name, table in tables.items()}
        return stage(self._root, sizes, self._limit, self._deadline)

    def _fill(self, staged: Staged, name: str, value: Array | Patched) -> None:
        staged.write(_header(name, value))
        if isinstance(value, Patched):
            value = replace(value, table=self.read(name, scan=True))
        for block in value.blocks(_BLOCK) if isinstance(value, Patched) else [value]:
            self._deadline.check()
            staged.write(bytes_in(block))


def _header(name: str, value: Array | Patched) -> bytes:
    return tensor_file.header(name, Spec(value.dtype, value.shape))
