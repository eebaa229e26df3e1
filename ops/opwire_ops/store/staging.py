"""Whole files on their way into the store. Each is written and flushed aside, and a commit renames it into place."""

import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import StorageFull
from opwire_ops.store.changes import Replace
from opwire_ops.store.disk import file_size, flush, is_held, reporting_a_full_disk, sync, try_lock, write_in_pieces
from opwire_ops.store.journal import Journal, locked_journal
from opwire_ops.store.layout import STAGING


class Staged:
    """The next contents of `file`."""

    def __init__(self, root: Path, file: str, size: int) -> None:
        self.file, self.path = file, root / STAGING / uuid.uuid4().hex
        self._written = 0
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            try_lock(self._descriptor, exclusive=False)  # tells `sweep` that its writer lives
            os.ftruncate(self._descriptor, size)  # which others count against the limit
        except OSError:
            self.close()
            raise

    def write(self, data: bytes | memoryview) -> None:
        with reporting_a_full_disk():
            write_in_pieces(self._descriptor, data, self._written)
        self._written += len(data)

    @property
    def change(self) -> Replace:
        return Replace(self.file, self.path.name)

    def finish(self) -> None:
        """Flushes it to disk, which must come before its commit."""
        with reporting_a_full_disk():
            sync(self._descriptor)
            flush(self.path.parent)

    def close(self, *, keep: bool = False) -> None:
        """Removes the file, unless it is to be kept. This may follow a commit, so it never fails; `sweep` mops up."""
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            with suppress(OSError):
                if not keep:
                    self.path.unlink()
            with suppress(OSError):
                os.close(descriptor)


def stage(root: Path, sizes: Mapping[str, int], limit: int, deadline: Deadline) -> list[Staged]:
    """Room for these files' next contents."""
    with reporting_a_full_disk(), locked_journal(root, deadline) as journal, ExitStack() as stack:
        require_room(root, journal, limit, sum(sizes.values()), sum(file_size(root / file) for file in sizes))
        staged = [stack.enter_context(closing(Staged(root, *each))) for each in sizes.items()]
        stack.pop_all()
    return staged


def stage_another(root: Path, file: str, size: int, growth: int, limit: int, deadline: Deadline) -> Staged:
    """As `stage`, for one of many files that come in turn. With this one, they grow the store by `growth` bytes."""
    with reporting_a_full_disk(), locked_journal(root, deadline) as journal:
        if growth > 0 and journal.stored_bytes + growth > limit:
            stored = journal.stored_bytes
            raise StorageFull(f"it needs {growth} bytes beside the {stored} stored, over {limit} (max_store_bytes)")
        return Staged(root, file, size)


def require_room(root: Path, journal: Journal, limit: int, size: int, replaced: int) -> None:
    """Raises `StorageFull` unless `size` bytes fit in place of `replaced`. What adds none is never over the `limit`."""
    sweep(root)
    others = journal.stored_bytes + sum(map(file_size, (root / STAGING).iterdir())) - replaced
    if size > replaced and others + size > limit:
        raise StorageFull(f"it needs {size} bytes beside the {others} stored, over {limit} (max_store_bytes)")
    if size > shutil.disk_usage(root).free:
        journal.checkpoint()  # which gives back the journal's room
    if size > (free := shutil.disk_usage(root).free):
        raise StorageFull(f"it needs {size} bytes, but the store's disk has {free} free")


def sweep(root: Path) -> None:
    """Remove what dead writers staged. The caller holds the journal, so no record still needs any of it."""
    for path in (root / STAGING).iterdir():
        with suppress(OSError):
            if not is_held(path):
                path.unlink()
