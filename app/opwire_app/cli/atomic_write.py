"""Writing a file or a directory so that it appears whole and on disk, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.store.disk import flush


@contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. What the block writes there then replaces `path`, whose permissions it keeps."""
    target = Path(os.path.realpath(path))  # so that a symbolic link stays one
    partial = target.with_name(f".opwire-{secrets.token_hex(8)}.partial")
    try:
        yield partial
        for written in [*partial.rglob("*"), partial]:
            flush(written)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
        flush(target.parent)
    except OSError as error:
        raise InvalidArgument(f"cannot write {show(str(path))}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            if partial.is_dir():
                shutil.rmtree(partial)
            else:
                partial.unlink()
