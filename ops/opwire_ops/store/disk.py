"""What the store asks of a file system."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opwire_ops.core.errors import StorageFull

# Linux caches a file in units as large as the writes that made it. A later write of one row costs as much as its unit,
# and a checkpoint costs more the more units there are. benchmarks/store.py and writes.py set this.
PIECE = 1 << 16

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reporting_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _FULL:
            raise StorageFull(f"the store's disk has no room for this write: {error.strerror}") from None
        raise


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    while (written := os.pwrite(descriptor, data, offset)) < len(data):
        data, offset = data[written:], offset + written


def write_in_pieces(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    """As `write_at`, for data of which single rows may be written later."""
    for start in range(0, len(data), PIECE):
        write_at(descriptor, data[start : start + PIECE], offset + start)


def allocate(descriptor: int, start: int, end: int) -> None:
    """Makes the file at least `end` bytes long, with its blocks from `start` on set aside where the system can."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, start, end - start)
    elif os.fstat(descriptor).st_size < end:
        os.ftruncate(descriptor, end)


def sync(descriptor: int) -> None:
    """As `flush`, for an open file. On macOS, `fsync` leaves the data in the drive's own cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # a network share has only `fsync`
                raise
    os.fsync(descriptor)


def flush(path: Path) -> None:
    """Make a file's contents, or a folder's names, last through a power cut."""
    with suppress(FileNotFoundError), opened(path, os.O_RDONLY) as descriptor:
        sync(descriptor)


def drop_from_cache(descriptor: int, offset: int, size: int) -> None:
    """Frees the memory that holds a flushed part of a file, where the system can."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def file_size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def try_lock(descriptor: int, *, exclusive: bool) -> bool:
    """The lock belongs to this opening of the file: threads exclude one another, and a killed process lets go."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def is_held(path: Path) -> bool:
    with suppress(FileNotFoundError), opened(path, os.O_RDWR) as descriptor:
        return not try_lock(descriptor, exclusive=True)
    return False
