"""A scatter into its own table, and a gradient that waits for its table's spec, give what the ordinary ones do."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opwire
from opwire import Concat, Gather, GatherNd, ReduceSum, ScatterAdd, ScatterNdAdd, Stored, UnsortedSegmentSum, grad
from opwire_ops.autodiff.deferred import resolve, unresolved
from opwire_ops.catalog.scatter import TableScatter
from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, IndexOutOfRange
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.core.spec import Spec
from opwire_ops.graph import registry
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.tensors import key_of
from opwire_ops.reference import patches
from opwire_ops.reference.patches import Patched
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
from tests.support.samples import assert_same, data_dtypes

SCATTERS = [op for op in registry.all_ops() if issubclass(op, TableScatter)]
T = Stored("t")
shapes = st.lists(st.sampled_from([0, 1, 2, 2, 3, 3, 4, 5]), max_size=3).map(tuple)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def run(outputs, into=None, backend="numpy", limit=2**30, **tables):
    """As a server does. The tables are read-only, like its maps."""
    specs = {name: Spec(table.dtype, table.shape) for name, table in tables.items()}
    graph = Graph(outputs)
    graph = resolve(graph, specs) if unresolved(graph) else graph
    for table in tables.values():
        table.flags.writeable = False
    names = {key_of(Stored(name)): name for name in tables}
    plan = Plan(graph, None, backend, {key: specs[name] for key, name in names.items()}, into, names)
    return execute(plan, Lease(Budget(limit)), None, {key_of(Stored(name)): x for name, x in tables.items()})


def numbers(random, shape, dtype):
    scale = 0.37 if dtype in dtypes.FLOATS else 1
    return np.asarray(random.integers(-100, 100, shape) * scale).astype(dtypes.NUMPY[dtype])


def indices_into(random, sizes, batch=()):
    """Index tuples, with negative and repeated ones."""
    count = (0,) if 0 in sizes else tuple(random.choice([0, 1, 2, 3, 6], random.integers(3), p=[0.04] + [0.24] * 4))
    high = np.maximum(sizes, 1).astype(int)
    return random.integers(-high, high, (*batch, *count, len(sizes)))


def scatter_onto(random, op, table):
    if op.op_name.startswith("scatter_nd"):
        depth = random.integers(table.ndim + 1)
        indices = indices_into(random, table.shape[:depth])
        shape = indices.shape[:-1] + table.shape[depth:]
    else:
        indices = indices_into(random, table.shape[:1])[..., 0]
        shape = indices.shape + table.shape[1:]
    return op(table, indices, numbers(random, shape, table.dtype.name))


def check_in_place(random, op, shape, dtype, backend):
    table = numbers(random, shape or (() if op.op_name.startswith("scatter_nd") else (3,)), dtype)
    scatter = scatter_onto(random, op, table)
    expected = opwire.run(scatter, backend=backend)
    (patched,) = run([scatter.replace(data=T)], ["t"], backend, t=table)
    assert isinstance(patched, Patched)
    assert (np.diff(patched.rows) > 0).all()
    assert_same(patched.whole(), expected)
    assert b"".join(block.tobytes() for block in patched.blocks(24)) == patched.whole().tobytes()


@pytest.mark.parametrize("op", SCATTERS, ids=lambda op: op.op_name)
@settings(max_examples=12)
@given(random=generators, shape=shapes)
def test_in_place_equals_ordinary(op, random, shape):
    for dtype in data_dtypes(op):
        check_in_place(random, op, shape, dtype, "numpy")


@pytest.mark.parametrize("dtype", dtypes.ALL)
@settings(max_examples=6)
@given(random=generators, shape=shapes)
def test_in_place_equals_ordinary_on_numba(dtype, random, shape):
    for op in SCATTERS:
        if dtype in data_dtypes(op):
            check_in_place(random, op, shape, dtype, "numba")


@given(generators, shapes.filter(len), st.sampled_from(["numpy", "numba"]))
def test_a_gather_reads_through_a_patch(random, shape, backend):
    table = numbers(random, shape, "float32")
    scatter = scatter_onto(random, ScatterNdAdd, table)
    axis = int(random.integers(len(shape)))
    depth = random.integers(len(shape) - axis + 1)
    along = indices_into(random, shape[axis : axis + 1])[..., 0]
    tuples = indices_into(random, shape[axis : axis + depth], batch=shape[:axis])
    rows = indices_into(random, shape[:1]).ravel()

    def reads(data):
        pooled = UnsortedSegmentSum(opwire.EmbeddingLookup(data, rows), rows % 2, 2)
        return [Gather(data, along, axis), GatherNd(data, tuples, batch_dims=axis), pooled]

    in_place = scatter.replace(data=T)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patches, "_PIECES_PER_BLOCK", 7)
        patched, *got = run([in_place, *reads(in_place), *reads(T)], ["t", *[None] * 6], backend, t=table)
    assert isinstance(patched, Patched)
    for each, expected in zip(got, opwire.run([*reads(scatter), *reads(table)], backend=backend), strict=True):
        assert_same(each, expected)


@given(generators, shapes.filter(len), st.lists(st.booleans(), min_size=1, max_size=4), st.booleans())
def test_a_chain_of_scatters_and_appends_stays_a_patch(random, shape, appends, sums_midway):
    values, chain = [table := numbers(random, shape, "int32")], [T]
    for is_append in appends:
        if is_append:
            more = [numbers(random, (random.integers(3), *shape[1:]), "int32") for _ in range(random.integers(1, 3))]
            values.append(np.concatenate([values[-1], *more]))
            chain.append(Concat(chain[-1], *more, axis=int(random.choice([0, -len(shape)]))))
        else:
            scatter = scatter_onto(random, ScatterNdAdd, values[-1])
            values.append(opwire.run(scatter, backend="numpy"))
            chain.append(scatter.replace(data=chain[-1]))
    tuples = indices_into(random, values[-1].shape[: random.integers(len(shape) + 1)])
    first = ReduceSum(chain[1]) if sums_midway else opwire.ShapeOf(chain[1])
    _, result, gathered = run([first, chain[-1], GatherNd(chain[-1], tuples)], [None, "t", None], t=table)
    if isinstance(result, Patched):
        assert result.table is table
        assert (np.diff(result.rows) > 0).all()
        result = result.whole()
    else:
        assert sums_midway
    assert_same(result, values[-1])
    assert_same(gathered, opwire.run(GatherNd(values[-1], tuples), backend="numpy"))


@pytest.mark.parametrize(
    "joined", [Concat(T, np.ones((2, 2)), axis=1), Concat(np.ones((2, 2)), T), Concat(Stored("u"), np.ones((2, 2)))]
)
def test_any_other_concat_is_whole(joined):
    (result,) = run([joined], ["t"], t=np.zeros((2, 2)), u=np.zeros((2, 2)))
    assert (type(result), result.size, result.sum()) == (np.ndarray, 8, 4)


@pytest.mark.parametrize("into", [["t", None], [None, "t"], ["t", "u"]])
def test_other_uses_get_the_whole_result(into, backend):
    scatter = ScatterAdd(T, [1, 1], [2.0, 3.0])
    *both, total = run([scatter, scatter, ReduceSum(scatter)], [*into, None], backend, t=np.ones(3))
    assert [(x.whole() if isinstance(x, Patched) else x).tolist() for x in both] == [[1, 6, 1]] * 2
    assert total == 8


def test_a_table_may_be_its_own_indices_and_updates():
    scatter = ScatterAdd(T, T, T)
    result, twice = run([scatter, Gather(scatter, scatter)], ["t", None], t=np.array([0, 0, 1]))
    assert (result.tolist(), twice.tolist()) == ([0, 1, 1], [0, 1, 1])


def test_its_memory_follows_the_rows_not_the_table(backend):
    ones = np.ones((1, 8))
    chain = ScatterAdd(Concat(ScatterAdd(T, [7], ones), ones), [-1], ones)
    _, rows = run([chain, Gather(chain, [7, 2**16])], ["t", None], backend, limit=4096, t=np.zeros((2**16, 8)))
    assert rows.tolist() == [[1] * 8, [2] * 8]


def test_reading_long_rows_through_a_patch_of_elements_takes_little_memory():
    table = np.zeros((2, 2**20), np.int8)
    tracemalloc.start()
    gathered = Patched(table, np.array([2**20 + 5]), np.ones((1, 1), np.int8)).take(np.array([1, 0]), 2**20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.argwhere(gathered).tolist() == [[0, 5]]
    assert peak < 2 * gathered.nbytes


@pytest.mark.parametrize("width", [0, 2])
def test_an_error_names_the_index_as_it_was_sent(backend, width):
    with pytest.raises(IndexOutOfRange, match=r"indices\[2\] = 9 is out of range for axis 0 of size 4"):
        run([ScatterAdd(T, [3, 3, 9], np.ones((3, width)))], ["t"], backend, t=np.zeros((4, width)))


@pytest.mark.filterwarnings("ignore:wrt.* is not in y's graph")
@settings(max_examples=15)
@given(generators, shapes.filter(lambda shape: shape and math.prod(shape)), st.sampled_from(["float32", "float64"]))
def test_deferred_gradients_equal_ordinary_ones(random, shape, dtype):
    tables = {"t": numbers(random, shape, dtype), "u": numbers(random, shape[1:], dtype)}
    ids = random.integers(shape[0], size=4)
    seed = numbers(random, (4, *shape[1:]), dtype)

    def gradients(t, u):
        rows = Gather(t, ids).named("rows")
        y = rows * rows * rows * u
        d_t, d_rows, d_u = grad(y, [t, rows, u], seed=seed)
        second = grad(ReduceSum(d_t * d_t) + ReduceSum(d_u), [t, u])
        return [d_t, d_rows, d_u, *second, grad(rows, u), grad(opwire.Multiply(seed, seed), seed, seed=y)]

    deferred = gradients(T, Stored("u"))
    assert {leaf.name for leaf in unresolved(Graph(deferred))} == {"t", "u"}
    ordinary = opwire.run(gradients(tables["t"], tables["u"]), backend="numpy")
    for got, expected in zip(run(deferred, **tables), ordinary, strict=True):
        assert_same(got, expected)


def test_no_gradients_of_a_stored_tensor_are_none():
    assert grad(T * T, [], seed=T) == []


def test_a_deferred_second_derivative_is_right():
    (second,) = run([grad(grad(T * T * T, T), T)], t=np.array([1.0, 2.0]))
    assert second.tolist() == [6, 12]


def test_a_step_with_a_deferred_gradient_is_still_in_place():
    rows = Gather(T, [2])
    (patched,) = run([ScatterAdd(T, [2], grad(rows * rows, rows))], ["t"], t=np.arange(4.0))
    assert (patched.rows.tolist(), patched.values.tolist()) == ([2], [[6]])


def test_a_deferred_gradient_is_checked_once_it_can_be():
    with pytest.raises(DtypeMismatch, match="only floats have gradients"):
        run([grad(T * T, T)], t=np.arange(3))
