"""A chain gives what its ops give one by one, in less memory."""

import numpy as np
import pytest

import opwire as ow
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.graph.graph import Graph
from opwire_ops.kernels.programs import MAX_ROW
from opwire_ops.runtime.chains import MAX_LINKS
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan

X = np.linspace(-2, 2, 1 << 16, dtype=np.float32).reshape(-1, 64)
UNARY = [ow.Neg, ow.Abs, ow.Relu, ow.Tanh, ow.Sigmoid, ow.Square, ow.Floor, ow.HardTanh]
BINARY = [ow.Add, ow.Subtract, ow.Multiply, ow.Divide, ow.Maximum]


def random_graph(random):
    """Some of the values of a graph that shares values, broadcasts, changes dtype, and has ops that cannot chain."""
    values = [ow.Identity(random.standard_normal(shape, np.float32)) for shape in (37, (19, 1), (19, 37))]

    def recent():
        return values[max(-len(values), -random.geometric(0.4))]

    for kind in random.integers(10, size=random.integers(2, 40)):
        binary = random.choice(BINARY)
        if kind < 3:
            values.append(random.choice(UNARY)(recent()))
        elif kind < 7:
            values.append(binary(recent(), recent()))
        elif kind == 7:
            values.append(binary(0.1, recent()))
        elif kind == 8:
            values.append(ow.Cast(binary(ow.Cast(recent(), "float64"), 0.1), "float32"))
        else:
            values.append(random.choice([ow.ReduceMean, ow.ReduceSum])(recent(), random.choice([0, -1, -1]), True))
    return [values[-1], *(value for value in values if random.random() < 0.1)]


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_give_what_numpy_gives(seed):
    random = np.random.default_rng(seed)
    for _ in range(25):
        outputs = random_graph(random)
        for got, expected in zip(ow.run(outputs, backend="numba"), ow.run(outputs, backend="numpy"), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_a_chain_needs_memory_for_its_result_alone():
    graph = Graph([ow.Relu(ow.Multiply(X, X) - X[0]) / 2 + ow.Exp(X)])
    lease = Lease(Budget(X.nbytes))
    (result,) = execute(Plan(graph), lease)
    np.testing.assert_allclose(result, np.maximum(X * X - X[0], 0) / 2 + np.exp(X), rtol=1e-6)
    assert lease.held == X.nbytes
    with pytest.raises(ow.TooLarge):
        execute(Plan(graph, backend="numpy"), Lease(Budget(X.nbytes)))


@pytest.mark.parametrize("width", [1, 5, 64, 384, 700, 2048, 2049])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_normalization_written_in_parts_is_one_chain(width, dtype):
    x = np.random.default_rng(0).standard_normal((3, 50, width)).astype(dtype)
    deviation = x - ow.ReduceMean(x, -1, keep_dims=True)
    result = deviation / ow.Sqrt(ow.ReduceMean(ow.Square(deviation), -1, keep_dims=True) + 1e-5) * x[0, 0]
    assert (len(Plan(Graph([result]), backend="numba").steps) == 1) == (width <= MAX_ROW)
    np.testing.assert_allclose(ow.run(result, backend="numba"), ow.run(result, backend="numpy"), rtol=1e-13, atol=1e-14)


def test_an_error_names_the_last_op_of_the_chain():
    with pytest.raises(ow.TooLarge, match="squashed"):
        execute(Plan(Graph([ow.Tanh(ow.Neg(X)).named("squashed")])), Lease(Budget(100)))


def test_a_long_chain_is_cut():
    y = ow.Neg(X)
    for _ in range(3 * MAX_LINKS - 1):
        y = -y
    assert len(Plan(Graph([y])).steps) == 3
    np.testing.assert_array_equal(ow.run(y), X)


def test_ops_on_a_value_whose_size_the_data_sets():
    distinct = ow.Unique(X.ravel() // 1)[0]
    assert ow.run(ow.Square(distinct) + 1).tolist() == [5, 2, 1, 2, 5]


@pytest.mark.parametrize(("size", "backend"), [(3, "numpy"), (1 << 20, "numba")])
def test_auto_leaves_small_tensors_to_numpy(size, backend):
    assert Plan(Graph([ow.Exp(np.zeros(size, np.float32)) + 1])).backend == backend
