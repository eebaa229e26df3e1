"""A store's folder, opened by one process. Any number of threads, and of other processes, may use it at once."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import Forbidden, InvalidArgument, NotFound, OpwireError, show
from opwire_ops.core.limits import MAX_STORED
from opwire_ops.core.machine import allow_many_open_files
from opwire_ops.store.archive import Archive
from opwire_ops.store.commits import Committer
from opwire_ops.store.disk import file_size, flush, reporting_a_full_disk
from opwire_ops.store.journal import LEAST_BYTES, locked_journal, stored_bytes
from opwire_ops.store.layout import GRAPH, JOURNAL, LOCKS, STAGING, TABLE, TENSOR, Kind, owners_of
from opwire_ops.store.locks import STRIPES, Locks, clear_marks, create_locks, stripes_of
from opwire_ops.store.maps import Mapped
from opwire_ops.store.receipts import create_receipts, find_note
from opwire_ops.store.staging import Staged, stage, sweep
from opwire_ops.store.transaction import Transaction

_IDLE_SECONDS = 5
_LISTING_SECONDS = 5  # that a listing waits for the lock of something that looks damaged


class Store:
    """The tensors, graphs and tables in one folder. Opening it to write creates it, or recovers it from a crash.

    `limit` is the most bytes that its files may take. `maps` reads files without a lock, which is enough for a saved
    graph or a table's settings, since those change only when a whole file is replaced, and for a draft of a plan.
    """

    def __init__(self, root: str | os.PathLike[str], *, read_only: bool = False, limit: int = 2**62) -> None:
        self.root, self.read_only = Path(root).expanduser().absolute(), read_only
        self.maps = Mapped(self.root)
        self.limit = limit
        self._committer = None if read_only else Committer(self.root, self.maps, limit)
        allow_many_open_files()
        try:
            if read_only:
                stored_bytes(self.root)  # which refuses a later format
            else:
                self._prepare()
        except (OSError, InvalidArgument) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            purpose = "read" if read_only else "write"
            raise InvalidArgument(f"cannot open the store {show(str(self.root))} to {purpose}: {cause}") from None

    def _prepare(self) -> None:
        for folder in (LOCKS, STAGING, GRAPH.folder, TABLE.folder):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        create_locks(self.root)
        (self.root / JOURNAL).touch()
        flush((self.root / JOURNAL).parent)
        with suppress(OSError):  # it need not be readable
            flush(self.root.parent)
        with locked_journal(self.root, Deadline(), replay=True) as journal:
            journal.checkpoint()
            clear_marks(self.root)
            sweep(self.root)
            with suppress(OSError):  # a store must open on a full disk, so that something can be deleted
                create_receipts(self.root)

    def close(self) -> None:
        """Leaves the tensors' files complete on disk, and the journal empty."""
        if not self.read_only:
            with locked_journal(self.root, Deadline()) as journal:
                journal.checkpoint()

    def checkpoint_if_idle(self) -> None:
        """Empties a long journal that has not been written for a while, so that a start after a crash is quick."""
        is_long = not self.read_only and file_size(journal := self.root / JOURNAL) > LEAST_BYTES
        if is_long and time.time() > journal.stat().st_mtime + _IDLE_SECONDS:
            with locked_journal(self.root, Deadline()) as locked:
                locked.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def require_writable(self) -> None:
        if self.read_only:
            raise Forbidden("the store is read-only (read_only)")

    def transaction(
        self,
        reads: Collection[str],
        writes: Collection[str],
        deadline: Deadline,
        kind: Kind = TENSOR,
        *,
        tables: Collection[str] = (),
    ) -> Transaction:
        """A transaction over things of one kind, which may also read some `tables`. It has no lock until entered."""
        if (count := len({*reads, *writes}) + len({*tables})) > MAX_STORED:
            raise InvalidArgument(f"the request uses {count} stored tensors, over the limit of {MAX_STORED}")
        if writes:
            self.require_writable()
        shared = stripes_of([*map(kind.file, reads), *map(TABLE.file, tables)])
        return self._transaction(shared, stripes_of(map(kind.file, writes)), deadline)

    def replacing(self, files: Collection[str], deadline: Deadline) -> Transaction:
        """A transaction that may write these files, which may be of any kinds."""
        self.require_writable()
        owners = (kind.file(name) for kind, name in owners_of(files))
        return self._transaction(frozenset(), stripes_of(owners), deadline)

    def snapshot(self, deadline: Deadline) -> Transaction:
        """A transaction that reads everything."""
        return self._transaction(frozenset(STRIPES), frozenset(), deadline)

    def _transaction(self, shared: frozenset[int], exclusive: frozenset[int], deadline: Deadline) -> Transaction:
        locks = Locks(self.root, shared, exclusive, self.read_only)
        return Transaction(self.root, self.maps, self._committer, locks, deadline)

    def stage(self, kind: Kind, name: str, size: int, deadline: Deadline) -> Staged:
        """Room for a whole file, which is filled with no lock held, and then published by a transaction."""
        self.require_writable()
        return stage(self.root, {kind.file(name): size}, self.limit, deadline)[0]

    def note_of(self, key: str, deadline: Deadline) -> bytes | None:
        """The note of the receipt that was committed under this key, if the store remembers one."""
        with reporting_a_full_disk(), locked_journal(self.root, deadline):
            return find_note(self.root, key)

    def listing(self, kind: Kind, describe: Callable[[str, Any], dict[str, Any]]) -> list[dict[str, Any]]:
        """An entry for each name, from its array, graph or parts. A damaged file's has an `error` instead."""

        def entry(name: str) -> dict[str, Any]:
            if kind is TABLE:
                return describe(name, self.maps.parts(name))
            with self.maps.of(kind).open(name) as file:
                return describe(name, self.maps.of(kind).read(name, file))

        listed = []
        for name in kind.names(self.root):
            try:
                try:
                    listed.append(entry(name))
                except InvalidArgument:  # it may only be in the middle of a write
                    with self.transaction([name], [], Deadline(_LISTING_SECONDS), kind):
                        listed.append(entry(name))
            except NotFound:  # deleted meanwhile
                continue
            except OpwireError as error:
                listed.append({"name": name, "error": str(error)})
        return listed

    def archive(self, prefix: str = "", *, checksums: bool = False) -> closing[Archive]:
        """A backup of all whose name starts with `prefix`, for a `with` block."""
        with self.snapshot(Deadline()) as transaction:
            return closing(transaction.archive(prefix, checksums=checksums))
