"""Pickles and deep copies of deep graphs."""

import copy
import io
import pickle

import numpy as np
import pytest

import opwire as ow
from opwire_ops.graph.graph import Graph

every_way = pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda ops: pickle.loads(pickle.dumps(ops))])


def chain(length):
    """Ops that each add the same array to the one before."""
    step, ops = np.ones(2), [ow.Neg(ow.Placeholder("x", "float64", [2]))]
    while len(ops) < length:
        ops.append(ops[-1] + step)
    return ops


@pytest.mark.slow
@every_way
@pytest.mark.parametrize("length", [500, 10_000])
def test_a_long_chain_keeps_its_shared_ops_and_arrays(duplicate, length):
    ops = chain(length)
    last, middle, step = duplicate([ops[-1], ops[length // 2], ops[1].y])
    nodes = Graph([last]).nodes
    assert len(nodes) == length
    assert nodes[length // 2] is middle is not ops[length // 2]
    assert all(node.y is step for node in nodes[1:])
    assert not np.shares_memory(step, ops[1].y)
    assert ow.run(last, feeds={"x": [0, 1]}).tolist() == [length - 1, length - 2]


@every_way
def test_a_deep_graph_of_diamonds_and_outputs_keeps_its_names(duplicate):
    y = x = np.ones(1)
    for _ in range(300):
        y = ow.MergeAvg(*[ow.TopK(y, 1)[0]] * 2, ow.Relu(y))
    outputs = [ow.TopK(y, 1).named("top")[1], ow.grad(y, x)]
    assert list(Graph(duplicate(outputs)).names.values()) == list(Graph(outputs).names.values())


def test_a_pickle_of_every_op_in_a_chain_grows_linearly():
    assert len(pickle.dumps(chain(2000))) < 11 * len(pickle.dumps(chain(200)))


def test_a_chain_can_be_pickled_while_an_earlier_pickler_of_it_is_alive():
    last, earlier = chain(500)[-1], pickle.Pickler(io.BytesIO())
    earlier.dump(last)
    assert len(Graph([pickle.loads(pickle.dumps(-last))]).nodes) == 501
