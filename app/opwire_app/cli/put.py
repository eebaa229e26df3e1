"""`opwire put`: store a file's tensors on a server."""

from typing import Annotated

import numpy as np
import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.files import Data, read_file
from opwire_app.cli.files.options import Columns, Decimal, Header, Index, ReadOptions
from opwire_app.cli.listings import describe, print_table, readable_size
from opwire_app.cli.progress import progress_bar
from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show, within
from opwire_ops.core.names import check_stored_name
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.tensors import Stored


def put(
    words: Annotated[list[str], typer.Argument(metavar="NAME FILE", help="A name, and a file or - to store under it.")],
    key: Annotated[str | None, typer.Option(help="The tensor to store, of an .npz or safetensors file.")] = None,
    all_keys: Annotated[
        bool, typer.Option("--all", help="Store every tensor as NAME.KEY, or as KEY if NAME is left out.")
    ] = False,
    dtype: Annotated[str | None, typer.Option(help="The dtype of numbers that are read from text.")] = None,
    columns: Columns = None,
    header: Header = None,
    index: Index = None,
    decimal: Decimal = None,
    url: Url = None,
) -> None:
    """Store a file's tensor on a server."""
    *names, path = words
    if len(names) > 1 or not (names or all_keys) or (all_keys and key is not None):
        raise typer.BadParameter("give NAME FILE [--key KEY], or --all [NAME] FILE")
    format, tensors = read_file(path, ReadOptions(columns, header, index, decimal, key, all_keys))
    with within(show(path)):  # every name and dtype is checked before anything is stored
        if columns is not None and format.parts != "columns":
            raise InvalidArgument("--columns is given, but the file is not a table")
        arrays = {
            check_stored_name(".".join([*names, key] if all_keys else names)): _as_array(tensor, dtype)
            for key, tensor in tensors.items()
        }
    with connect(url) as client:
        for name, array in arrays.items():
            with progress_bar(name, array.nbytes) as track:
                client.upload(name, array, track)
            print_table([[name, describe(array.dtype.name, array.shape), readable_size(array.nbytes)]])


def _as_array(tensor: Data, dtype: str | None) -> dtypes.Array:
    if isinstance(tensor, Stored):
        raise InvalidArgument("it names a stored tensor, and has no data")
    if isinstance(tensor, Untyped):
        default = "uint64" if tensor.values.dtype == np.uint64 else tensor.written or "float64"
        return tensor.typed(dtypes.parse(dtype or default))
    if (own := dtypes.name_of(tensor.dtype)) != dtypes.parse(dtype or own):
        raise DtypeMismatch(f"its dtype is {own}, and --dtype is only for text; convert it with `opwire run cast`")
    return tensor
