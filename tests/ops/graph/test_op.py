"""An op as an object: its constructor and its ND4J attributes."""

import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest

import opwire as ow
from opwire import run

X = np.array([1.0, 2.0], np.float32)


@pytest.mark.parametrize(
    ("op", "hashed", "onnx", "tensorflow"),
    [
        (ow.UnsortedSegmentSqrtN, 8969367711144208216, [], []),
        (ow.ScatterNd, 162563885698815701, [], ["ScatterNd"]),
        (ow.GatherNd, -2811445229162210430, ["GatherND"], ["GatherNd"]),
        (ow.MergeAddOp, -3548136363327170343, ["Sum"], ["AddN", "AccumulateNV2"]),
        (ow.Digamma, 3531140823150611726, [], ["Digamma"]),
    ],
)
def test_identity_of_the_core_ops(op, hashed, onnx, tensorflow):
    assert (op.op_hash, op.onnx_names, op.tensorflow_names) == (hashed, onnx, tensorflow)
    assert op.op_num == np.int64(hashed).astype(np.int32)
    assert op.schema["hash"] == str(hashed)
    assert op.schema["backends"] == ["numpy", "numba"]


def test_every_way_to_give_variadic_inputs():
    for op in ow.MergeAddOp(X, X), ow.MergeAddOp([X, X]), ow.MergeAddOp(inputs=[X, X]), ow.MergeAddOp([2, 4]):
        assert run(op).tolist() == [2, 4]
    assert len(ow.MergeAvgBp(X, X, X).inputs) == len(ow.MergeAvgBp(X, X, grad=X).inputs) == 2
    assert str(inspect.signature(ow.Concat)) == "(*inputs, axis=0)"


def test_arguments_may_follow_a_list_of_inputs_as_in_numpy():
    x = np.arange(6.0).reshape(3, 2)
    np.testing.assert_array_equal(run(ow.Concat([x, x], 1)), np.concatenate([x, x], 1), strict=True)
    assert [g.tolist() for g in run(ow.MergeAddBp([x[0], x[1]], x[2]))] == [[4, 5], [4, 5]]
    assert repr(ow.Neg([x, x])) == "Neg([[...]])"


def test_none_counts_as_left_out():
    assert run(ow.ReduceSum([[1, 2], [3, 4]], axes=None)) == 10
    with pytest.raises(ow.InvalidArgument, match="x is missing"):
        ow.Neg(None)


def test_arguments_may_be_any_kind_of_number_or_spelling_of_a_dtype():
    assert [ow.Matmul(X, X, alpha=alpha).alpha for alpha in (np.float32(0.5), 2, 1e308)] == [0.5, 2.0, 1e308]
    assert [ow.GatherNd(X, X, dims).batch_dims for dims in (np.float16(1), np.uint8(1), 1.0)] == [1, 1, 1]
    spellings = (9.0, "INT", np.int32, 10, "LONG", "Int64")
    assert [ow.MergeMaxIndex(X, dtype=dtype).dtype for dtype in spellings] == [9, 9, 9, 10, 10, 10]


def test_ops_are_immutable_and_compared_by_identity():
    op = ow.GatherNd(X, [[0]]).named("rows")
    with pytest.raises(AttributeError, match="replace"):
        op.batch_dims = 1
    changed = op.replace(indices=[[1]])
    assert (run(op), run(changed), op == op.replace()) == (1, 2, False)
    assert repr(changed) == "GatherNd(float32[2], [[...]]).named('rows')"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op))])
def test_a_copied_graph_runs(duplicate):
    top = ow.TopK(X + 0, 1).named("top")
    copied = duplicate(ow.Gather(X, top[1]) + top[0])
    del top
    assert run(copied) == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ow.GatherNd(X), "indices is missing"),
        (lambda: ow.GatherNd(X, X, batch_dim=1), "did you mean 'batch_dims'"),
        (lambda: ow.GatherNd(X, X, data=X), "data is given twice"),
        (lambda: ow.GatherNd(X, X, 0.5), "batch_dims: expected a 64-bit integer, got 0.5"),
        (lambda: ow.GatherNd(X, X, float("inf")), "batch_dims"),
        (lambda: ow.GatherNd(X, X, 0, "yes"), "check_indices: expected true or false"),
        (lambda: ow.Digamma(X, X), "takes x"),
        (lambda: ow.UnsortedSegmentSum(X, X, True), "num_segments"),
        (lambda: ow.MergeAddOp(), "inputs is missing"),
        (lambda: ow.MergeAddOp(*[X] * 4097), "1 to 4096 tensors"),
        (lambda: ow.MergeMaxIndex(X, dtype=5), "9 .int32. or 10"),
        (lambda: ow.MergeMaxIndex(X, dtype="nonsense"), "9 .int32. or 10"),
        (lambda: ow.MergeMaxIndex(X, dtype="int"), "9 .int32. or 10"),
        (lambda: ow.GatherNd(X, X, np.float64("inf")), "batch_dims"),
        (lambda: ow.Matmul(X, X, alpha=10**400), "alpha: expected a finite number"),
        (lambda: ow.Matmul(X, X, alpha=np.float32("nan")), "alpha: expected a finite number"),
        (lambda: ow.Cast(X, np.floating), "expected the name of a dtype"),
        (lambda: ow.Cast(X, "float"), "'FLOAT' in upper case"),
        (lambda: ow.build("digamma", [X, X]), r"got 2 input\(s\), but it takes 1"),
        (lambda: ow.build("gather_nd", [X, X], i_args=[0, 1]), r"takes 1 \(batch_dims\)"),
    ],
)
def test_bad_fields_are_refused_at_construction(make, message):
    with pytest.raises(ow.InvalidArgument, match=message):
        make()


def test_importing_opwire_imports_nothing_heavy():
    heavy = {"numba", "fastapi", "httpx", "scipy", "pydantic", "onnx", "tensorflow", "ray"}
    program = f"import sys, opwire; print(*sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
