"""The algorithms in plain NumPy, which the kernels must agree with, and the numerics of the special functions."""
