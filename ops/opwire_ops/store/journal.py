"""The redo journal. A transaction has happened once its record is on disk; its changes are made after that.

The file is a header and then records. A record is a CRC-32, a length, and a msgpack list of changes.
"""

import logging
import mmap
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.store import FORMAT
from opwire_ops.store.changes import Change, Patch, Remove, Replace, is_unbegun, make
from opwire_ops.store.disk import file_size, flush, opened, try_lock, unlock, write_at
from opwire_ops.store.layout import GRAPH, JOURNAL, STAGING, all_files
from opwire_ops.store.locks import wait_for

LIMIT = 16 * 2**20  # a journal that has grown past this is emptied, by a checkpoint
SECTOR = 512  # the header and each record start one, so a power cut in one write cannot tear an earlier one

_MAGIC = b"opwirej\n"
_HEADER = struct.Struct("<8sQQQ")  # magic, format, the end of the records that are made, the bytes of all files
_FRAME = struct.Struct("<IQ")

_decode = msgspec.msgpack.Decoder(list[Change]).decode
_log = logging.getLogger("opwire")


def to_record(changes: Sequence[Change]) -> bytearray:
    record = bytearray(_FRAME.size)
    msgspec.msgpack.Encoder().encode_into(changes, record, _FRAME.size)
    _FRAME.pack_into(record, 0, zlib.crc32(memoryview(record)[_FRAME.size :]), len(record) - _FRAME.size)
    record += bytes(-len(record) % SECTOR)
    return record


def read_records(data: memoryview) -> tuple[list[Change], int]:
    """The changes of the whole records at the start of `data`, and where those end. What follows is torn."""
    changes: list[Change] = []
    end = 0
    while end + _FRAME.size <= len(data):
        checksum, length = _FRAME.unpack_from(data, end)
        following = end + -(-(_FRAME.size + length) // SECTOR) * SECTOR
        if following > len(data) or zlib.crc32(body := data[end + _FRAME.size :][:length]) != checksum:
            break
        try:
            changes += _decode(body)
        except (ValueError, RecursionError):
            break
        end = following
    return changes, end


def stored_bytes(root: Path) -> int:
    """The size of the store's files, which the journal keeps count of."""
    if file_size(root / JOURNAL) < SECTOR:
        return _count_bytes(root)
    with opened(root / JOURNAL, os.O_RDONLY) as descriptor:
        return int(_HEADER.unpack(os.pread(descriptor, _HEADER.size, 0))[-1])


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
        header = os.pread(descriptor, _HEADER.size, 0).ljust(_HEADER.size, b"\0")
        magic, version, self._end, self.stored_bytes = _HEADER.unpack(header)
        if any(header) and (magic, version) != (_MAGIC, FORMAT):
            raise InvalidArgument(f"its {JOURNAL} is not of format {FORMAT}: it is damaged, or from a later opwire")
        size = os.fstat(descriptor).st_size
        if replay or not SECTOR <= self._end <= size:  # a checkpoint that was cut short leaves the end too far on
            self._redo(SECTOR)
        elif self._end < size:
            self._redo(self._end)

    def is_settled(self) -> bool:
        """Whether every record is made."""
        return bool(os.fstat(self._descriptor).st_size <= self._end)

    def commit(self, changes: Sequence[Change]) -> None:
        """If this raises, nothing has happened. If it returns, the changes are made, or the next holder makes them."""
        growth = sum(map(self._growth, changes))
        record = to_record(changes)
        try:
            self._append(record)
        except OSError:
            self.checkpoint()  # which frees room, so that a full disk can still take a deletion
            self._append(record)
        try:
            make(self._root, changes)
            self._write_header(self._end + len(record), self.stored_bytes + growth)
            if self._end > LIMIT:
                self.checkpoint()
        except Exception as error:
            if is_unbegun(self._root, changes):
                self._cut(self._end)  # a record that can never be made would stop every later write
                raise
            _log.error("A committed write could not be finished, and the next request will try again: %r", error)

    def checkpoint(self) -> None:
        """Flush all that the records changed, and drop them."""
        patched = {change.file for change in self._read(SECTOR)[0] if isinstance(change, Patch)}
        for path in (*patched, ".", GRAPH.folder):
            flush(self._root / path)
        os.ftruncate(self._descriptor, SECTOR)
        self._write_header(SECTOR, self.stored_bytes)
        os.fsync(self._descriptor)

    def _append(self, record: bytearray) -> None:
        try:
            write_at(self._descriptor, memoryview(record), self._end)
            os.fsync(self._descriptor)
        except BaseException:
            self._cut(self._end)
            raise

    def _cut(self, end: int) -> None:
        os.ftruncate(self._descriptor, end)
        os.fsync(self._descriptor)

    def _redo(self, start: int) -> None:
        changes, end = self._read(start)
        if end < self._end <= os.fstat(self._descriptor).st_size:
            # Redoing only the records before the damage would put old rows over newer ones.
            _log.warning("%s is damaged among the records that were made already; they are not redone.", JOURNAL)
            changes, end = self._read(self._end)
        self._cut(end)  # also since its writer may have died before flushing it
        make(self._root, changes)
        self._write_header(end, _count_bytes(self._root))

    def _read(self, start: int) -> tuple[list[Change], int]:
        """Through a map, which takes no memory of ours, and is not held to the 2 GiB of one read."""
        if os.fstat(self._descriptor).st_size <= start:
            return [], start
        changes, length = read_records(memoryview(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ))[start:])
        return changes, start + length

    def _write_header(self, end: int, stored: int) -> None:
        write_at(self._descriptor, _HEADER.pack(_MAGIC, FORMAT, end, max(stored, 0)), 0)
        self._end, self.stored_bytes = end, max(stored, 0)

    def _growth(self, change: Change) -> int:
        new = file_size(self._root / STAGING / change.staged) if isinstance(change, Replace) else 0
        return new - file_size(self._root / change.file) if isinstance(change, Replace | Remove) else 0
