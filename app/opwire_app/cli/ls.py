"""`opwire ls`: list what a server stores."""

import json
from typing import Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.listings import graph_row, print_table, table_row, tensor_row
from opwire_ops.core.errors import NotFound


def ls(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, for a program to read.")] = False,
    url: Url = None,
) -> None:
    """List a server's stored tensors, tables and saved graphs."""
    with connect(url) as client:
        tensors, graphs = client.tensors(), client.graphs()
        try:
            tables = client.tables()
        except NotFound:  # a server of an earlier release
            tables = []
    if as_json:
        print(json.dumps({"tensors": tensors, "graphs": graphs, "tables": tables}))
    else:
        print_table([*map(tensor_row, tensors), *map(table_row, tables), *map(graph_row, graphs)])
