"""`opwire ls`: list what a server stores."""

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.listings import graph_row, print_table, tensor_row


def ls(url: Url = None) -> None:
    """List a server's stored tensors and saved graphs."""
    with connect(url) as client:
        tensors, graphs = client.tensors(), client.graphs()
    print_table([*map(tensor_row, tensors), *map(graph_row, graphs)])
