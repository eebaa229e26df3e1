"""What a transaction does to files. Making a list of changes again leaves the same files, so a crash can be redone."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opwire_ops.core.dtypes import Array
from opwire_ops.store.disk import file_size, opened, write_at
from opwire_ops.store.layout import FILE_PATTERN, STAGING

File: TypeAlias = Annotated[str, msgspec.Meta(pattern=rf"\A(?:{FILE_PATTERN})\Z")]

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
    size: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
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
        return len(self.data) // self.starts.size


Change: TypeAlias = Replace | Remove | Patch


def make(root: Path, changes: Iterable[Change]) -> None:
    """Only what each file ends up as is written, so redoing what is already done shows readers no older state."""
    whole: dict[str, Replace | Remove] = {}
    patches: dict[str, list[Patch]] = {}
    for change in changes:
        if isinstance(change, Patch):
            patches.setdefault(change.file, []).append(change)
        else:
            whole[change.file] = change
            patches.pop(change.file, None)
    for file, change in whole.items():
        with suppress(FileNotFoundError):  # done already
            if isinstance(change, Replace):
                (root / STAGING / change.staged).replace(root / file)
            else:
                (root / file).unlink()
    for file, each in patches.items():
        if {patch.size for patch in each} == {file_size(root / file)}:
            _write_latest(root / file, each)
        else:
            _log.warning("%s was damaged or swapped while it had updates in the journal; they are dropped.", file)


def is_unbegun(root: Path, changes: Iterable[Change]) -> bool:
    """Whether a `make` that failed has certainly changed nothing: it starts with whole files, and has moved none."""
    whole = [change for change in changes if not isinstance(change, Patch)]
    sources = [root / STAGING / each.staged if isinstance(each, Replace) else root / each.file for each in whole]
    return bool(sources) and all(map(os.path.lexists, sources))


def write_rows(path: Path, offsets: Array, data: memoryview) -> None:
    _write_runs(path, *_runs(offsets, offsets + len(data) // len(offsets)), data)


def _write_latest(path: Path, patches: Sequence[Patch]) -> None:
    """The patches are laid over one another in memory, so that each byte is written once, with its last value."""
    if len(patches) == 1:
        write_rows(path, patches[0].starts, patches[0].data)
        return
    starts = np.concatenate([patch.starts for patch in patches])
    ends = np.concatenate([patch.starts + patch.width for patch in patches])
    order = np.argsort(starts)
    offsets, bounds = _runs(starts[order], np.maximum.accumulate(ends[order]))
    image = np.empty(bounds[-1], np.uint8)
    for patch in patches:
        run = np.searchsorted(offsets, patch.starts, "right") - 1
        rows = np.frombuffer(patch.data, np.uint8).reshape(-1, patch.width)
        sliding_window_view(image, patch.width, writeable=True)[bounds[run] + patch.starts - offsets[run]] = rows
    _write_runs(path, offsets, bounds, image.data)


def _runs(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Sorted spans, joined where they touch: where each run starts, and the runs' bounds when laid end to end."""
    gaps = starts[1:] > ends[:-1]
    offsets = starts[np.concatenate(([True], gaps))]
    return offsets, np.concatenate(([0], np.cumsum(ends[np.concatenate((gaps, [True]))] - offsets)))


def _write_runs(path: Path, offsets: Array, bounds: Array, data: memoryview) -> None:
    with opened(path, os.O_WRONLY) as descriptor:
        for offset, (first, end) in zip(offsets.tolist(), pairwise(bounds.tolist()), strict=True):
            write_at(descriptor, data[first:end], offset)
