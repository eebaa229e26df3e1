"""A store's files as read-only memory maps, whose pages all processes share, each parsed once."""

import errno
import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import OpwireError, Overloaded
from opwire_ops.store.layout import Kind

T = TypeVar("T")

_HEAD = 64  # bytes that are compared each time, to notice a file that was overwritten where it lies


@dataclass(frozen=True)
class _Map(Generic[T]):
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
        return status.st_ino == inode and status.st_size == size and self.contents[:_HEAD] == head


class Maps(Generic[T]):
    def __init__(self, root: Path, kind: Kind, parse: Callable[[mmap.mmap], T], most: int) -> None:
        self._root, self._kind, self._parse, self._most = root, kind, parse, most
        self._kept: dict[str, _Map[T]] = {}

    def get(self, name: str, deadline: Deadline) -> T:
        if (kept := self._kept.get(name)) is None or not kept.is_current():
            deadline.before_waiting()
            with self.open(name) as file:
                kept = self._map(name, file)
            for oldest in list(self._kept)[: 1 - self._most]:
                self._kept.pop(oldest, None)
            self._kept[name] = kept
        return kept.value

    def open(self, name: str) -> BinaryIO:
        try:
            return (self._root / self._kind.file(name)).open("rb")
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
        try:
            value = self._parse(contents)
        except OpwireError as error:
            raise self._kind.damaged(name, error) from None
        return _Map(value, contents, str(file.name), (status.st_ino, status.st_size, contents[:_HEAD]))

    def forget(self, name: str) -> None:
        self._kept.pop(name, None)

    def forget_stale(self) -> None:
        """A file that was replaced or deleted keeps its disk space for as long as any process has it mapped."""
        for name, kept in list(self._kept.items()):
            if not kept.is_current():
                self.forget(name)
