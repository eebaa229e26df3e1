"""`opwire run`: run one op, in this process or on a server."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from opwire_app.cli.connection import connect
from opwire_app.cli.op_arguments import read_op
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show
from opwire_ops.runtime import local
from opwire_ops.runtime.planning import Backend
from opwire_ops.wire.writing import json_tensor


def run(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The op; `opwire ops NAME` lists its fields.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT | --ARG VALUE", help="Each input is an .npy file or a JSON literal."),
    ] = None,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", metavar="FILE", help="An .npy file to write; give one for each output."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="OPWIRE_URL", help="A server to run on, in place of this process."),
    ] = None,
    backend: Annotated[Backend, typer.Option(metavar="NAME", help="auto, numpy or numba.")] = "auto",
) -> None:
    """Run one op, and print each output as a line of JSON.

    \b
    opwire run digamma '[1, 2.5]'
    opwire run unsorted_segment_sqrt_n data.npy ids.npy --num-segments 4 -o out.npy
    """
    results = list(read_op(name, words or []))
    if output and len(output) != len(results):
        raise InvalidArgument(f"{name} has {len(results)} output(s), but -o is given {len(output)} time(s)")
    if url:
        with connect(url) as client:
            arrays = client.run(results, backend=backend)
    else:
        arrays = local.run(results, backend=backend)
    if output:
        _save(arrays, output)
        return
    for array in arrays:
        sys.stdout.writelines(part.decode() for part in json_tensor(array))
        print()


def _save(outputs: Sequence[Array], paths: Sequence[Path]) -> None:
    if any(output.dtype.name == "bfloat16" for output in outputs):
        raise DtypeMismatch(".npy cannot hold bfloat16; leave out -o to print the result, or cast it to float32")
    for output, path in zip(outputs, paths, strict=True):
        try:
            with path.open("wb") as file:
                np.save(file, output, allow_pickle=False)
        except OSError as error:
            raise InvalidArgument(f"cannot write {show(str(path))}: {error.strerror or error}") from None
