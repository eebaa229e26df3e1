"""The `opwire` command and the HTTP server."""

from importlib.metadata import version

VERSION = version("opwire")
