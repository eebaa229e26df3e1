"""What a transaction does to files. Making a list of changes again leaves the same files, so a crash can be redone."""

import logging
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.store.disk import allocate, file_size, opened, write_at
from opwire_ops.store.layout import FILE_PATTERN, RECEIPTS, STAGING, exists
from opwire_ops.store.rows import RowWriter, rows_at_every_byte, runs

File: TypeAlias = Annotated[str, msgspec.Meta(pattern=rf"\A(?:{FILE_PATTERN})\Z")]
Size: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]

_log = logging.getLogger("opwire")


class Replace(msgspec.Struct, tag="replace"):
    """A staged file takes the place of `file`."""

    file: File
    staged: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class Remove(msgspec.Struct, tag="remove"):
    """`file` is deleted."""

    file: File


class Patch(msgspec.Struct, tag="patch"):
    """New bytes for rows of one length, in a file of `size` bytes."""

    file: File
    size: Size
    offsets: memoryview  # of the rows, ascending, as little-endian int64
    data: memoryview

    def __post_init__(self) -> None:
        offsets = self.starts
        if not (self.data and offsets.size) or len(self.data) % offsets.size:
            raise ValueError("its data is not a whole number of rows")
        if offsets.min() < 0 or offsets.max() > self.size - self.width:
            raise ValueError("a row is outside the file")
        if (offsets[1:] - offsets[:-1] < self.width).any():
            raise ValueError("its rows overlap, or are out of order")

    @property
    def starts(self) -> Array:
        return np.frombuffer(self.offsets, "<i8")

    @property
    def width(self) -> int:
        return 8 * len(self.data) // len(self.offsets)


class Grow(msgspec.Struct, tag="grow"):
    """A file of `size` bytes is extended with zeros to `new_size`, and gets a header that says so."""

    file: File
    size: Size
    new_size: Size
    header: bytes

    def __post_init__(self) -> None:
        if not len(self.header) <= self.size < self.new_size:
            raise ValueError("the file does not grow, or has no room for its header")


class Write(msgspec.Struct, tag="write"):
    """New bytes in a file of receipts. Only the journal's holder reads those, so their writes are redone in turn."""

    file: Annotated[str, msgspec.Meta(pattern=rf"\A(?:{'|'.join(map(re.escape, RECEIPTS))})\Z")]
    offset: Size
    data: bytes


Change: TypeAlias = Replace | Remove | Patch | Grow | Write


def make(root: Path, changes: Iterable[Change], writer: RowWriter) -> None:
    """Only what each file ends up as is written, so redoing what is already done shows readers no older state."""
    whole: dict[str, Replace | Remove] = {}
    in_place: dict[str, list[Patch | Grow]] = defaultdict(list)
    writes: dict[str, list[Write]] = defaultdict(list)
    for change in changes:
        if isinstance(change, Write):
            writes[change.file].append(change)
        elif isinstance(change, Patch | Grow):
            in_place[change.file].append(change)
        else:
            whole[change.file] = change
            in_place.pop(change.file, None)
    # Removals come first: on a disk that ignores case, "w" may have made way for "W".
    for change in sorted(whole.values(), key=lambda change: isinstance(change, Replace)):
        writer.forget(path := root / change.file)
        with suppress(FileNotFoundError):  # done already
            if isinstance(change, Replace):
                (root / STAGING / change.staged).replace(path)
            elif exists(path):
                path.unlink()
    for file, edits in in_place.items():
        _edit(root / file, edits, writer)
    for file, each in writes.items():
        with opened(root / file, os.O_WRONLY | os.O_CREAT) as descriptor:
            for write in each:
                write_at(descriptor, write.data, write.offset)


def is_unbegun(root: Path, changes: Iterable[Change]) -> bool:
    """Whether a `make` that failed has certainly changed nothing: it starts with whole files, and has moved none."""
    whole = [change for change in changes if isinstance(change, Replace | Remove)]
    sources = [root / STAGING / each.staged if isinstance(each, Replace) else root / each.file for each in whole]
    return bool(sources) and all(map(os.path.lexists, sources))


@contextmanager
def room_to_grow(root: Path, changes: Iterable[Change]) -> Iterator[None]:
    """Holds the disk space that the files will grow by, or raises, since nothing may fail once a record is on disk.

    Files with no name hold it, so that a crash leaves no stored file longer than its header says.
    """
    with ExitStack() as stack:
        for change in changes:
            if isinstance(change, Grow):
                stand_in = stack.enter_context(tempfile.TemporaryFile(dir=root / STAGING, buffering=0))
                allocate(stand_in.fileno(), change.size, change.new_size)
        yield


def _edit(path: Path, edits: Sequence[Patch | Grow], writer: RowWriter) -> None:
    """After a crash, the file may have any size that it had in the course of its edits."""
    growths = [edit for edit in edits if isinstance(edit, Grow)]
    first, last = edits[0].size, growths[-1].new_size if growths else edits[0].size
    if not (first <= file_size(path) <= last and all(first <= edit.size <= last for edit in edits)):
        _log.warning("%s was damaged or swapped while it had updates in the journal; they are dropped.", path.name)
        return
    if growths:
        with opened(path, os.O_RDWR) as descriptor:
            allocate(descriptor, first, last)
            write_at(descriptor, growths[-1].header, 0)
    for offsets, data in _with_last_values([edit for edit in edits if isinstance(edit, Patch)]):
        writer.write(path, offsets, data)


def _with_last_values(patches: Sequence[Patch]) -> Iterator[tuple[Array, memoryview]]:
    """Each patch's offsets, and what those rows hold in the end. The patches are laid over one another in memory."""
    if len(patches) <= 1:
        yield from ((patch.starts, patch.data) for patch in patches)
        return
    starts = np.concatenate([patch.starts for patch in patches])
    ends = np.concatenate([patch.starts + patch.width for patch in patches])
    order = np.argsort(starts)
    offsets, bounds = runs(starts[order], np.maximum.accumulate(ends[order]))
    image = np.empty(bounds[-1], np.uint8).data
    places = []
    for patch in patches:
        run = np.searchsorted(offsets, patch.starts, "right") - 1
        places.append(bounds[run] + patch.starts - offsets[run])
        rows_at_every_byte(image, patch.width)[places[-1]] = np.frombuffer(patch.data, f"V{patch.width}")
    for patch, place in zip(patches, places, strict=True):
        yield patch.starts, rows_at_every_byte(image, patch.width)[place].view(np.uint8).data
