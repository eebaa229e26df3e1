"""An earlier import path of `opwire_app.create_app`."""

from opwire_app.main import create_app

__all__ = ["create_app"]
