"""The `opwire` command and the HTTP server."""

from importlib.metadata import version
from importlib.util import find_spec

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
