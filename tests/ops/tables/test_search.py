"""Search, beside SciPy's distances."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import CURRENT, Deadline
from opwire_ops.core.errors import DeadlineExceeded
from opwire_ops.reference.nearest import best_of
from opwire_ops.tables.arguments import Queries
from tests.support.tables import BACKENDS, InMemory

every_backend = pytest.mark.parametrize("backend", BACKENDS)
every_metric = pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])


def filled(rows, backend="numba", dtype="float32", keys=None):
    table = InMemory(rows.shape[1], backend, dtype=dtype)
    keys = np.random.default_rng(0).permutation(len(rows)) - len(rows) // 2 if keys is None else keys
    table.upsert(keys, rows)
    return table, keys


def assert_exact(table, keys, queries, k, metric):
    rows = table.lookup(keys).astype(float)
    scores = {"dot": queries @ rows.T, "cosine": 1 - cdist(queries, rows, "cosine"), "l2": cdist(queries, rows)}[metric]
    order = np.lexsort((np.broadcast_to(keys, scores.shape), scores if metric == "l2" else -scores))[:, :k]
    found, got = table.search(queries, k, metric)
    np.testing.assert_array_equal(found, keys[order])
    assert got.dtype == table.definition.wide_dtype
    np.testing.assert_allclose(got, np.take_along_axis(scores, order, 1), rtol=1e-7, atol=1e-14 * np.abs(scores).max())


@every_backend
@every_metric
@pytest.mark.parametrize(("size", "dim", "count", "k"), [(9000, 35, 1, 10), (9000, 35, 17, 3), (40, 3, 300, 50)])
def test_the_best_rows_come_first(backend, metric, size, dim, count, k):
    rng = np.random.default_rng(1)
    assert_exact(*filled(rng.normal(size=(size, dim)), backend), rng.normal(size=(count, dim)), k, metric)


@every_metric
@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_every_dtype_is_searched(metric, dtype):
    rng = np.random.default_rng(2)
    assert_exact(*filled(rng.normal(size=(300, 20)), dtype=dtype), rng.normal(size=(6, 20)), 5, metric)


@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("scale", [1, 1e-50, 1e-41, 1e38, 1e50])
def test_rows_that_float32_cannot_tell_apart_are_ranked(metric, scale):
    rng = np.random.default_rng(3)
    centre = rng.normal(size=16)
    table, keys = filled(scale * (centre + 1e-8 * rng.normal(size=(500, 16))), dtype="float64")
    assert_exact(table, keys, scale * rng.normal(size=(8, 16)), 5, metric)


@every_backend
@every_metric
@pytest.mark.parametrize("count", [1, 5])
def test_ties_go_to_the_lower_key(backend, metric, count):
    table, keys = filled(np.tile(np.linspace(0.1, 0.9, 19), (20_000, 1)), backend)
    assert table.search(np.ones((count, 19)), 4, metric)[0].tolist() == [sorted(keys)[:4]] * count


@every_backend
@pytest.mark.parametrize("count", [1, 5])
def test_a_vector_of_zeros_has_a_cosine_of_0(backend, count):
    table, _ = filled(np.array([[-1.0, 0], [0, 0], [3, 0]]), backend, keys=[1, 2, 3])
    keys, scores = table.search([[2, 0]] * count + [[0, 0]], 3, "cosine")
    assert keys.tolist() == [[3, 2, 1]] * count + [[1, 2, 3]]
    assert scores.tolist() == [[1, 0, -1]] * count + [[0, 0, 0]]


@every_backend
def test_excluded_keys_are_left_out_and_fewer_rows_give_fewer_matches(backend):
    table, _ = filled(np.arange(5.0)[:, None], backend, keys=np.arange(5))
    assert table.search([[1], [-1]], 2, exclude=[4, 99, 0])[0].tolist() == [[3, 2], [1, 2]]
    assert table.search([[1], [-1]], 9, exclude=[[4, 4], [1, 0]])[0].tolist() == [[3, 2, 1], [2, 3, 4]]
    each_its_own = np.arange(300)[:, None] % 3 + 2
    assert table.search(np.ones((300, 1)), 1, exclude=each_its_own)[0].ravel().tolist() == [4, 4, 3] * 100
    assert table.search([[1]], 2**62)[0].tolist() == [[4, 3, 2, 1, 0]]
    assert table.search([1], 0)[0].shape == InMemory(1, backend).search([1])[0].shape == (0,)
    assert table.search(np.ones((0, 1)), 2)[0].shape == (0, 2)


def test_the_matches_among_parts_of_the_rows_merge_into_those_among_all():
    rng = np.random.default_rng(4)
    rows, keys, queries = rng.integers(-2, 3, (90, 4)), rng.permutation(90), rng.integers(-2, 3, (7, 4))
    asked = Queries.of(queries, keys[:2], 8, "l2")
    found = [filled(rows[part], keys=keys[part])[0].table.search(asked) for part in np.split(np.arange(90), [3, 50])]
    expected = filled(rows, keys=keys)[0].search(queries, 8, "l2", keys[:2])
    np.testing.assert_array_equal(asked.results(best_of(found, 8), "float32"), expected)


@pytest.mark.parametrize(("count", "k"), [(300, 10), (8, 20_000)])
def test_a_search_keeps_to_its_memory_and_its_deadline(count, k):
    rng = np.random.default_rng(5)
    (table, _), queries = filled(rng.normal(size=(40_000, 8))), rng.normal(size=(count, 8))
    table.search(queries[:5])
    tracemalloc.start()
    table.search(queries, k)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= table.loops.nearest_scratch(8, count, k)

    before = CURRENT.set(Deadline(-1))
    with pytest.raises(DeadlineExceeded):
        table.search(queries, k)
    CURRENT.reset(before)
