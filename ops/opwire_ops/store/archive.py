"""Files as one uncompressed tar, a piece at a time."""

import os
import sys
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.machine import allow_many_open_files
from opwire_ops.store.layout import JOURNAL, MANIFEST, all_files, is_backup, require_store_or_backup
from opwire_ops.store.manifest import Summary, Summing, write_manifest

CHUNK = 2**20
_END = bytes(2 * tarfile.BLOCKSIZE)
_EMPTY_JOURNAL_BYTES = 512


class Member(NamedTuple):
    """A file of an archive: its size, when it was last changed, and a function that goes through its contents."""

    size: int
    mtime: float
    read: Callable[[], Iterator[bytes]]
    close: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        status = os.fstat(file.fileno())
        return cls(status.st_size, status.st_mtime, partial(read_chunks, file, 0, status.st_size), file.close)


class Archive:
    """A tar of some files, whose size is known before any of it is read. Their manifest may follow them."""

    def __init__(self, files: Mapping[str, Member], *, with_manifest: bool = False) -> None:
        self._members = [(_describe(name, file), file) for name, file in files.items()]
        described = [member for member, _ in self._members]
        self._manifest = None
        if with_manifest:
            self._manifest = tarfile.TarInfo(MANIFEST)
            self._manifest.size = len(write_manifest({x.name: Summary(x.size, "0" * 16) for x in described}))
            self._manifest.mtime = max((member.mtime for member in described), default=0)
            described.append(self._manifest)
        self.size = sum(len(member.tobuf()) + member.size + len(_padding(member)) for member in described) + len(_END)

    @property
    def chunks(self) -> Iterator[bytes]:
        summaries = {}
        for member, file in self._members:
            yield member.tobuf()
            summing = Summing()
            for chunk in file.read():
                summing.add(chunk)
                yield chunk
            summaries[member.name] = summing.summary
            yield _padding(member)
        if self._manifest:
            yield self._manifest.tobuf() + write_manifest(summaries) + _padding(self._manifest)
        yield _END

    def close(self) -> None:
        for _, file in self._members:
            file.close()


def pack(folder: str | os.PathLike[str], prefix: str = "") -> Archive:
    """What a restore sends: the files of a backup, or of a stopped store, whose names start with `prefix`.

    Raises `InvalidArgument` if the folder is neither, cannot be read, or is a store with writes in its journal.
    """
    require_store_or_backup(root := Path(folder).expanduser())
    if sys.platform != "win32":
        allow_many_open_files()
    try:
        if (root / JOURNAL).exists() and (root / JOURNAL).stat().st_size > _EMPTY_JOURNAL_BYTES:
            raise InvalidArgument(
                f"{show(str(root))} is a store that is running or has crashed; take a backup of it, and restore that"
            )
        with ExitStack() as stack:
            names = all_files(root, prefix) + [MANIFEST] * is_backup(root)
            archive = Archive({name: Member.of(stack.enter_context((root / name).open("rb"))) for name in names})
            stack.pop_all()
    except OSError as error:
        raise InvalidArgument(f"cannot read {show(str(error.filename))}: {error.strerror}") from None
    return archive


def read_chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    for offset in range(start, end, CHUNK):
        yield file.read(min(CHUNK, end - offset))


def _describe(name: str, file: Member) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = file.size, int(file.mtime)
    return member


def _padding(member: tarfile.TarInfo) -> bytes:
    return bytes(-member.size % tarfile.BLOCKSIZE)
