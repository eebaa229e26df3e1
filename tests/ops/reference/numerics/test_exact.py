from fractions import Fraction

import numpy as np

from opwire_ops.reference.numerics import exact


def test_product_keeps_twice_the_digits():
    x, y = 10 ** np.random.default_rng(0).uniform(-100, 100, (2, 300))
    x[0], y[0] = np.finfo(np.float64).max, 0.3
    for row in zip(x, y, *exact.product(x, y), strict=True):
        left, right, rounded, lost = map(Fraction, row)
        assert abs((rounded + lost) / (left * right) - 1) < 1e-31
