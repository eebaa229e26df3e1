"""The `opwire` command."""

import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from opwire_app import VERSION, can_serve
from opwire_app.cli import backup, importing, stored
from opwire_app.cli.arguments import read_op
from opwire_app.cli.connection import connect
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, OpwireError, missing_extra, show
from opwire_ops.graph import registry
from opwire_ops.graph.describe import example_fields, field_summary
from opwire_ops.runtime import local
from opwire_ops.runtime.planning import Backend
from opwire_ops.wire.writing import json_tensor

_FREE_WORDS = {"allow_extra_args": True, "ignore_unknown_options": True}

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """ND4J's tensor ops as a service."""
    if version:
        print(f"opwire {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command(context_settings=_FREE_WORDS, add_help_option=False)
def serve(context: typer.Context) -> None:
    """Serve the ops over HTTP."""
    if not can_serve():
        raise missing_extra("serving", "server")
    from opwire_app.launch import serve

    serve(context.args)


@app.command()
def ops(name: Annotated[str | None, typer.Argument(metavar="NAME", help="An op's name or synonym.")] = None) -> None:
    """List the ops, or describe one."""
    if name is None:
        for op in registry.all_ops():
            print(f"{op.op_name:<28}{(inspect.getdoc(op) or '').splitlines()[0].replace('`', '')}")
        return
    op = registry.find(name)
    print(f"{op.op_name} ({op.__name__})\n\n{inspect.getdoc(op)}\n")
    for field in op._fields.values():
        print(f"  {field.name:<16}{field_summary(field)}")
    print()
    for key in ("synonyms", "hash", "onnx_names", "tensorflow_names", "backends", "differentiable"):
        if (value := op.schema[key]) != []:
            print(f"  {key:<18}{', '.join(value) if isinstance(value, list) else value}")
    print(f"\n  {op.__name__}({example_fields(op.examples[0].fields)})")


@app.command(context_settings=_FREE_WORDS)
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


for _command in (stored.put, stored.get, stored.ls, stored.rm, backup.backup):
    app.command()(_command)
app.command("import")(importing.import_model)


def main() -> None:
    try:
        sys.exit(app(prog_name="opwire", standalone_mode=False))
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
    except typer.TyperException as error:
        print(f"opwire: {error.format_message().rstrip('.')} (see opwire --help)", file=sys.stderr)
        sys.exit(2)
