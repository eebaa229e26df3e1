"""The redo journal. A transaction has happened once its record is on disk; its changes are made after that."""

import logging
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opwire_ops.core.deadline import Deadline
from opwire_ops.store.changes import Change, Grow, Remove, Replace, is_unbegun, make, room_to_grow
from opwire_ops.store.disk import drop_from_cache, file_size, flush, opened, sync, try_lock, unlock, write_at
from opwire_ops.store.layout import JOURNAL, KINDS, STAGING, all_files
from opwire_ops.store.locks import wait_for
from opwire_ops.store.records import SECTOR, Header, files_edited, read_records, to_record
from opwire_ops.store.rows import RowWriter

# A checkpoint may have to flush most of the store, so the journal is emptied when it is as large as the store, within
# these bounds. The upper ones keep a recovery short. benchmarks/store.py sets them.
LEAST_BYTES, MOST_BYTES, MOST_RECORDS = 2**24, 2**29, 4096
_CACHED_BYTES = 2**18  # a longer record leaves the cache at once, and the next one is written through the same memory

_log = logging.getLogger("opwire")


def stored_bytes(root: Path) -> int:
    """The size of the store's files, which the journal keeps count of."""
    if file_size(root / JOURNAL) < SECTOR:
        return _count_bytes(root)
    with opened(root / JOURNAL, os.O_RDONLY) as descriptor:
        return Header.read(os.pread(descriptor, SECTOR, 0)).stored_bytes


def count_changes(root: Path) -> int:
    """How many changes the journal holds. It writes nothing, and raises `InvalidArgument` if that is damaged."""
    with opened(root / JOURNAL, os.O_RDONLY) as descriptor:
        wait_for(lambda: try_lock(descriptor, exclusive=False), Deadline())
        try:
            made = Header.read(os.pread(descriptor, SECTOR, 0), os.fstat(descriptor).st_size).end
            return len(read_records(_contents(descriptor), SECTOR, made)[0])
        finally:
            unlock(descriptor)


def _contents(descriptor: int, *, read_ahead: bool = True) -> memoryview:
    """Through a map, which takes no memory of ours, and is not held to the 2 GiB of one read."""
    if os.fstat(descriptor).st_size <= SECTOR:
        return memoryview(b"")
    contents = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    contents.madvise(mmap.MADV_NORMAL if read_ahead else mmap.MADV_RANDOM)
    return memoryview(contents)


def _count_bytes(root: Path) -> int:
    return sum(file_size(root / file) for file in all_files(root))


@contextmanager
def locked_journal(root: Path, deadline: Deadline, *, replay: bool = False) -> Iterator["Journal"]:
    """The journal, for one holder at a time, with whatever a dead holder left half made now finished.

    `replay` also redoes the records that are made, whose changes a power cut may have lost.
    """
    with opened(root / JOURNAL, os.O_RDWR) as descriptor:
        wait_for(lambda: try_lock(descriptor, exclusive=True), deadline)
        try:
            yield Journal(root, descriptor, replay)
        finally:
            unlock(descriptor)  # closing would not, while an exception's traceback holds a map of the file


class Journal:
    """The open journal of a store, for whoever holds its lock."""

    def __init__(self, root: Path, descriptor: int, replay: bool) -> None:
        self._root, self._descriptor = root, descriptor
        size = os.fstat(descriptor).st_size
        self._end, self.stored_bytes, self._records = Header.read(os.pread(descriptor, SECTOR, 0), size)
        if replay or self._end < SECTOR:  # a checkpoint was cut short
            self._redo(SECTOR)
        elif self._end < size:
            self._redo(self._end)

    def is_settled(self) -> bool:
        """Whether every record is made."""
        return bool(os.fstat(self._descriptor).st_size <= self._end)

    def commit(self, changes: Sequence[Change], writer: RowWriter) -> None:
        """If this raises, nothing has happened. If it returns, the changes are made, or the next holder makes them."""
        growth = sum(map(self._growth, changes))
        record = to_record(changes)
        try:
            self._append(record, changes)
        except OSError:
            self.checkpoint()  # which frees room, so that a full disk can still take a deletion
            self._append(record, changes)
        try:
            make(self._root, changes, writer)
        except Exception as error:
            if is_unbegun(self._root, changes):
                self._cut(self._end)  # a record that can never be made would stop every later write
                raise
            _log.error("A committed write could not be finished, and the next request will try again: %r", error)
            return
        try:
            self._write_header(self._end + len(record), max(self.stored_bytes + growth, 0), self._records + 1)
            if self._end > min(max(self.stored_bytes, LEAST_BYTES), MOST_BYTES) or self._records >= MOST_RECORDS:
                self.checkpoint()
        except Exception as error:
            _log.error("The journal could not be tidied after a write, and the next one will try again: %r", error)

    def checkpoint(self) -> None:
        """Flushes all that the records changed, and drops them."""
        folders = [str(Path(JOURNAL).parent), *(kind.folder for kind in KINDS)]
        edited = files_edited(_contents(self._descriptor, read_ahead=False))
        try:
            for path in (*edited, *folders):
                flush(self._root / path)
        finally:
            # This header makes the next holder redo the records. So none is appended until they are gone for good, and
            # what a failed flush has dropped is written again.
            self._write_header(0, self.stored_bytes, 0)
        sync(self._descriptor)
        self._cut(SECTOR)
        self._write_header(SECTOR, self.stored_bytes, 0)

    def _append(self, record: bytearray, changes: Sequence[Change]) -> None:
        try:
            with room_to_grow(self._root, changes):
                write_at(self._descriptor, memoryview(record), self._end)
                sync(self._descriptor)
            if len(record) > _CACHED_BYTES:
                drop_from_cache(self._descriptor, self._end, len(record))
        except BaseException:
            self._cut(self._end)
            raise

    def _cut(self, end: int) -> None:
        os.ftruncate(self._descriptor, end)
        sync(self._descriptor)

    def _redo(self, start: int) -> None:
        changes, end = read_records(_contents(self._descriptor), start, self._end)
        self._cut(end)  # also since its writer may have died before flushing it
        make(self._root, changes, RowWriter())
        self._write_header(end, _count_bytes(self._root), self._records)

    def _write_header(self, end: int, stored: int, records: int) -> None:
        write_at(self._descriptor, Header(end, stored, records).to_bytes(), 0)
        self._end, self.stored_bytes, self._records = end, stored, records

    def _growth(self, change: Change) -> int:
        if isinstance(change, Grow):
            return change.new_size - change.size
        new = file_size(self._root / STAGING / change.staged) if isinstance(change, Replace) else 0
        return new - file_size(self._root / change.file) if isinstance(change, Replace | Remove) else 0
