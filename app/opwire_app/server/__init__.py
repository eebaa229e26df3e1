"""An earlier import path: see `opwire_app.server.app`."""
