"""One request's view of the store: it holds its locks throughout, and makes all of its writes or none."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO, Self

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, NotFound, Overloaded, show, within
from opwire_ops.core.spec import Spec
from opwire_ops.reference.patches import Patched
from opwire_ops.store.archive import Archive, Member
from opwire_ops.store.changes import Change, Remove
from opwire_ops.store.commits import Commit, Committer
from opwire_ops.store.disk import reporting_a_full_disk, try_lock, unlock
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.layout import PART, TENSOR, Kind, all_files, exists
from opwire_ops.store.locks import Locks, wait_for
from opwire_ops.store.maps import Mapped
from opwire_ops.store.receipts import Receipt
from opwire_ops.store.staging import Staged, stage
from opwire_ops.store.updates import Update


class PinnedTable:
    """A table's `parts`, which stay as they are until it is closed."""

    def __init__(self, parts: dict[str, Array], files: ExitStack) -> None:
        self.parts, self.close = parts, files.close


class Transaction:
    """Reads and writes of some stored files. `with transaction:` waits for its locks, and releases them at the end.

    A caller that must not block acquires `locks` itself beforehand. A read-only store has no `committer`.
    Its `receipts` commit with its write, which raises `AlreadyApplied` if the store has one of them already.
    """

    def __init__(self, root: Path, maps: Mapped, committer: Committer | None, locks: Locks, deadline: Deadline) -> None:
        self._root, self._maps, self._committer, self._deadline = root, maps, committer, deadline
        self.locks = locks
        self.receipts: Sequence[Receipt] = ()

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
        if self._committer is None:
            raise Overloaded("a write to the store was cut short, and its writer has yet to finish it; try again")
        with reporting_a_full_disk(), locked_journal(self._root, self._deadline):
            self.locks.unmark()

    def has(self, kind: Kind, name: str) -> bool:
        return exists(self._root / kind.file(name))

    def read(self, name: str, *, scan: bool = False) -> Array:
        """The tensor's own memory, which may change once the transaction ends. `scan` says that most will be read."""
        return self._maps.arrays(TENSOR, scan=scan).get(name).array

    def read_table(self, name: str, *, scan: bool = False) -> dict[str, Array]:
        """As `read`, for the parts of a table."""
        return self._maps.parts(name, scan=scan)

    def pin(self, kind: Kind, name: str) -> BinaryIO:
        """The open file, which stays as it is until it is closed. It holds up no writer: they copy it instead."""
        return _pinned(self._maps.of(kind).open(name))

    def pin_table(self, name: str) -> PinnedTable:
        """As `pin`, for the parts of a table."""
        self.read_table(name)  # which says what is wrong, if anything is
        with ExitStack() as stack:
            parts = {}
            for part, kind in PART.items():
                file = stack.enter_context(self.pin(kind, name))
                stack.callback(unlock, file.fileno())  # its map would keep the lock
                parts[part] = self._maps.arrays(kind, scan=True).read(name, file).array
            return PinnedTable(parts, stack.pop_all())

    def archive(self, prefix: str = "", *, checksums: bool = False) -> Archive:
        """All whose name starts with `prefix`, pinned. The transaction must be a `Store.snapshot`."""
        names = [file for file in all_files(self._root, prefix) if (self._root / file).is_file()]
        if prefix and not names:
            raise NotFound(f"nothing is stored under a name that starts with {show(prefix)}")
        with ExitStack() as stack:
            files = {file: stack.enter_context(_pinned((self._root / file).open("rb"))) for file in names}
            stack.pop_all()
        return Archive({name: Member.of(file) for name, file in files.items()}, with_manifest=checksums)

    def check_dtypes(self, into: Iterable[str | None], results: Iterable[Spec]) -> None:
        """Raises `DtypeMismatch` if writing these results would change a stored tensor's dtype."""
        for name, result in zip(into, results, strict=False):
            if name and self.has(TENSOR, name):
                old, new = dtypes.name_of(self.read(name).dtype), result.dtype
                if old != new:
                    found = f"{show(name)} is {old} but the result is {new}"
                    raise DtypeMismatch(f"into: {found}; only a put changes a dtype")

    def publish(self, *staged: Staged) -> None:
        """Commits staged files, which are already finished, in place of any of their names."""
        self._commit([each.change for each in staged], staged)

    def remove(self, kind: Kind, name: str) -> None:
        """Commits the removal of a tensor, a graph or a table. Raises `NotFound` if there is none."""
        if not (files := [file for file in kind.files(name) if exists(self._root / file)]):
            raise kind.missing(self._root, name)
        self._commit([Remove(file) for file in files])

    def write(self, values: Mapping[str, Array | Patched]) -> None:
        """Commits new values for some tensors, all or none. A patch of few rows is written in place."""
        with within("into"):
            self._write([Update(self._root, self._maps, TENSOR, name, value) for name, value in values.items()])

    def write_table(self, name: str, values: Mapping[str, Array | Patched]) -> None:
        """As `write`, for some parts of a table. A new table needs them all."""
        self._write([Update(self._root, self._maps, PART[part], name, value) for part, value in values.items()])

    def _write(self, updates: Sequence[Update]) -> None:
        changes: list[Change] = []
        rewrites = []
        with reporting_a_full_disk(), ExitStack() as stack:
            for update in updates:
                if (edits := update.in_place()) is None:
                    rewrites.append(update)
                else:
                    changes += edits
            staged = [stack.enter_context(closing(each)) for each in self._stage(rewrites)]
            for each, update in zip(staged, rewrites, strict=True):
                for piece in update.whole_file():
                    self._deadline.check()
                    each.write(piece)
                each.finish()
                changes.append(each.change)
            self._commit(changes, staged)

    def _stage(self, rewrites: Sequence[Update]) -> list[Staged]:
        assert self._committer
        sizes = {update.file: update.file_size for update in rewrites}
        return stage(self._root, sizes, self._committer.limit, self._deadline) if sizes else []

    def _commit(self, changes: Sequence[Change], staged: Sequence[Staged] = ()) -> None:
        assert self._committer
        if changes or self.receipts:
            self._committer.commit(Commit(changes, staged, self.receipts, self.locks, self._deadline))


def _pinned(file: BinaryIO) -> BinaryIO:
    try_lock(file.fileno(), exclusive=False)  # only a writer tries it exclusively, and our locks keep those out
    return file
