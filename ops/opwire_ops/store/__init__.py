"""Tensors, graphs and tables on disk, shared by every process that opens the folder. docs/store.md has the format."""

FORMAT = 2  # of a store as a whole, which its journal states, and of a backup's manifest
FILE_FORMAT = 1  # of a tensor's file and of a graph's, which are laid out as they were in format 1
