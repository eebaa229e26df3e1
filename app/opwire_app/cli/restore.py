"""`opwire restore`: put a backup into a running server."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.backup import Prefix
from opwire_app.cli.connection import Url, connect
from opwire_app.cli.listings import counts
from opwire_app.cli.progress import progress_bar


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A backup.")], prefix: Prefix = "", url: Url = None
) -> None:
    """Put a backup into a running server, all of it or none.

    What the backup holds replaces what has the same names. Everything else on the server stays.
    """
    with connect(url) as client:
        print(f"restored {counts(client.upload_store(folder, prefix, partial(progress_bar, 'restore')))}")
