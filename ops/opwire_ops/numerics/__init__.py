"""Special functions on float64 arrays: SciPy where it is right, our own code where it is not."""
