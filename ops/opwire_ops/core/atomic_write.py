"""Writing a file or a directory so that it appears whole and on disk, or not at all."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opwire_ops.core.errors import InvalidArgument, show


@contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. What the block writes there then replaces `path`, whose permissions it keeps."""
    target = Path(os.path.realpath(path))  # so that a symbolic link stays one
    partial = target.with_name(f".opwire-{secrets.token_hex(8)}.partial")
    try:
        yield partial
        for written in [*partial.rglob("*"), partial]:
            _flush(written)
        if target.exists():
            shutil.copymode(target, partial)
        if target.is_dir():
            target.rmdir()  # Windows cannot rename onto a folder, even an empty one
        partial.replace(target)
        _flush(target.parent)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with suppress(OSError):
            if partial.is_dir():
                shutil.rmtree(partial)
            else:
                partial.unlink()


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears when the block ends. Standard output, `-`, a device or a pipe is written directly."""
    try:
        if str(path) == "-":
            yield sys.stdout.buffer
        elif path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            with written_atomically(path) as partial, partial.open("xb") as file:
                yield file
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> InvalidArgument:
    return InvalidArgument(f"cannot write {show(str(path))}: {error.strerror or error}")


def _flush(path: Path) -> None:
    """Make a file's contents, or a folder's names, last through a power cut."""
    with suppress(PermissionError):  # Windows cannot open a folder, and it flushes only a file that is open to write
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
