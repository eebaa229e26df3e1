"""A store's folder, opened by one process. Any number of threads, and of other processes, may use it at once."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import Forbidden, InvalidArgument, NotFound, OpwireError, show
from opwire_ops.core.limits import MAX_STORED
from opwire_ops.core.machine import allow_many_open_files
from opwire_ops.store.archive import Archive
from opwire_ops.store.changes import Remove
from opwire_ops.store.disk import flush, try_lock
from opwire_ops.store.graphs import read_saved_graph
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.layout import GRAPH, JOURNAL, LOCKS, STAGING, TENSOR, Kind
from opwire_ops.store.locks import STRIPES, clear_marks, create_locks, stripes_of
from opwire_ops.store.maps import Maps
from opwire_ops.store.staging import Staged, stage, sweep
from opwire_ops.store.tensor_file import read_table
from opwire_ops.store.transaction import Transaction

_GRAPHS_KEPT = 128  # built and ready to run, in each process


class Store:
    def __init__(self, root: str | os.PathLike[str], *, read_only: bool = False, limit: int = 2**62) -> None:
        """Opening it to write creates it, or recovers it from a crash."""
        self.root, self.read_only = Path(root).expanduser().absolute(), read_only
        self.tables = Maps(self.root, TENSOR, read_table, MAX_STORED)
        self.graphs = Maps(self.root, GRAPH, read_saved_graph, _GRAPHS_KEPT)
        self._maps: dict[Kind, Maps[Any]] = {TENSOR: self.tables, GRAPH: self.graphs}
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

    def transaction(self, reads: Collection[str], writes: Collection[str], deadline: Deadline) -> Transaction:
        """Over the tensors with these names."""
        if (count := len({*reads, *writes})) > MAX_STORED:
            raise InvalidArgument(f"the request uses {count} stored tensors, over the limit of {MAX_STORED}")
        return self._begin(stripes_of(map(TENSOR.file, reads)), list(map(TENSOR.file, writes)), deadline)

    def _begin(self, shared: set[int], files: Sequence[str], deadline: Deadline) -> Transaction:
        if files:
            self.require_writable()
        return Transaction(self.root, self.tables, None if self.read_only else self._limit, shared, files, deadline)

    def stage(self, kind: Kind, name: str, size: int, deadline: Deadline) -> Staged:
        """Room for a whole file, which takes no lock until `publish`."""
        self.require_writable()
        return stage(self.root, {kind.file(name): size}, self._limit, deadline)[0]

    def publish(self, kind: Kind, name: str, staged: Staged, deadline: Deadline) -> None:
        change = staged.finish()
        with self._begin(set(), [change.file], deadline) as transaction:
            transaction.commit([change], [staged])
        self._maps[kind].forget(name)

    def put(self, kind: Kind, name: str, pieces: Sequence[bytes | memoryview], deadline: Deadline) -> None:
        with closing(self.stage(kind, name, sum(map(len, pieces)), deadline)) as staged:
            for piece in pieces:
                staged.write(piece)
            self.publish(kind, name, staged, deadline)

    def remove(self, kind: Kind, name: str, deadline: Deadline) -> None:
        with self._begin(set(), [file := kind.file(name)], deadline) as transaction:
            if not os.path.lexists(self.root / file):
                raise kind.missing(self.root, name)
            transaction.commit([Remove(file)])
        self._maps[kind].forget(name)

    def listing(self, kind: Kind, describe: Callable[[str, Any], dict[str, Any]]) -> list[dict[str, Any]]:
        """An entry for each name, from its `Table` or `SavedGraph`. A damaged file's has an `error` instead."""
        maps, listed = self._maps[kind], []
        for name in kind.names(self.root):
            try:
                with suppress(NotFound), maps.open(name) as file:  # deleted meanwhile
                    listed.append(describe(name, maps.read(name, file)))
            except OpwireError as error:
                listed.append({"name": name, "error": str(error)})
        return listed

    def forget_stale(self) -> None:
        for maps in self._maps.values():
            maps.forget_stale()

    def pin(self, name: str, deadline: Deadline) -> BinaryIO:
        """The tensor's file, which stays as it is until it is closed. It holds up no writer: they copy it instead."""
        with self.transaction([name], [], deadline):
            return _pinned(self.tables.open(name))

    @contextmanager
    def archive(self, deadline: Deadline | None = None) -> Iterator[Archive]:
        """Every tensor and graph as of one moment."""
        with ExitStack() as stack:
            with self._begin(set(STRIPES), [], deadline or Deadline()):
                files = {
                    kind.file(name): _pinned(stack.enter_context(maps.open(name)))
                    for kind, maps in self._maps.items()
                    for name in kind.names(self.root)
                    if (self.root / kind.file(name)).is_file()
                }
            yield Archive(files)


def _pinned(file: BinaryIO) -> BinaryIO:
    try_lock(file.fileno(), exclusive=False)  # only a writer tries it exclusively, and the caller keeps those out
    return file
