"""Open files as one uncompressed tar, a piece at a time."""

import os
import tarfile
from collections.abc import Iterator, Mapping
from typing import BinaryIO

CHUNK = 2**20
_END = bytes(2 * tarfile.BLOCKSIZE)


class Archive:
    """A tar of some open files, whose size is known before any of it is read."""

    def __init__(self, files: Mapping[str, BinaryIO]) -> None:
        self._members = [(_describe(name, file), file) for name, file in files.items()]
        self.size = sum(len(member.tobuf()) + member.size + len(_padding(member)) for member, _ in self._members)
        self.size += len(_END)

    @property
    def chunks(self) -> Iterator[bytes]:
        for member, file in self._members:
            yield member.tobuf()
            yield from read_chunks(file, 0, member.size)
            yield _padding(member)
        yield _END

    def close(self) -> None:
        for _, file in self._members:
            file.close()


def read_chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, CHUNK):
        yield os.pread(file.fileno(), min(CHUNK, end - offset), offset)


def _describe(name: str, file: BinaryIO) -> tarfile.TarInfo:
    member, status = tarfile.TarInfo(name), os.fstat(file.fileno())
    member.size, member.mtime = status.st_size, int(status.st_mtime)
    return member


def _padding(member: tarfile.TarInfo) -> bytes:
    return bytes(-member.size % tarfile.BLOCKSIZE)
