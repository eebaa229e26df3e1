"""Initial rows, optimizers and pooling. tests/peers compares the last two with PyTorch's."""

import numpy as np
import pytest
from scipy import stats

from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.reference.initial_rows import streams_of
from opwire_ops.tables.initializers import Normal, Uniform, Zeros
from opwire_ops.tables.optimizers import SGD, Adagrad, Adam, RowWiseAdagrad
from tests.support.tables import BACKENDS, InMemory

every_backend = pytest.mark.parametrize("backend", BACKENDS)
every_dtype = pytest.mark.parametrize("dtype", dtypes.FLOATS)


@pytest.mark.parametrize(
    ("init", "expected"), [(Normal(mean=1, std=2), stats.norm(1, 2)), (Uniform(-1, 3, seed=5), stats.uniform(-1, 4))]
)
def test_initial_rows_are_independent_draws(init, expected):
    rows = InMemory(10, init=init).lookup(np.arange(20_000) << 40)
    assert stats.kstest(rows.ravel(), expected.cdf).pvalue > 0.01
    assert np.abs(np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T) - np.eye(20)).max() < 0.03


def test_an_initial_row_depends_on_the_seed_and_the_key_alone():
    table, keys = InMemory(5, init=Normal(seed=1)), np.arange(-20, 20)
    before = table.lookup(keys)
    table.upsert([3], np.ones((1, 5)))
    np.testing.assert_array_equal(table.lookup(keys[::-1])[::-1], np.where(keys[:, None] == 3, 1, before))
    table.remove([3])
    np.testing.assert_array_equal(table.lookup(keys), before)
    assert not np.isin(InMemory(5, init=Normal(seed=2)).lookup(keys), before).any()
    assert not InMemory(5, init=Zeros()).lookup(keys).any()


def test_initial_rows_never_change():
    """A stored table's unseen keys must read the same after an upgrade. The values are SplitMix64's, from state 0."""
    key = 0xE220A8397B1DCDAF  # whose stream starts at 0 for seed 0
    assert streams_of(np.array([key], np.uint64), 0) == 0
    published = np.array([0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F], np.uint64)
    assert InMemory(3, dtype="float64", init=Uniform()).lookup(key).tolist() == ((published >> 11) / 2**53).tolist()
    radii, angles = ((published >> 32) + 0.5) / 2**32, ((published & 0xFFFFFFFF) + 0.5) / 2**32
    normal = np.sqrt(-2 * np.log(radii)) * np.sin(np.pi * (angles - 0.5))
    np.testing.assert_allclose(InMemory(3, dtype="float64").lookup(key), normal, rtol=1e-14)


@every_dtype
@pytest.mark.parametrize("optimizer", [SGD(0.1), Adagrad(0.1), RowWiseAdagrad(0.1), Adam(0.1)], ids=lambda x: x.name)
def test_the_kernels_agree_with_numpy(dtype, optimizer):
    results = []
    for backend in BACKENDS:
        rng, table = np.random.default_rng(0), InMemory(37, backend, dtype=dtype, optimizer=optimizer)
        for count in (5000, 0, 70):
            table.step(rng.integers(9000, size=count), rng.normal(size=(count, 37)))
        assert table.lookup([0]).dtype.name == dtype
        assert table.parts["state"].dtype == ("float64" if dtype == "float64" else "float32")
        results.append(table.lookup(np.arange(0, 9000, 3)).astype(float))
    np.testing.assert_allclose(*results, rtol=0, atol=1e-14)


def by_hand(optimizer, steps):
    """The published formulas, for one row that starts at zeros. A step is a gradient, or None for another row's."""
    row = first = second = 0
    for t, gradient in enumerate(steps, 1):
        if gradient is None:
            continue
        gradient = -gradient if optimizer.maximize else gradient
        if isinstance(optimizer, Adam):
            beta1, beta2 = optimizer.betas
            first, second = beta1 * first + (1 - beta1) * gradient, beta2 * second + (1 - beta2) * gradient**2
            row -= optimizer.lr * (1 - beta2**t) ** 0.5 / (1 - beta1**t) * first / (second**0.5 + optimizer.eps)
        elif isinstance(optimizer, Adagrad):
            second += (gradient**2).mean() if isinstance(optimizer, RowWiseAdagrad) else gradient**2
            root = (second + optimizer.initial_accumulator_value) ** 0.5
            row -= optimizer.lr / (1 + (t - 1) * optimizer.lr_decay) * gradient / (root + optimizer.eps)
        else:
            row -= optimizer.lr * gradient
    return row


@every_backend
@pytest.mark.parametrize(
    "optimizer",
    [
        SGD(0.3, maximize=True),
        Adagrad(0.3, lr_decay=0.2, initial_accumulator_value=0.5, eps=0.1),
        RowWiseAdagrad(0.3, lr_decay=0.2, initial_accumulator_value=0.5, eps=0.1),
        Adam(0.3, (0.5, 0.8), 0.1, maximize=True),
    ],
    ids=lambda x: x.name,
)
def test_steps_follow_the_formula_with_a_keys_gradients_summed(backend, optimizer):
    rng, steps = np.random.default_rng(1), []
    table = InMemory(4, backend, dtype="float64", init=Zeros(), optimizer=optimizer)
    for keys in [7, 2, 7], [2], [], [7], [7, 7, 7, 5]:
        table.step(keys, grads := rng.normal(size=(len(keys), 4)))
        steps.append(grads[np.equal(keys, 7)].sum(axis=0) if 7 in keys else None)
    np.testing.assert_allclose(table.lookup(7), by_hand(optimizer, steps), rtol=1e-13)


def test_a_steps_own_rate_holds_for_that_step_alone():
    table = InMemory(1, init=Zeros(), optimizer=SGD(1))
    for lr in 10, None, 0:
        table.step([0], [[1]], lr)
    assert table.lookup(0) == -11


@every_backend
@pytest.mark.parametrize(
    ("definition", "gradient", "message"),
    [
        ({"dtype": "float16", "optimizer": SGD(1)}, 1e5, "row of key 8 non-finite in float16"),
        ({"optimizer": Adagrad()}, 1e30, "optimizer state of key 8 non-finite in float32"),
        ({"optimizer": Adagrad(eps=0)}, 0, "row of key 8 non-finite"),
    ],
)
def test_a_step_that_would_overflow_is_refused(backend, definition, gradient, message):
    with pytest.raises(InvalidArgument, match=message):
        InMemory(2, backend, **definition).step([3, 8], [[1, 1], [1, gradient]])


@every_backend
@pytest.mark.parametrize("held", [0, 3, 6])
def test_bags_pool_held_and_unseen_rows_alike(backend, held):
    rng, table = np.random.default_rng(2), InMemory(5, backend)
    table.upsert(range(held), rng.normal(size=(held, 5)))
    keys, offsets, weights = np.array([0, 5, 5, 2, 3, 1]), np.array([0, 0, 3, 4, 6]), rng.normal(size=6)
    formulas = {
        "sum": lambda bag: bag.sum(0),
        "mean": lambda bag: bag.mean(0),
        "sqrt_n": lambda bag: bag.sum(0) / len(bag) ** 0.5,
        "max": lambda bag: bag.max(0),
    }
    for mode, formula in formulas.items():
        for given in [None] if mode == "max" else [None, weights]:
            rows = table.lookup(keys).astype(float) * (1 if given is None else given[:, None])
            expected = [formula(bag) if len(bag) else np.zeros(5) for bag in np.split(rows, offsets[1:])]
            np.testing.assert_allclose(table.pool(keys, offsets, given, mode), expected, rtol=1e-7)
    np.testing.assert_array_equal(table.pool(keys.reshape(2, 3)), table.pool(keys, np.array([0, 3])))
    assert table.pool(np.empty((2, 0), int)).tolist() == [[0] * 5] * 2


def test_narrow_weights_lose_nothing_of_a_float64_table():
    table = InMemory(2, dtype="float64")
    np.testing.assert_array_equal(table.pool([[4]], weights=np.float32([[3]])), 3 * table.lookup([4]))
