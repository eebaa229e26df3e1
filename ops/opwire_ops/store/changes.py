"""What a transaction does to files. Making a list of changes again leaves the same files, so a crash can be redone."""

import logging
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from opwire_ops.dtypes import Array
from opwire_ops.store.disk import file_size, opened, write_at
from opwire_ops.store.layout import FILE_PATTERN, STAGING

File: TypeAlias = Annotated[str, msgspec.Meta(pattern=rf"\A(?:{FILE_PATTERN})\Z")]

_log = logging.getLogger("opwire")


class Replace(msgspec.Struct, tag="replace"):
    file: File
    staged: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class Remove(msgspec.Struct, tag="remove"):
    file: File


class Patch(msgspec.Struct, tag="patch"):
    """New bytes for rows of one length, in a file of `size` bytes."""

    file: File
    size: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    offsets: memoryview  # of the rows, as little-endian int64
    data: memoryview

    def __post_init__(self) -> None:
        offsets = self.starts
        if not (self.data and offsets.size) or len(self.data) % offsets.size:
            raise ValueError("its data is not a whole number of rows")
        if offsets.min() < 0 or offsets.max() > self.size - self.width:
            raise ValueError("a row is outside the file")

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
            write_rows(root / file, *_latest(each))
        else:
            _log.warning("%s was damaged or swapped while it had updates in the journal; they are dropped.", file)


def _latest(patches: Sequence[Patch]) -> tuple[Array, memoryview]:
    """Sorted offsets and their bytes, with the last write to each place winning."""
    if len(patches) == 1:
        return patches[0].starts, patches[0].data
    unit = math.gcd(*(patch.width for patch in patches))
    offsets = np.concatenate([(p.starts[:, None] + np.arange(0, p.width, unit)).ravel() for p in patches])
    data = np.concatenate([np.frombuffer(p.data, np.uint8) for p in patches]).reshape(-1, unit)
    distinct, from_end = np.unique(offsets[::-1], return_index=True)
    return distinct, data[::-1][from_end].ravel().data


def write_rows(path: Path, offsets: Array, data: memoryview) -> None:
    """One write for each run of neighbouring rows."""
    width = len(data) // len(offsets)
    firsts = [0, *(np.flatnonzero(np.diff(offsets) != width) + 1).tolist()]
    with opened(path, os.O_WRONLY) as descriptor:
        for first, end, offset in zip(firsts, [*firsts[1:], len(offsets)], offsets[firsts].tolist(), strict=True):
            write_at(descriptor, data[first * width : end * width], offset)
