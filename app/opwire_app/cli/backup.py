"""`opwire backup`: copy a store, or a part of it, into a new folder."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.listings import counts
from opwire_app.cli.progress import progress_bar
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.machine import require_file_locks
from opwire_ops.store.layout import JOURNAL, Contents, require_store_or_backup
from opwire_ops.store.unpacking import check_destination, unpack

Prefix = Annotated[str, typer.Option(metavar="TEXT", help="Only what has a name that starts with this.")]


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    prefix: Prefix = "",
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A store on this machine, in place of a server. Default: $OPWIRE_STORE, unless there is a URL.",
        ),
    ] = None,
    url: Url = None,
) -> None:
    """Copy the stored tensors, saved graphs and tables.

    The copy is of one moment, though writes go on meanwhile. `opwire restore DIR` puts it into a running server, and
    `opwire serve --store DIR` opens it.
    """
    from opwire_ops.store.check import check

    if store and url:
        raise InvalidArgument("give either --store or --url, not both")
    if not (store or url or os.environ.get("OPWIRE_URL")) and os.environ.get("OPWIRE_STORE"):
        store = Path(os.environ["OPWIRE_STORE"])
    if store:
        contents = _back_up_store(store, folder, prefix)
    else:
        with connect(url) as client:
            contents = client.download_store(folder, prefix, partial(progress_bar, "backup"))
    print(f"{folder}: {counts(contents)}")
    if any(contents.values()) and (faults := check(folder).faults):
        damaged = "; ".join(f"{folder / fault.file} ({fault.problem})" for fault in faults)
        raise InvalidArgument(f"the backup is kept, but {len(faults)} file(s) are damaged: {damaged}")


def _back_up_store(path: Path, folder: Path, prefix: str) -> Contents:
    require_file_locks("opening a store")
    from opwire_ops.store.store import Store

    check_destination(folder)
    require_store_or_backup(path)
    # A store with a journal may need recovery, which writes. A folder without one is a backup, and is only read.
    with (
        Store(path, read_only=not (path / JOURNAL).exists()) as store,
        store.archive(prefix, checksums=True) as archive,
        progress_bar("backup", archive.size) as track,
    ):
        return unpack(track(archive.chunks), folder)
