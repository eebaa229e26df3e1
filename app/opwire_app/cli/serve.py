"""`opwire serve`: start the HTTP server."""

import typer

from opwire_app import can_serve
from opwire_ops.core.errors import missing_extra
from opwire_ops.core.machine import require_file_locks


def serve(context: typer.Context) -> None:
    """Serve the ops over HTTP."""
    require_file_locks("serving")
    if not can_serve():
        raise missing_extra("serving", "server")
    from opwire_app.launch import serve

    serve(context.args)
