"""`opwire put`: store a file's tensor on a server."""

from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.connection import TensorName, Url, connect
from opwire_app.cli.listings import describe, print_table, readable_size
from opwire_app.cli.progress import progress_bar
from opwire_app.cli.tensor_files import KeyNeeded, map_tensor
from opwire_ops.core.errors import InvalidArgument, show


def put(
    name: TensorName,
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
