"""Tensors and graphs on disk, shared by every process that opens the folder. docs/store.md has the format."""

FORMAT = 1
