"""Requests and replies as msgpack and JSON. Nothing here knows of HTTP."""
