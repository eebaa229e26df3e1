"""The commands that work on a store."""

from typing import Annotated

import typer

Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="The server. Default: $OPWIRE_URL, or http://127.0.0.1:8000.")
]
