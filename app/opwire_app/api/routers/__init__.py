"""The path operations, with a router for each subject."""
