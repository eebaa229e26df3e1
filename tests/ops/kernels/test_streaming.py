"""Results large enough to be written past the cache."""

import numpy as np
import pytest

import opwire
from opwire_ops.kernels.streaming import is_worth_streaming
from tests.support.samples import assert_same

random = np.random.default_rng(6)


@pytest.mark.parametrize("row_bytes", [16, 40, 48, 64, 208])
def test_gathered_rows(row_bytes):
    table = random.integers(256, size=(1000, row_bytes), dtype=np.uint8)
    indices = random.integers(-1000, 1000, 2**24 // row_bytes + 3)
    result = opwire.run(opwire.Gather(table, indices), backend="numba")
    assert is_worth_streaming(result, result.nbytes)
    assert np.array_equal(result, table[indices])


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_a_merge_whose_length_is_no_multiple_of_the_lanes(dtype):
    x = random.integers(7, size=2**21 + 5).astype(dtype)
    result = opwire.run(opwire.MergeAddOp(*[x] * 16), backend="numba")
    assert is_worth_streaming(result, 16 * x.nbytes)
    assert_same(result, 16 * x)


def test_a_misaligned_result_is_not_streamed():
    assert not is_worth_streaming(np.empty(64, np.uint8)[1:], 2**40)
