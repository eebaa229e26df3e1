"""Turning other frameworks' graphs into ops.

`onnx` and `tensorflow` each read their format into nodes, and have a table that says how each type of node is
lowered. `walk` lowers the nodes in order. The other modules are what the two tables share.
"""
