"""Fuzzers: `python -m tools.fuzz` for our own parsers, and `python -m tools.fuzz.api` for a running server."""
