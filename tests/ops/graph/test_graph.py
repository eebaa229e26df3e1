import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, Spec, run


def test_operators_build_ops_from_either_side():
    x, array = Placeholder("x", "float32", [2]), np.array([1, 2], np.float32)
    ops = [x + 1, 1 + x, x - 1, 1 - x, array * x, x * array, x / 2, 8 / x, -x, x @ array, array @ x]
    expected = [[3, 5], [3, 5], [1, 3], [-1, -3], [2, 8], [2, 8], [1, 2], [4, 2], [-2, -4], 10, 10]
    results = run(ops, feeds={"x": [2, 4]})
    assert [result.tolist() for result in results] == expected
    assert {result.dtype.name for result in results} == {"float32"}


def test_outputs_are_picked_by_index_and_run_to_a_tuple():
    top = ow.TopK([3.0, 9.0, 5.0], 2)
    (values, indices), picked, first = run([top, ow.Gather([10, 20, 30], top[1]), top + 0])
    assert [x.tolist() for x in (values, indices, picked, first)] == [[9, 5], [1, 2], [20, 30], [9, 5]]
    with pytest.raises(ow.IndexOutOfRange, match="no output 2"):
        top[2]
    assert run(top[np.array([1, 0])]).tolist() == [5, 9]
    assert top[1].infer() == [Spec("int64", [2])]


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        ({}, ow.InvalidArgument, "'ids'.* has no data"),
        ({"ids": np.zeros((3, 1), np.int32)}, ow.DtypeMismatch, "'ids'.* int32, expected int64"),
        ({"ids": [[0.5]]}, ow.DtypeMismatch, "0.5"),
        ({"ids": [0]}, ow.ShapeMismatch, r"shape \[1\], expected \[\?, 1\]"),
    ],
)
def test_feeds_are_checked(feeds, error, message):
    with pytest.raises(error, match=message):
        run(ow.GatherNd([1.0], Placeholder("ids", "int64", (None, 1))), feeds=feeds)


def test_a_name_stands_for_one_thing():
    assert run(Placeholder("x", "int8", ()) + Placeholder("x", "int8", ()), feeds={"x": 2}) == 4
    for a, b in [(Placeholder("x", "int8", ()), Placeholder("x", "int8", [1])), (ow.Neg(1).named("x"),) * 2]:
        with pytest.raises(ow.InvalidArgument, match="'x' is used twice"):
            run(a + (b.named("x") if isinstance(b, ow.Op) else b), feeds={"x": 2})


def test_an_error_names_its_node():
    rows = ow.GatherNd([1.0], [[3]])
    with pytest.raises(ow.IndexOutOfRange, match=r"^node 'rows' \(gather_nd\): indices\[0, 0\] = 3"):
        run(ow.Digamma(rows.named("rows")))
    table = np.ones(1)
    with pytest.raises(ow.IndexOutOfRange, match=r"^node 'rows\.grad"):
        run(ow.grad(ow.Gather(table, [3]).named("rows"), table))
    with pytest.raises(ow.IndexOutOfRange, match=r"^node 'gather_nd_2' \(gather_nd\)"):
        run(ow.GatherNd([1.0], [[0]]) + rows)


def test_a_shared_node_runs_once():
    x = ow.Neg(-1.0)
    for _ in range(200):  # 2^200 paths
        x = x + x
    assert run(x) == 2.0**200
    assert len(repr(x)) < 40


@pytest.mark.slow
def test_a_chain_of_10_000_nodes_and_its_gradient():
    y = x = Placeholder("x", "float64", [None])
    for _ in range(10_000):
        y = y * 1.0001
    value, slope = run([y, ow.grad(y, x)], feeds={"x": [2.0]})
    np.testing.assert_allclose([value[0] / 2, slope[0]], 1.0001**10_000, rtol=1e-11)
