"""Pooling bags that are given by their offsets."""

import subprocess
import sys

import numpy as np
import pytest

from opwire_ops.core import dtypes
from opwire_ops.kernels.pooling import pool
from opwire_ops.reference import pooling
from opwire_ops.reference.reductions import MAX, MEAN, SQRT_N, SUM
from tests.support.samples import assert_same
from tests.support.servers import environment


def bags(random, height):
    """Rows and offsets of empty, short and long bags."""
    offsets = np.cumsum([0, 0, 3, 1, 200, 0, *random.integers(9, size=700), 0])
    return random.integers(height, size=offsets[-1]), offsets


def test_the_reference_gives_what_a_loop_gives():
    table, rows, offsets = np.array([[1.0, -2], [3, -4], [5, -9]]), np.array([2, 0, 0, 1]), np.array([0, 3, 3, 4])
    assert pooling.pool(SUM, table, rows, offsets, np.array([1.0, 2, 3, 4])).tolist() == [[10, -19], [0, 0], [12, -16]]
    assert pooling.pool(MAX, table, rows, offsets).tolist() == [[5, -2], [0, 0], [3, -4]]


@pytest.mark.parametrize("width", [1, 7, 64, 77])
@pytest.mark.parametrize("spare_columns", [0, 3])
def test_each_reduction_of_whole_and_strided_rows(width, spare_columns):
    random = np.random.default_rng(width)
    records = np.full((50, width + spare_columns), np.nan, np.float32)
    table, (rows, offsets) = records[:, :width], bags(random, 50)
    table[...] = random.standard_normal(table.shape)
    table[7, 0] = np.nan
    for reduction in SUM, MEAN, SQRT_N, MAX:
        assert_same(pool(reduction, table, rows, offsets), pooling.pool(reduction, table, rows, offsets))


@pytest.mark.parametrize(("dtype", "weights"), [("float32", "float32"), ("float32", "float64"), ("float16", "float32")])
def test_products_are_rounded_to_the_weights_dtype(dtype, weights):
    random = np.random.default_rng(1)
    table, (rows, offsets) = random.standard_normal((50, 70)).astype(dtypes.NUMPY[dtype]), bags(random, 50)
    arguments = MEAN, table, rows, offsets, random.standard_normal(len(rows)).astype(weights)
    assert_same(pool(*arguments), pooling.pool(*arguments))


def test_no_rows_and_no_bags():
    for offsets in np.zeros(3, np.int64), np.zeros(1, np.int64):
        for reduction in SUM, MAX:
            pooled = pool(reduction, np.empty((0, 4), np.float32), np.empty(0, np.int64), offsets)
            assert_same(pooled, np.zeros((len(offsets) - 1, 4), np.float32))


def test_float16_on_a_processor_that_cannot_convert_it(tmp_path):
    program = """
import numpy as np, opwire
x = np.arange(2**16, dtype=np.uint16).view(np.float16)
assert np.array_equal(opwire.run(opwire.MergeAddOp(x), backend="numba"), x, equal_nan=True)
"""
    settings = environment(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path))
    subprocess.run([sys.executable, "-c", program], env=settings, check=True)
