"""`opwire rm`: remove what a server stores."""

from typing import Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.weights import remove_unread, still_stored, weights_of
from opwire_ops.core.errors import InvalidArgument, NotFound, show


def rm(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The stored tensors to remove.")],
    graph: Annotated[bool, typer.Option("--graph", help="Remove the saved graphs of these names instead.")] = False,
    url: Url = None,
) -> None:
    """Remove stored tensors or saved graphs.

    An imported model's weights go with its graph, unless another saved graph reads them.
    """
    remove, faults = _remove_graph if graph else _remove_tensor, []
    for name in dict.fromkeys(names):
        try:
            remove(name, url)
        except (NotFound, InvalidArgument) as error:  # as in the shell's rm, one wrong name does not stop the rest
            faults.append(str(error))
    if faults:
        raise InvalidArgument("; ".join(faults))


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
