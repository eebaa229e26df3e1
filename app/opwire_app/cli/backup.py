"""`opwire backup`: copy a whole store into a new folder."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.files.arrays import map_file
from opwire_app.cli.progress import progress_bar
from opwire_ops.core.errors import InvalidArgument, OpwireError, show
from opwire_ops.core.machine import require_file_locks
from opwire_ops.store.unpacking import check_destination, unpack


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A store on this machine, in place of a server. Default: $OPWIRE_STORE, unless there is a URL.",
        ),
    ] = None,
    url: Url = None,
) -> None:
    """Copy every stored tensor and saved graph.

    The copy is of one moment, though writes go on meanwhile. `opwire serve --store DIR` opens it.
    """
    if store and url:
        raise InvalidArgument("give either --store or --url, not both")
    check_destination(folder)
    if not (store or url or os.environ.get("OPWIRE_URL")) and os.environ.get("OPWIRE_STORE"):
        store = Path(os.environ["OPWIRE_STORE"])
    if store:
        _back_up_store(store, folder)
    else:
        with connect(url) as client:
            client.download_store(partial(_unpack, folder))
    tensors, graphs = sorted(folder.glob("*.safetensors")), sorted(folder.glob("graphs/*"))
    print(f"{folder}: {len(tensors)} tensor(s), {len(graphs)} graph(s)")
    if damaged := list(filter(None, map(_find_damage, tensors + graphs))):
        raise InvalidArgument(f"the backup is kept, but {len(damaged)} file(s) are damaged: {'; '.join(damaged)}")


def _find_damage(path: Path) -> str | None:
    """Read a copied file as a server would. Return its name and its fault, if it has one."""
    from opwire_ops.store.graphs import read_saved_graph
    from opwire_ops.store.tensor_file import read_table

    try:
        with path.open("rb") as file:
            (read_table if path.suffix == ".safetensors" else read_saved_graph)(map_file(file))
    except OpwireError as error:
        return f"{path} ({error})"
    return None


def _back_up_store(path: Path, folder: Path) -> None:
    require_file_locks("opening a store")
    from opwire_ops.store.layout import JOURNAL, all_files
    from opwire_ops.store.store import Store

    if not (os.path.isdir(path) and (os.path.exists(path / JOURNAL) or all_files(path))):  # noqa: PTH110, PTH112
        raise InvalidArgument(f"there is no store at {show(str(path))}")
    # A store with a journal may need recovery, which writes. A folder without one is a backup, and is only read.
    with Store(path, read_only=not (path / JOURNAL).exists()) as store, store.archive() as archive:
        _unpack(folder, archive.chunks, archive.size)


def _unpack(folder: Path, chunks: Iterator[bytes], size: int | None) -> None:
    with progress_bar("backup", size) as track:
        unpack(track(chunks), folder)
