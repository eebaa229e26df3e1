"""The journal's bytes: a header and then records. A record is a CRC-32, a length, and a msgpack list of changes."""

import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from opwire_ops.core.errors import InvalidArgument
from opwire_ops.store import FORMAT
from opwire_ops.store.changes import Change
from opwire_ops.store.layout import JOURNAL

SECTOR = 512  # the header and each record start one, so a power cut in one write cannot tear an earlier one

_MAGIC = b"opwirej\n"
_HEADER = struct.Struct("<8sQQQQ")  # the magic, the format, and a `Header`
_FRAME = struct.Struct("<IQ")


class Header(NamedTuple):
    """What the journal's first sector says."""

    end: int  # of the records that are made; 0 while the journal is new or is being emptied
    stored_bytes: int
    records: int  # since the last checkpoint

    @classmethod
    def read(cls, sector: bytes, size: float = math.inf) -> "Header":
        """The header of a journal of `size` bytes. Raises `InvalidArgument` if it is damaged, or of a later format."""
        magic, version, end, *rest = _HEADER.unpack_from(sector.ljust(SECTOR, b"\0"))
        if magic == _MAGIC and version > FORMAT:
            raise InvalidArgument(f"its {JOURNAL} has format {version}, which needs a later opwire")
        if any(sector) and not (magic == _MAGIC and version):
            raise damaged("in its header")
        if end > size and version > 1:  # format 1 left such a header in the middle of a checkpoint
            raise damaged(f"(it is cut short, to {size} of {end} bytes)")
        return cls(0 if end > size else end, *rest)

    def to_bytes(self) -> bytes:
        return _HEADER.pack(_MAGIC, FORMAT, *self)


class _Target(msgspec.Struct):
    """The fields that every change has."""

    type: str
    file: str


_decode_changes = msgspec.msgpack.Decoder(list[Change]).decode
_decode_targets = msgspec.msgpack.Decoder(list[_Target]).decode


def damaged(where: str) -> InvalidArgument:
    return InvalidArgument(
        f"its {JOURNAL} is damaged {where}. Stop every server on this store, and restore a backup into a new one. Or "
        "move that file out of the store and run `opwire check`: nothing is lost by that unless the last stop was a "
        "crash, and then the latest writes may be missing or half made"
    )


def to_record(changes: Sequence[Change]) -> bytearray:
    record = bytearray(_FRAME.size)
    msgspec.msgpack.Encoder().encode_into(changes, record, _FRAME.size)
    _FRAME.pack_into(record, 0, zlib.crc32(memoryview(record)[_FRAME.size :]), len(record) - _FRAME.size)
    record += bytes(-len(record) % SECTOR)
    return record


def read_records(journal: memoryview, start: int, made: int) -> tuple[list[Change], int]:
    """The changes of the whole records from `start` on, and where those end. What follows them is torn.

    Only the last record can be torn, and only before it is made. So a bad one that lies before `made`, or that a good
    one follows, was damaged afterwards, and raises `InvalidArgument`.
    """
    changes: list[Change] = []
    end = start
    for checksum, body, following in _frames(journal, start):
        if (found := _checked(checksum, body)) is None:
            if any(_checked(checksum, body) for checksum, body, _ in _frames(journal, following)):
                raise damaged(f"at byte {end}")
            break
        changes += found
        end = following
    if end < made:
        raise damaged(f"at byte {end}")
    return changes, end


def files_edited(journal: memoryview) -> set[str]:
    """The files that the records change in place. The records were checked before, so this skips their data."""
    try:
        targets = (target for _, body, _ in _frames(journal, SECTOR) for target in _decode_targets(body))
        return {target.file for target in targets if target.type not in ("replace", "remove")}
    except ValueError:
        raise damaged("among its records") from None


def _frames(journal: memoryview, start: int) -> Iterator[tuple[int, memoryview, int]]:
    """Each record's checksum, its body, and where the next one starts."""
    while start + _FRAME.size <= len(journal):
        checksum, length = _FRAME.unpack_from(journal, start)
        body = journal[start + _FRAME.size :][:length]
        start += -(-(_FRAME.size + length) // SECTOR) * SECTOR
        if start <= len(journal):
            yield checksum, body, start


def _checked(checksum: int, body: memoryview) -> list[Change] | None:
    try:
        return _decode_changes(body) if body and zlib.crc32(body) == checksum else None
    except (ValueError, RecursionError):
        return None
