"""The `opwire` command and the HTTP server."""
