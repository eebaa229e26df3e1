"""Showing how much of a transfer is done."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Track: TypeAlias = Callable[[Iterable[Any]], Iterator[Any]]

_MIN_BYTES = 1 << 24  # a bar for a shorter transfer would only flicker


@contextmanager
def progress_bar(label: str, size: int | None) -> Iterator[Track]:
    """Yield a function that wraps a transfer's chunks. It draws a bar for a long transfer, if stderr is a terminal."""
    if not sys.stderr.isatty() or (size is not None and size < _MIN_BYTES):
        yield iter
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    columns = label, BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=size)

        def track(parts: Iterable[Any]) -> Iterator[Any]:
            progress.reset(task)  # an upload starts again after a 503
            for part in parts:
                yield part
                progress.advance(task, len(part))

        yield track
