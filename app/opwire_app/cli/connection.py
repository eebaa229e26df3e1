"""The client and the options that the commands share when they call a server."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from opwire._command_client import CommandClient

Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="The server. Default: $OPWIRE_URL, or http://127.0.0.1:8000.")
]


def connect(url: str | None) -> "CommandClient":
    from opwire._command_client import CommandClient  # httpx is slow to import

    return CommandClient(url)
