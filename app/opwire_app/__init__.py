"""The `opwire` command and the HTTP server. `create_app` and `Settings` need the [server] extra."""

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opwire_app.main import create_app
    from opwire_app.settings import Settings

__all__ = ["Settings", "create_app"]

VERSION = version("opwire")

_FOR_SERVING = (
    "fastapi",
    "fastapi_offline",
    "httptools",
    "numba",
    "prometheus_client",
    "pydantic_settings",
    "threadpoolctl",
    "uvicorn",
)


def can_serve() -> bool:
    """Whether the [server] extra is installed."""
    return all(map(find_spec, _FOR_SERVING))


def __getattr__(name: str) -> Any:
    """Imports the server only when it is asked for, since the command must start quickly, and without the extra."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("opwire_app.main"), name)
