"""A store's folder, opened by one process. Any number of threads, and of other processes, may use it at once."""

import os
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import Forbidden, InvalidArgument, NotFound, OpwireError, show
from opwire_ops.core.limits import MAX_STORED
from opwire_ops.core.machine import allow_many_open_files
from opwire_ops.store.archive import Archive
from opwire_ops.store.disk import flush
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.layout import GRAPH, JOURNAL, LOCKS, STAGING, TENSOR, Kind
from opwire_ops.store.locks import STRIPES, Locks, clear_marks, create_locks, stripes_of
from opwire_ops.store.maps import Mapped
from opwire_ops.store.staging import Staged, stage, sweep
from opwire_ops.store.transaction import Transaction


class Store:
    """The tensors and graphs in one folder. Opening it to write creates it, or recovers it from a crash.

    `limit` is the most bytes that its files may take. `maps` reads files without a lock, which is enough for a saved
    graph or a tensor's spec, since those change only when a whole file is replaced.
    """

    def __init__(self, root: str | os.PathLike[str], *, read_only: bool = False, limit: int = 2**62) -> None:
        self.root, self.read_only = Path(root).expanduser().absolute(), read_only
        self.maps = Mapped(self.root)
        self._limit = limit
        allow_many_open_files()
        try:
            if not read_only:
                self._prepare()
        except (OSError, InvalidArgument) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InvalidArgument(f"cannot open the store {show(str(self.root))} to write: {cause}") from None

    def _prepare(self) -> None:
        for folder in (LOCKS, STAGING, GRAPH.folder):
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

    def close(self) -> None:
        """Leaves the tensors' files complete on disk, and the journal empty."""
        if not self.read_only:
            with locked_journal(self.root, Deadline()) as journal:
                journal.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def require_writable(self) -> None:
        if self.read_only:
            raise Forbidden("the store is read-only (read_only)")

    def transaction(
        self, reads: Collection[str], writes: Collection[str], deadline: Deadline, kind: Kind = TENSOR
    ) -> Transaction:
        """A transaction over the tensors, or the graphs, with these names. It has no lock until it is entered."""
        if (count := len({*reads, *writes})) > MAX_STORED:
            raise InvalidArgument(f"the request uses {count} stored tensors, over the limit of {MAX_STORED}")
        if writes:
            self.require_writable()
        return self._transaction(stripes_of(map(kind.file, reads)), stripes_of(map(kind.file, writes)), deadline)

    def snapshot(self, deadline: Deadline) -> Transaction:
        """A transaction that reads everything."""
        return self._transaction(frozenset(STRIPES), frozenset(), deadline)

    def _transaction(self, shared: frozenset[int], exclusive: frozenset[int], deadline: Deadline) -> Transaction:
        locks = Locks(self.root, shared, exclusive, self.read_only)
        return Transaction(self.root, self.maps, None if self.read_only else self._limit, locks, deadline)

    def stage(self, kind: Kind, name: str, size: int, deadline: Deadline) -> Staged:
        """Room for a whole file, which is filled with no lock held, and then published by a transaction."""
        self.require_writable()
        return stage(self.root, {kind.file(name): size}, self._limit, deadline)[0]

    def listing(self, kind: Kind, describe: Callable[[str, Any], dict[str, Any]]) -> list[dict[str, Any]]:
        """An entry for each name, from its `Table` or `SavedGraph`. A damaged file's has an `error` instead."""
        maps, listed = self.maps.of(kind), []
        for name in kind.names(self.root):
            try:
                with suppress(NotFound), maps.open(name) as file:  # deleted meanwhile
                    listed.append(describe(name, maps.read(name, file)))
            except OpwireError as error:
                listed.append({"name": name, "error": str(error)})
        return listed

    def archive(self) -> closing[Archive]:
        """Every tensor and graph as of one moment, for a `with` block."""
        with self.snapshot(Deadline()) as transaction:
            return closing(transaction.archive())
