"""An op as an object: its constructor, its ND4J attributes, and the rules for its inputs' dtypes."""

import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest

import opwire as ow
from opwire import run
from opwire_ops import dtypes
from tests.support.samples import assert_same, rounded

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


def test_build_takes_a_synonym_or_a_hash_and_suggests_names():
    assert type(ow.build("add_n", [X])) is type(ow.build(ow.MergeAddOp.op_hash, [X])) is ow.MergeAddOp
    with pytest.raises(ow.UnknownOp, match="did you mean 'gather_nd'"):
        ow.build("GatherND", [X, X])


def test_a_scalar_is_an_i_arg_or_an_input_which_wins():
    plain = ow.UnsortedSegmentSum(X, [0, 0], np.int32(3))
    assert (plain.i_args, len(plain.input_arguments), plain.properties) == ([3], 2, {"num_segments": 3})
    built = ow.build("unsorted_segment_sum", [X, [0, 0], np.array(2)], i_args=[9])
    assert (built.i_args, run(built).tolist()) == ([], [3, 0])


def test_gather_takes_its_indices_from_i_args():
    assert run(ow.build("gather", [[[1, 2], [3, 4]]], i_args=[1, 1, 0])).tolist() == [[2, 1], [4, 3]]
    assert run(ow.build("gather", [[[1, 2], [3, 4]]], i_args=[0, 1])).tolist() == [3, 4]


def test_every_way_to_give_variadic_inputs():
    for op in ow.MergeAddOp(X, X), ow.MergeAddOp([X, X]), ow.MergeAddOp(inputs=[X, X]), ow.MergeAddOp([2, 4]):
        assert run(op).tolist() == [2, 4]
    assert len(ow.MergeAvgBp(X, X, X).inputs) == len(ow.MergeAvgBp(X, X, grad=X).inputs) == 2
    assert str(inspect.signature(ow.Concat)) == "(*inputs, axis=0)"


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


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (ow.Add(X, [1, 2]), "float32"),
        (ow.Add(np.int8(1), 2.0), "int8"),
        (ow.Add([1], [0.5]), "float64"),
        (ow.Add([1], []), "int64"),
        (ow.Add(np.uint64(0), [2**64 - 1]), "uint64"),
        (ow.Gather([True], [0.0]), "bool"),
        (ow.Gather(X, []), "float32"),
        (ow.Digamma(np.int8(1)), "float64"),
        (ow.Polygamma(np.int8(1), X), "float32"),
        (ow.Neg([np.float32(1), 2]), "float64"),
    ],
    ids=repr,
)
def test_untyped_values_take_the_dtype_that_the_op_needs(op, dtype):
    assert run(op).dtype == dtype


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ow.Add(X, np.ones(2)), "x is float32 but y is float64"),
        (ow.Add(np.int8(1), 0.5), "y: 0.5 is not exactly a value of dtype int8"),
        (ow.Add(np.int8(1), [128]), "128"),
        (ow.Add(np.uint8(1), -1), "-1"),
        (ow.Add(np.int64(1), [2**53 + 1, 1.0]), "not exactly"),
        (ow.Add(np.int64(1), float("nan")), "nan"),
        (ow.Neg([2**63]), "int64"),
        (ow.Neg([2**64]), "64 bits"),
        (ow.Add([True], [True]), "bool"),
        (ow.Add(X, [True, False]), "true and false"),
        (ow.Neg([1, True]), "mixed"),
        (ow.Neg([1, None]), "None"),
        (ow.Neg("one"), "'one'"),
        (ow.Neg([ow.Neg(1)]), "expected a number"),
        (ow.Neg(np.array([1j])), "complex128"),
        (ow.Gather(X, [0.5]), "indices: 0.5"),
        (ow.Gather(X, np.zeros(1)), "indices is float64"),
        (ow.Gather(X, [True]), "true and false"),
        (ow.ScatterDiv(np.ones(1, int), [0], [1]), "must be float"),
    ],
    ids=repr,
)
def test_dtype_mismatches(op, message):
    with pytest.raises(ow.DtypeMismatch, match=f"^{op.op_name}: .*{message}"):
        run(op)


@pytest.mark.parametrize("value", [[[1], [2, 3]], [[1], 2], [1, [2]], [[], [1]]])
def test_ragged_lists(value):
    with pytest.raises(ow.ShapeMismatch, match=r"^neg: x: the list is ragged"):
        run(ow.Neg(value))


def test_dtype_names():
    names = ["FLOAT", "DOUBLE", "HALF", "INT", "LONG", "SHORT", "BYTE", "UBYTE", "BFloat16", np.uint16]
    expected = ["float32", "float64", "float16", "int32", "int64", "int16", "int8", "uint8", "bfloat16", "uint16"]
    assert [ow.Spec(name, ()).dtype for name in names] == expected


def test_float64_reaches_bfloat16_in_one_rounding():
    ties = np.arange(256, 1024, 1.0) * np.array([[2.0**-135], [1], [-(2.0**118)]])
    values = np.stack([ties, ties * (1 + 2.0**-40), ties * (1 - 2.0**-40)])
    assert_same(run(ow.Cast(values, "bfloat16")), rounded(values, "bfloat16"))
    zero = np.zeros((), dtypes.NUMPY["bfloat16"])
    assert_same(run(ow.Add(zero, values.tolist())), rounded(values, "bfloat16"))


def test_out_is_written_only_if_everything_fits():
    values, indices = np.zeros(4, np.float32)[::2], np.zeros(2, np.int64)
    with pytest.raises(ow.ShapeMismatch, match="out has shape"):
        run(ow.TopK(X, 2), out=(values, indices[:1]))
    with pytest.raises(ow.DtypeMismatch, match="out is int64"):
        run(ow.Neg(X), out=indices)
    assert not values.any()
    assert run(ow.TopK(X, 2), out=(values, indices))[0] is values
    assert run(ow.Gather(values, [1, 0]), out=values).tolist() == [1, 2]


def test_importing_opwire_imports_nothing_heavy():
    heavy = {"numba", "fastapi", "scipy", "pydantic", "onnx", "tensorflow", "ray"}
    program = f"import sys, opwire; print(*sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"


def test_an_empty_list_of_axes_survives_its_descriptor():
    op = ow.ExpandDims(np.ones(2), axes=())
    assert ow.build("expand_dims", op.input_arguments, i_args=op.i_args).infer() == op.infer()
