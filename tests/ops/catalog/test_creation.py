"""`range` against Python's, and where floats round to its limit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire import run


@given(*[st.integers(-128, 127)] * 3)
def test_integer_range(start, limit, delta):
    op = opwire.Range(np.int8(start), limit, delta or 1)
    assert run(op).tolist() == list(range(start, limit, delta or 1))


@pytest.mark.parametrize(
    ("bounds", "count"),
    [
        ((np.float32(0), 0.6, 0.1), 6),
        ((1, 1.3, 0.1), 3),
        ((0, 0.9, 0.3), 3),
        ((0, 1e-300, 1e300), 1),
        ((-1e308, 1e308, 1e308), 2),
        ((1.0, 0, -0.25), 4),
        ((1.0, 0, 0.25), 0),
        ((1.0, 1, 1), 0),
    ],
)
def test_a_float_range_stops_short_of_its_limit(bounds, count):
    assert len(run(opwire.Range(*bounds))) == count
