"""A whole file on its way into the store. It is written and flushed aside, and a commit renames it into place."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from opwire_ops.deadline import Deadline
from opwire_ops.errors import StorageFull
from opwire_ops.store.changes import Replace
from opwire_ops.store.disk import file_size, flush, is_held, reporting_a_full_disk, try_lock, write_at
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.layout import STAGING


class Staged:
    """Its size counts against the store's `limit` from the start, less that of the files that are being `replaced`."""

    def __init__(self, root: Path, size: int, limit: int, replaced: Iterable[str], deadline: Deadline) -> None:
        self.path = root / STAGING / uuid.uuid4().hex
        self.promised = False  # a record names it, so it must stay until it is renamed
        self._written = 0
        with reporting_a_full_disk(), locked_journal(root, deadline) as journal:
            used = journal.stored_bytes + sum(map(file_size, self.path.parent.iterdir()))
            if (used := used - sum(file_size(root / file) for file in replaced)) + size > limit:
                raise StorageFull(f"it needs {size} bytes beside the {used} stored, over {limit} (max_store_bytes)")
            if size > (free := shutil.disk_usage(root).free):
                raise StorageFull(f"it needs {size} bytes, but the store's disk has {free} free")
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            try:
                try_lock(self._descriptor, exclusive=False)  # tells `sweep` that its writer lives
                os.ftruncate(self._descriptor, size)
            except OSError:
                self.close()
                raise

    def write(self, data: bytes | memoryview) -> None:
        with reporting_a_full_disk():
            write_at(self._descriptor, data, self._written)
        self._written += len(data)

    def flush(self) -> None:
        with reporting_a_full_disk():
            os.fsync(self._descriptor)
            flush(self.path.parent)

    def finish(self, file: str) -> Replace:
        self.flush()
        return Replace(file, self.path.name)

    def close(self) -> None:
        if not self.promised:
            self.path.unlink(missing_ok=True)
        os.close(self._descriptor)


def sweep(root: Path) -> None:
    """Remove what dead writers staged. The caller holds the journal, so no record still needs any of it."""
    for path in (root / STAGING).iterdir():
        if not is_held(path):
            path.unlink(missing_ok=True)
