"""`opwire put`, `get`, `ls` and `rm`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.listings import describe, graph_row, print_table, readable_size, tensor_row
from opwire_app.cli.placing import placed
from opwire_app.cli.progress import progress_bar
from opwire_app.cli.tensor_files import KeyNeeded, map_tensor
from opwire_app.cli.weights import remove_unread, still_stored, weights_of
from opwire_ops.core.errors import InvalidArgument, NotFound, show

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
    try:
        array = map_tensor(file, key)
    except KeyNeeded as needed:
        print_table([key, describe(entry.dtype, entry.shape)] for key, entry in needed.entries.items())
        raise InvalidArgument(f"{show(str(file))} is a safetensors file: choose one of its keys with --key") from None
    with connect(url) as client, progress_bar(name, array.nbytes) as track:
        client.upload(name, array, track)
    print_table([[name, describe(array.dtype.name, array.shape), readable_size(array.nbytes)]])


def get(
    name: _Name,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .npy file to write.")],
    url: Url = None,
) -> None:
    """Copy a stored tensor to an .npy file."""

    def save(chunks: Iterator[bytes], size: int | None) -> None:
        with placed(output) as partial, partial.open("xb") as file, progress_bar(name, size) as track:
            file.writelines(track(chunks))

    if output.suffix.lower() == ".safetensors":
        raise InvalidArgument("get writes an .npy file; for safetensors files, use opwire backup")
    if os.path.exists(output) and not output.is_file():  # noqa: PTH110, Path raises for a name that is too long
        raise InvalidArgument(f"cannot write {show(str(output))}: it is not a regular file")
    with connect(url) as client:
        client.download(name, save)


def ls(url: Url = None) -> None:
    """List a server's stored tensors and saved graphs."""
    with connect(url) as client:
        tensors, graphs = client.tensors(), client.graphs()
    print_table([*map(tensor_row, tensors), *map(graph_row, graphs)])


def rm(
    name: _Name,
    graph: Annotated[bool, typer.Option("--graph", help="Remove the saved graph of this name instead.")] = False,
    url: Url = None,
) -> None:
    """Remove a stored tensor or a saved graph.

    An imported model's weights go with its graph, unless another saved graph reads them.
    """
    if graph:
        _remove_graph(name, url)
    else:
        _remove_tensor(name, url)


def _remove_tensor(name: str, url: str | None) -> None:
    with connect(url) as client:
        try:
            client.delete(name)
        except NotFound as error:
            if all(entry["name"] != name for entry in client.graphs()):
                raise
            raise NotFound(f"{show(name)} is a saved graph, not a stored tensor; add --graph") from error


def _remove_graph(name: str, url: str | None) -> None:
    with connect(url) as client:
        weights = weights_of(client, name)
        client.delete_graph(name)
        remove_unread(client, weights)
        kept = still_stored(client, weights)
    if removed := weights - kept:
        print(f"removed {len(removed)} weight(s)")
    for weight in sorted(kept):
        print(f"kept {weight}")
