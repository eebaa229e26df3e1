"""`opwire put`, `get`, `ls`, `rm` and `backup`.

Each imports the SDK when it runs, since httpx would slow every other command's start.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opwire_app.commands import Url
from opwire_app.commands.archives import check_destination, unpack
from opwire_app.commands.listings import describe, graph_row, print_table, readable_size, tensor_row
from opwire_app.commands.placing import placed
from opwire_app.commands.progress import progress_bar
from opwire_app.commands.tensor_files import KeyNeeded, map_tensor
from opwire_ops.errors import ConnectionFailed, InvalidArgument, NotFound, show
from opwire_ops.wire.writing import NPY

if TYPE_CHECKING:
    from opwire._messages import Reply

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The stored tensor's name.")]


def put(
    name: _Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An .npy or safetensors file, of any size.")],
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="Which of a safetensors file's tensors to store.")
    ] = None,
    url: Url = None,
) -> None:
    """Store a tensor on a server."""
    from opwire import Client, _calls

    try:
        array = map_tensor(file, key)
    except KeyNeeded as needed:
        print_table([key, describe(entry.dtype, entry.shape)] for key, entry in needed.entries.items())
        raise InvalidArgument(f"{show(str(file))} is a safetensors file: choose one of its keys with --key") from None
    call = _calls.put(name, array)
    body = call.body
    with Client(url) as client, progress_bar(name, body.size) as track:
        client._send(replace(call, body=replace(body, pieces=lambda: track(body.pieces()))))
    print_table([[name, describe(array.dtype.name, array.shape), readable_size(array.nbytes)]])


def get(
    name: _Name,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .npy file to write.")],
    url: Url = None,
) -> None:
    """Copy a stored tensor to an .npy file."""
    from opwire import Client, _calls

    def save(reply: "Reply") -> None:
        if (media := reply.headers.get("content-type")) != NPY:
            raise ConnectionFailed(f"the server sent {show(media)}, not an .npy file as an opwire server does")
        with placed(output) as partial, partial.open("xb") as file, progress_bar(name, _size(reply)) as track:
            file.writelines(track(reply.chunks()))

    if output.suffix.lower() == ".safetensors":
        raise InvalidArgument("get writes an .npy file; for safetensors files, use opwire backup")
    if os.path.exists(output) and not output.is_file():  # noqa: PTH110, Path raises for a name that is too long
        raise InvalidArgument(f"cannot write {show(str(output))}: it is not a regular file")
    with Client(url) as client:
        client._download(_calls.get(name, accept=NPY), save)


def ls(url: Url = None) -> None:
    """List a server's stored tensors and saved graphs."""
    from opwire import Client

    with Client(url) as client:
        tensors, graphs = client.tensors(), client.graphs()
    print_table([*map(tensor_row, tensors), *map(graph_row, graphs)])


def rm(
    name: _Name,
    graph: Annotated[bool, typer.Option("--graph", help="Remove the saved graph of this name instead.")] = False,
    url: Url = None,
) -> None:
    """Remove a stored tensor or a saved graph."""
    from opwire import Client

    with Client(url) as client:
        try:
            (client.delete_graph if graph else client.delete)(name)
        except NotFound as error:
            if graph or all(entry["name"] != name for entry in client.graphs()):
                raise
            raise NotFound(f"{show(name)} is a saved graph, not a stored tensor; add --graph") from error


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
        _back_up_server(url, folder)
    tensors, graphs = (len(list(folder.glob(pattern))) for pattern in ("*.safetensors", "graphs/*"))
    print(f"{folder}: {tensors} tensor(s), {graphs} graph(s)")


def _back_up_store(path: Path, folder: Path) -> None:
    from opwire_ops.store.layout import JOURNAL, all_files
    from opwire_ops.store.store import Store

    if not (os.path.isdir(path) and (os.path.exists(path / JOURNAL) or all_files(path))):  # noqa: PTH110, PTH112
        raise InvalidArgument(f"there is no store at {show(str(path))}")
    # With a journal it may need recovering first. Without one, it is a backup, and is left as it is.
    with Store(path, read_only=not (path / JOURNAL).exists()) as store, store.archive() as archive:
        _unpack(archive.chunks, archive.size, folder)


def _back_up_server(url: str | None, folder: Path) -> None:
    from opwire import Client, _calls

    with Client(url) as client:
        client._download(_calls.backup(), lambda reply: _unpack(reply.chunks(), _size(reply), folder))


def _unpack(chunks: Iterator[bytes], size: int | None, folder: Path) -> None:
    with progress_bar("backup", size) as track:
        unpack(track(chunks), folder)


def _size(reply: "Reply") -> int | None:
    length = reply.headers.get("content-length")  # which a proxy may drop
    return None if length is None else int(length)
