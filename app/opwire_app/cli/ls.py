"""`opwire ls`: list what a server stores."""

import json
from typing import Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.listings import graph_row, print_table, tensor_row


def ls(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, for a program to read.")] = False,
    url: Url = None,
) -> None:
    """List a server's stored tensors and saved graphs."""
    with connect(url) as client:
        tensors, graphs = client.tensors(), client.graphs()
    if as_json:
        print(json.dumps({"tensors": tensors, "graphs": graphs}))
    else:
        print_table([*map(tensor_row, tensors), *map(graph_row, graphs)])
