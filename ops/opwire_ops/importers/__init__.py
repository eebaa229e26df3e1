"""Turning other frameworks' graphs into ops.

`onnx` and `tensorflow` each read their format into nodes, and have a table that says how each type of node is
lowered. `walk` lowers the nodes in order. A type that is simply an op needs no line in a table: see `named`.
The other modules are what the two tables share.
"""
