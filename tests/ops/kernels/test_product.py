import numpy as np
import pytest

import opwire as ow
from opwire_ops.kernels.product import _DEPTH, product


@pytest.mark.parametrize("height", [*range(1, 8), 13, 200])
@pytest.mark.parametrize(("inner", "width"), [(1, 1), (3, 64), (65, 63), (300, 850)])
def test_small_whole_numbers_multiply_exactly(height, inner, width):
    random = np.random.default_rng(0)
    left, right = (
        random.integers(-9, 9, shape).astype(np.float32) for shape in ((2, height, inner), (2, inner, width))
    )
    np.testing.assert_array_equal(product(left, right), left @ right, strict=True)


def test_a_nan_stays_in_its_row_and_column():
    left, right = np.ones((1, 9, 70), np.float32), np.ones((1, 70, 70), np.float32)
    left[0, 8, 69], right[0, 1, 0] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(product(left, right), left @ right)


@pytest.mark.parametrize("inner", [2000, 20_000])
def test_a_sum_is_within_the_bound_of_its_roundings(inner):
    """A product is rounded once, then within its panel, and then once for each later panel. The bound is Higham's."""
    left, right = np.ones((1, 2, inner), np.float32), np.random.default_rng(3).random((1, inner, 64), np.float32)
    right[0, 0] = 2**24  # which would swallow all the other terms, if they were added to it one by one
    exact, roundings = left.astype(float) @ right, _DEPTH + inner // _DEPTH
    bound = roundings / (2**24 - roundings) * exact  # no term is negative
    assert (abs(product(left, right) - exact) <= bound).all()
    assert (abs(right.cumsum(1)[:, -1] - exact) > bound).all()


def test_a_layer_is_accurate_and_the_same_on_any_threads_and_in_any_batch(thread_count):
    random = np.random.default_rng(1)
    x, w = random.standard_normal((3, 90, 500), np.float32), random.standard_normal((500, 260), np.float32)
    thread_count(1)
    result = ow.run(ow.Matmul(x, w, alpha=0.5))
    assert (abs(result - 0.5 * x.astype(float) @ w) < 2**-23 * abs(x) @ abs(w)).all()
    thread_count(5)
    np.testing.assert_array_equal(ow.run(ow.Matmul(x, w, alpha=0.5)), result)
    np.testing.assert_array_equal(ow.run(ow.Matmul(x[1, 7:9], w, alpha=0.5)), result[1, 7:9])


@pytest.mark.parametrize("batch", [(2, 3), (3,), (2, 1), (1, 3), ()])
def test_batches_pair_up_or_broadcast(batch):
    random = np.random.default_rng(2)
    x, y = (random.integers(-9, 9, shape).astype(np.float32) for shape in ((2, 3, 5, 7), (*batch, 7, 64)))
    np.testing.assert_array_equal(ow.run(ow.Matmul(x, y), backend="numba"), x @ y, strict=True)
