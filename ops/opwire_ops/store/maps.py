"""A store's files as read-only memory maps, whose pages all processes share, each parsed once."""

import errno
import mmap
import os
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import NotFound, OpwireError, Overloaded
from opwire_ops.core.limits import MAX_STORED
from opwire_ops.store.graphs import read_saved_graph
from opwire_ops.store.layout import GRAPH, PART, TABLE, TENSOR, Kind, spelling
from opwire_ops.store.rows import RowWriter
from opwire_ops.store.tensor_file import MappedArray, read_mapped

T = TypeVar("T")

_GRAPHS_KEPT = 128  # built and ready to run, in each process
_TABLES_KEPT = 256
_HEAD = 512  # the most bytes that are compared each time, to notice a header that was rewritten where it lies


@dataclass(frozen=True)
class _Map(Generic[T]):
    """One mapped file, and what it was parsed into."""

    value: T
    contents: mmap.mmap
    path: str
    identity: tuple[int, int, bytes]  # a map keeps its inode from being reused

    def is_current(self) -> bool:
        try:
            status = os.stat(self.path)  # noqa: PTH116, a Path would double the cost of this check
        except OSError:
            return False
        inode, size, head = self.identity
        return status.st_ino == inode and status.st_size == size and self.contents[: len(head)] == head


class Maps(Generic[T]):
    """The files of one kind, each mapped and parsed when it is first wanted, and again when it has been replaced.

    With `read_ahead` off, touching a page reads only that page from the disk, which suits lookups of scattered rows.
    """

    def __init__(
        self, root: Path, kind: Kind, parse: Callable[[mmap.mmap], T], most_kept: int, *, read_ahead: bool = True
    ) -> None:
        self._root, self._kind, self._parse, self._most_kept = root, kind, parse, most_kept
        self._read_ahead = read_ahead
        self._kept: OrderedDict[str, _Map[T]] = OrderedDict()

    def get(self, name: str) -> T:
        """What the file of this name holds now. Raises `NotFound`, or `InvalidArgument` if the file is damaged."""
        if (kept := self._kept.get(file := self._kind.file(name))) is None or not kept.is_current():
            with self.open(name) as opened:
                kept = self._kept[file] = self._map(name, opened)
            if len(self._kept) > self._most_kept:
                self._kept.popitem(last=False)
        return kept.value

    def open(self, name: str) -> BinaryIO:
        path = self._root / self._kind.file(name)
        try:
            if spelling(path) not in (None, path.name):
                raise FileNotFoundError
            return path.open("rb")
        except FileNotFoundError:
            raise self._kind.missing(self._root, name) from None
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise Overloaded("the server has as many files open as it may (ulimit -n); try again") from None
            raise self._kind.damaged(name, error.strerror) from None

    def read(self, name: str, file: BinaryIO) -> T:
        """What an open file holds, which is not kept."""
        return self._map(name, file).value

    def _map(self, name: str, file: BinaryIO) -> _Map[T]:
        if not (status := os.fstat(file.fileno())).st_size:
            raise self._kind.damaged(name, "it is empty")
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if not self._read_ahead:
            contents.madvise(mmap.MADV_RANDOM)
        # A tensor that grows gets a new header. This copy comes first, so that it is never newer than what is parsed.
        head = contents[: min(8 + int.from_bytes(contents[:8], "little"), _HEAD)]
        try:
            value = self._parse(contents)
        except OpwireError as error:
            raise self._kind.damaged(name, error) from None
        return _Map(value, contents, str(file.name), (status.st_ino, status.st_size, head))

    def forget(self, file: str) -> None:
        """Unmaps the file, once nothing uses its arrays."""
        self._kept.pop(file, None)

    def forget_stale(self) -> None:
        """Unmaps the files that were replaced or deleted, which keep their disk space while they are mapped."""
        for file, kept in list(self._kept.items()):
            if not kept.is_current():
                self.forget(file)


class Mapped:
    """All of one store's maps. An array is mapped twice, since reading ahead helps a scan and ruins a lookup."""

    def __init__(self, root: Path) -> None:
        self.graphs = Maps(root, GRAPH, read_saved_graph, _GRAPHS_KEPT)
        self.writer = RowWriter()
        self._arrays = {
            (kind, scan): Maps(root, kind, read_mapped, MAX_STORED if kind is TENSOR else _TABLES_KEPT, read_ahead=scan)
            for kind in (TENSOR, *PART.values())
            for scan in (False, True)
        }
        self.tensors, self.scans = self.arrays(TENSOR), self.arrays(TENSOR, scan=True)

    def arrays(self, kind: Kind, *, scan: bool = False) -> Maps[MappedArray]:
        """The maps of the stored tensors, or of one part of every table."""
        return self._arrays[kind, scan]

    def of(self, kind: Kind) -> Maps[Any]:
        return self.graphs if kind is GRAPH else self.arrays(kind)

    def parts(self, name: str, *, scan: bool = False) -> dict[str, Array]:
        """The arrays of a table. Raises `NotFound`, or `InvalidArgument` if a file is damaged or missing."""
        parts = {}
        for part, kind in PART.items():
            try:
                parts[part] = self.arrays(kind, scan=scan).get(name).array
            except NotFound:
                if kind is TABLE:
                    raise
                raise TABLE.damaged(name, f"{kind.file(name)} is missing") from None
        return parts

    def forget(self, file: str) -> None:
        """Unmaps a file that was replaced or deleted, so that its disk space is free at once."""
        self.graphs.forget(file)
        for maps in self._arrays.values():
            maps.forget(file)

    def forget_stale(self) -> None:
        self.graphs.forget_stale()
        self.writer.forget_stale()
        for maps in self._arrays.values():
            maps.forget_stale()
