"""Embedding tables: rows under 64-bit keys, with an optimizer and exact search."""
