"""`opwire run`: run one op, in this process or on a server."""

from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.connection import connect
from opwire_app.cli.files import output_format, write_files
from opwire_app.cli.files.options import Columns, Decimal, Header, Index, ReadOptions
from opwire_app.cli.op_arguments import read_op
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.runtime import local
from opwire_ops.runtime.planning import Backend


def run(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The op; `opwire ops NAME` lists its fields.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT | --ARG VALUE", help="An input is a JSON literal, -, FILE or FILE:PART."),
    ] = None,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", metavar="FILE", help="A file to write; give one for each output."),
    ] = None,
    into: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A stored tensor to write; give one for each output.")
    ] = None,
    columns: Columns = None,
    header: Header = None,
    index: Index = None,
    decimal: Decimal = None,
    url: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="OPWIRE_URL", help="A server to run on, in place of this process."),
    ] = None,
    backend: Annotated[Backend, typer.Option(metavar="NAME", help="auto, numpy or numba.")] = "auto",
) -> None:
    """Run one op, and print each output as a line of JSON.

    \b
    opwire run digamma '[1, 2.5]'
    opwire run unsorted_segment_sqrt_n data.csv:x,y data.csv:id --num-segments 4 -o out.npy
    """
    if output and into:
        raise InvalidArgument("give either -o or --into, not both")
    for path in output or ():
        output_format(path)  # a wrong suffix is refused before the work
    op = read_op(name, words or [], ReadOptions(columns, header, index, decimal))
    results = list(op)
    if (targets := output or into) and len(targets) != len(results):
        flag = "-o" if output else "--into"
        raise InvalidArgument(f"{name} has {len(results)} output(s), but {flag} is given {len(targets)} time(s)")
    if url or into:
        with connect(url) as client:
            arrays = client.run(results, into=into or None, backend=backend)
    else:
        arrays = local.run(results, backend=backend)
    if not into:
        write_files(list(zip(output or [Path("-")] * len(arrays), arrays, strict=True)), op.op_name)
