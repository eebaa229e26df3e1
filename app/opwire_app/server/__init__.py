"""The HTTP server. A request goes one way: admit, decode, build ops, infer, execute, encode."""
