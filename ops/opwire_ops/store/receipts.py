"""Receipts of recent writes, by which a repeat is known. They change only through the journal, with their writes.

Two files take turns. New receipts go to the younger one, and when that is `SECONDS` old, the other one starts afresh.
A file is a hash table with chains: a header, the offset of each chain's newest entry, and then the entries.
The caller holds the journal throughout.
"""

import hashlib
import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from opwire_ops.core.errors import AlreadyApplied
from opwire_ops.store.changes import Write
from opwire_ops.store.disk import allocate, opened
from opwire_ops.store.layout import RECEIPTS

SECONDS = 600  # for which a receipt is kept, at least

_HEADER = struct.Struct("<dQ")  # when the file started afresh, in Unix time, and the bytes of its entries
_LINK = struct.Struct("<Q")
_ENTRY = struct.Struct("<16sQI")  # the key's digest, the offset of the chain's next entry, the length of the note
_CHAINS = 8192
_FIRST_ENTRY = _HEADER.size + _CHAINS * _LINK.size
_SPARE_BYTES = 2**14  # kept for deletions, which must work on a full disk


class Receipt(Protocol):
    """A write's key, and a note of what is to be known of the write if the key comes again."""

    @property
    def key(self) -> str: ...

    @property
    def note(self) -> bytes: ...


def create_receipts(root: Path) -> None:
    with _opened(root) as files:
        for file in files:
            file.make_room(_SPARE_BYTES)


def find_note(root: Path, key: str) -> bytes | None:
    """The note that was committed under this key, if it is remembered."""
    with _opened(root) as files:
        return _find(files, _digest(key))


def to_changes(root: Path, receipts: Sequence[Receipt], *, is_deletion: bool) -> list[Write]:
    """The changes that record these receipts, with room set aside. Raises `AlreadyApplied` if a key is known."""
    if not receipts:
        return []
    with _opened(root) as files:
        notes = {_digest(receipt.key): receipt.note for receipt in receipts}
        if len(notes) < len(receipts) or any(_find(files, digest) is not None for digest in notes):
            raise AlreadyApplied("an earlier request with this Idempotency-Key made its write")
        file, older = files
        if time.time() > file.started + SECONDS and not is_deletion:
            file = older
            file.start_afresh()
        for digest, note in notes.items():
            file.add(digest, note)
        file.make_room(0 if is_deletion else _SPARE_BYTES)
        return [*file.changes, Write(file.name, 0, _HEADER.pack(file.started, file.used))]


class _File:
    """One open file of receipts, and the `changes` that are planned for it. What was never written reads as zeros."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self._descriptor = name, descriptor
        self.started, self.used = self._unpack(_HEADER, 0)
        self.changes: list[Write] = []
        self._links: dict[int, int] = {}  # as those changes leave them
        self._is_afresh = False

    def find(self, digest: bytes) -> bytes | None:
        offset, bound = self._newest(_chain_of(digest)), _FIRST_ENTRY + self.used
        while _FIRST_ENTRY <= offset < bound:  # links lead backward, so even a damaged chain ends
            found, following, length = self._unpack(_ENTRY, offset)
            if found == digest:
                return os.pread(self._descriptor, min(length, bound - offset), offset + _ENTRY.size)
            offset, bound = following, offset
        return None

    def start_afresh(self) -> None:
        if self.used:
            self.changes.append(Write(self.name, 0, bytes(_FIRST_ENTRY)))
            os.ftruncate(self._descriptor, _FIRST_ENTRY)  # its entries have expired, whether or not the write is made
        self.started, self.used, self._is_afresh = time.time(), 0, True

    def add(self, digest: bytes, note: bytes) -> None:
        chain, offset = _chain_of(digest), _FIRST_ENTRY + self.used
        entry = _ENTRY.pack(digest, self._newest(chain), len(note)) + note
        self.changes += [Write(self.name, offset, entry), Write(self.name, chain, _LINK.pack(offset))]
        self._links[chain] = offset
        self.used += len(entry)

    def make_room(self, spare: int) -> None:
        if (size := os.fstat(self._descriptor).st_size) < (end := _FIRST_ENTRY + self.used + spare):
            allocate(self._descriptor, size, end + spare)

    def _newest(self, chain: int) -> int:
        return self._links.get(chain) or (0 if self._is_afresh else int(self._unpack(_LINK, chain)[0]))

    def _unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack(os.pread(self._descriptor, layout.size, offset).ljust(layout.size, b"\0"))


@contextmanager
def _opened(root: Path) -> Iterator[list[_File]]:
    """Both files, the younger one first."""
    with ExitStack() as stack:
        files = [_File(name, stack.enter_context(opened(root / name, os.O_RDWR | os.O_CREAT))) for name in RECEIPTS]
        yield sorted(files, key=lambda file: -file.started)


def _find(files: Sequence[_File], digest: bytes) -> bytes | None:
    return next((note for file in files if (note := file.find(digest)) is not None), None)


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(), digest_size=16).digest()


def _chain_of(digest: bytes) -> int:
    """The offset of the link to the newest entry of the digest's chain."""
    return _HEADER.size + int.from_bytes(digest[:8], "little") % _CHAINS * _LINK.size
