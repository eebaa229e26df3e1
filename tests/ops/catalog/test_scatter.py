"""Scatters against plain loops."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire
from tests.support.loops import (
    DTYPES,
    FOLDS,
    SHAPES,
    TABLES,
    exact,
    stored,
    tuples_within,
    values,
)
from tests.support.samples import assert_same


def scattered(how, table, tuples, updates):
    table, updates = exact(table), exact(updates)
    for where in np.ndindex(tuples.shape[:-1]):
        for rest in np.ndindex(table.shape[tuples.shape[-1] :]):
            target = (*tuples[where].tolist(), *rest)
            table[target] = FOLDS[how](table[target], updates[(*where, *rest)])
    return table


@pytest.mark.parametrize("how", ["add", "sub", "mul", "max", "min", "upd"])
@given(st.data(), DTYPES, TABLES, SHAPES, st.integers(0, 3))
def test_scatters(how, backend, data, dtype, shape, batch, depth):
    table, tuples = values(data.draw, dtype, shape), tuples_within(data.draw, shape[:depth], batch)
    updates = values(data.draw, dtype, batch + shape[depth:])
    expected = stored(scattered(how, table, tuples, updates), dtype)
    name = "scatter_nd_update" if how == "upd" else f"scatter_nd_{how}"
    assert_same(opwire.run(opwire.build(name, [table, tuples, updates]), backend=backend), expected)
    if tuples.shape[-1] == 1:
        along_axis = opwire.build(f"scatter_{how}", [table, tuples[..., 0], updates])
        assert_same(opwire.run(along_axis, backend=backend), expected)
    if how == "add":
        from_zeros = stored(scattered(how, np.zeros_like(table), tuples, updates), dtype)
        assert_same(opwire.run(opwire.ScatterNd(tuples, updates, shape), backend=backend), from_zeros)


def test_scatter_div_divides_in_order_so_that_the_divisors_cannot_overflow(backend):
    op = opwire.ScatterDiv([2.0**1000, 1.0], [0, 0, 1], [2.0**600, 2.0**600, 0.0])
    assert opwire.run(op, backend=backend).tolist() == [2.0**-200, math.inf]
