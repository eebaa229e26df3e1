"""`opwire rm`: remove what a server stores."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.weights import remove_unread, still_stored, weights_of
from opwire_ops.core.errors import InvalidArgument, NotFound, show

if TYPE_CHECKING:
    from opwire._command_client import CommandClient


def rm(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The stored tensors to remove.")],
    graph: Annotated[bool, typer.Option("--graph", help="Remove the saved graphs of these names instead.")] = False,
    table: Annotated[bool, typer.Option("--table", help="Remove the tables of these names instead.")] = False,
    url: Url = None,
) -> None:
    """Remove stored tensors, saved graphs or tables.

    An imported model's weights go with its graph, unless another saved graph reads them.
    """
    if graph and table:
        raise InvalidArgument("give either --graph or --table, not both")
    remove, faults = _remove_graph if graph else _remove_table if table else _remove_tensor, []
    with connect(url) as client:
        for name in dict.fromkeys(names):
            try:
                remove(client, name)
            except (NotFound, InvalidArgument) as error:  # as in the shell's rm, a wrong name does not stop the rest
                faults.append(str(error))
    if faults:
        raise InvalidArgument("; ".join(faults))


def _remove_tensor(client: "CommandClient", name: str) -> None:
    try:
        client.delete(name)
    except NotFound as error:
        for listing, noun, flag in (client.graphs, "saved graph", "--graph"), (client.tables, "table", "--table"):
            with suppress(NotFound):  # a server of an earlier release has no list of tables
                if any(entry["name"] == name for entry in listing()):
                    error.args = (f"{show(name)} is a {noun}, not a stored tensor; add {flag}",)
        raise


def _remove_table(client: "CommandClient", name: str) -> None:
    client.delete_table(name)


def _remove_graph(client: "CommandClient", name: str) -> None:
    weights = weights_of(client, name)
    client.delete_graph(name)
    remove_unread(client, weights)
    kept = still_stored(client, weights)
    if removed := weights - kept:
        print(f"removed {len(removed)} weight(s)")
    for weight in sorted(kept):
        print(f"kept {weight}")
