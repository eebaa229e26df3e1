"""Writing scattered rows of a file where they lie."""

import mmap
import os
import sys
from collections import OrderedDict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.store.disk import PIECE, opened, write_in_pieces

_FILES_KEPT = 1024
_SPARE_BYTES = 2**28  # left on the disk for what other programs write meanwhile
_BYTES_A_ROW = 2**13  # that overwriting a row may take beside its own length, where that needs new blocks


class RowWriter:
    """Writes rows through memory maps, which it keeps. Long runs, and what a map is not safe for, take system calls."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Path, tuple[int, mmap.mmap]] = OrderedDict()  # with each file's inode

    def write(self, path: Path, offsets: Array, data: memoryview) -> None:
        """Writes the equal rows in `data` at these ascending offsets, which lie within the file."""
        width = len(data) // len(offsets)
        has_long_runs = len(data) >= PIECE and PIECE * np.count_nonzero(np.diff(offsets) > width) < len(data)
        if not has_long_runs and may_map(path, len(offsets), len(data)):
            rows_at_every_byte(self._map(path), width)[offsets] = np.frombuffer(data, f"V{width}")
        else:
            write_runs(path, offsets, data)

    def _map(self, path: Path) -> mmap.mmap:
        if (kept := self._kept.get(path)) is None or not _is_current(path, *kept):
            with opened(path, os.O_RDWR) as descriptor:
                kept = self._kept[path] = os.fstat(descriptor).st_ino, mmap.mmap(descriptor, 0)
            kept[1].madvise(mmap.MADV_RANDOM)
            if len(self._kept) > _FILES_KEPT:
                self._kept.popitem(last=False)
        return kept[1]

    def forget(self, path: Path) -> None:
        self._kept.pop(path, None)

    def forget_stale(self) -> None:
        for path, kept in list(self._kept.items()):
            if not _is_current(path, *kept):
                self.forget(path)


def _is_current(path: Path, inode: int, contents: mmap.mmap) -> bool:
    with suppress(OSError):
        status = path.stat()
        return (status.st_ino, status.st_size) == (inode, len(contents))
    return False


def may_map(path: Path, count: int, size: int) -> bool:
    """Whether `count` rows, of `size` bytes in all, may be written through a map.

    A full disk is a SIGBUS there, and only Linux promises that `fsync` covers what another process's map changed.
    """
    disk = os.statvfs(path)
    return sys.platform == "linux" and disk.f_bavail * disk.f_frsize > _SPARE_BYTES + size + count * _BYTES_A_ROW


def rows_at_every_byte(contents: mmap.mmap | memoryview, width: int) -> Array:
    """A view whose element `i` is the `width` bytes from byte `i` on."""
    return np.ndarray(len(contents) - width + 1, f"V{width}", contents, strides=(1,))


def write_runs(path: Path, offsets: Array, data: memoryview) -> None:
    """As `RowWriter.write`, with one system call for each run of rows that touch."""
    starts, bounds = runs(offsets, offsets + len(data) // len(offsets))
    with opened(path, os.O_WRONLY) as descriptor:
        for start, (first, end) in zip(starts.tolist(), pairwise(bounds.tolist()), strict=True):
            write_in_pieces(descriptor, data[first:end], start)


def runs(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Sorted spans, joined where they touch: where each run starts, and the runs' bounds when laid end to end."""
    gaps = starts[1:] > ends[:-1]
    offsets = starts[np.concatenate(([True], gaps))]
    return offsets, np.concatenate(([0], np.cumsum(ends[np.concatenate((gaps, [True]))] - offsets)))
