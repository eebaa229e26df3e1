"""The ops that make, copy and place values: ND4J's descriptors for them, their refusals and their extremes."""

import re

import numpy as np
import pytest

import opwire as ow
from tests.support.samples import assert_same, outputs

X = np.arange(6, dtype=np.int16).reshape(2, 3)
HUGE = 2**40


def f32(values):
    return np.array(values, np.float32)


DESCRIPTORS = [
    ("transpose", [X, np.array([1, 0])], {}, X.T),
    ("ones_as", [X], {"d_args": ["FLOAT"]}, np.ones((2, 3), np.float32)),
    ("fill", [[2]], {"t_args": [0.1]}, f32([0.1, 0.1])),
    ("fill", [[2]], {"i_args": [3]}, np.int32([3, 3])),
    ("fill", [[], np.float16(2)], {}, np.array(2, np.float16)),
    ("eye", [], {"i_args": [2]}, f32(np.eye(2))),
    ("eye", [], {"i_args": [-99, 2]}, f32(np.eye(2))),
    ("eye", [], {"i_args": [-102, 3, 2, 1]}, f32([np.eye(3, 2)])),
    ("eye", [], {"i_args": [2, 3, 2], "t_args": [6.0]}, np.array([np.eye(2, 3)] * 2)),
    ("eye", [[2]], {}, f32(np.eye(2))),
    ("eye", [[2], [3], [1, 1]], {}, f32([[np.eye(2, 3)]])),
    ("eye", [[2], [3]], {"i_args": [0, 0, 1], "t_args": [6.0]}, np.eye(2, 3)[None]),
    ("lin_space", [], {"t_args": [0.0, 1.0], "i_args": [3]}, f32([0, 0.5, 1])),
    ("lin_space", [], {"t_args": [0.0, 4.0], "i_args": [3], "d_args": ["INT"]}, np.int32([0, 2, 4])),
    ("lin_space", [0.0, 1.0, np.array(3)], {"d_args": ["FLOAT"]}, f32([0, 0.5, 1])),
    ("tile", [X], {"i_args": [2, 1]}, np.tile(X, (2, 1))),
    ("tile", [f32(1)], {}, f32(1)),
    ("repeat", [X], {"i_args": [2, -1]}, X.repeat(2, 1)),
    ("repeat", [X], {"i_args": [1, 2, 0]}, X.repeat([1, 2], 0)),
    ("reverse", [X], {}, X),
    ("reverse_v2", [X, [0]], {"i_args": [1]}, X[::-1]),
    ("reverse_sequence", [X, [2, 1, 2]], {"i_args": [0, 1]}, np.int16([[3, 1, 5], [0, 4, 2]])),
    ("roll", [X], {"i_args": [-1]}, np.roll(X, -1)),
    ("roll", [X], {"i_args": [1, 0, 1]}, np.roll(X, 1, (0, 1))),
    ("roll", [X, [2], [1]], {}, np.roll(X, 2, 1)),
    ("pad", [X, [[1, 0], [0, 1]]], {"i_args": [0], "t_args": [7.0]}, np.pad(X, [[1, 0], [0, 1]], constant_values=7)),
    ("pad", [X, [[1, 0], [0, 1]]], {"i_args": [2], "t_args": [0.0]}, np.pad(X, [[1, 0], [0, 1]], "symmetric")),
    ("mirror_pad", [X[0], [2, 1]], {"i_args": [0]}, np.pad(X[0], [2, 1], "reflect")),
    ("flatten", [X, X[0]], {"i_args": [102]}, np.int16([0, 3, 1, 4, 2, 5, 0, 1, 2])),
    ("split", [X], {"i_args": [3, 1]}, np.split(X, 3, 1)),
    ("split", [np.array(1), X], {"i_args": [3]}, np.split(X, 3, 1)),
    ("split", [X, np.array(-1)], {"i_args": [3]}, np.split(X, 3, 1)),
    ("split_v", [X, [1, 2], np.array(1)], {}, np.split(X, [1], 1)),
    ("onehot", [f32([1.5, -1, np.nan])], {"i_args": [0, 2], "t_args": [5.0, 1.0]}, f32([[1, 1, 1], [5, 1, 1]])),
    ("onehot", [[1], np.array(2), f32(3), f32(4)], {"d_args": ["LONG"]}, np.int64([[4, 3]])),
    ("sequence_mask", [[2]], {"i_args": [1]}, np.array([[True, True]])),
    ("sequence_mask", [[1]], {"i_args": [2, 5]}, f32([[1, 0]])),
    ("sequence_mask", [[1], np.array(2)], {"i_args": [5]}, f32([[1, 0]])),
    ("sequence_mask", [[1], np.array(2)], {"d_args": ["FLOAT"]}, f32([[1, 0]])),
    ("where", [f32([0, np.nan, -0.0, 2])], {}, np.int64([[1], [3]])),
    ("dynamic_stitch", [[1], [0], X[:1], X[1:]], {}, X[::-1]),
    ("InvertPermutation", [f32([1, 2, 0])], {}, f32([2, 0, 1])),
]


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "expected"), DESCRIPTORS, ids=[each[0] for each in DESCRIPTORS]
)
def test_nd4js_descriptors_are_read_and_written(name, inputs, arguments, expected):
    op = ow.build(name, inputs, **arguments)
    descriptor = dict(op.descriptor)
    rebuilt = ow.build(descriptor.pop("name"), op.input_arguments, **descriptor)
    for each in op, rebuilt:
        for got, wanted in zip(outputs(each), expected if isinstance(expected, list) else [expected], strict=True):
            assert_same(got, wanted)


REFUSALS = [
    (ow.Fill([2, -1], 0), ow.InvalidArgument, "shape = [2, -1]"),
    (ow.Fill([2], [1, 2]), ow.ShapeMismatch, "value has shape [2]"),
    (ow.Eye(2, -1), ow.InvalidArgument, "columns = -1"),
    (ow.Eye(2, batch_shape=[-3]), ow.InvalidArgument, "batch_shape = [-3]"),
    (ow.SizeAt(X, 2), ow.InvalidArgument, "axis 2"),
    (ow.Size(ow.BroadcastTo(0, [HUGE, HUGE])), ow.DtypeMismatch, "int64 cannot hold"),
    (ow.BroadcastDynamicShape([2], [3]), ow.ShapeMismatch, "x of shape [2] and y of shape [3]"),
    (ow.LinSpace(0, 1, -1), ow.InvalidArgument, "num = -1"),
    (ow.Tile(X, [2]), ow.ShapeMismatch, "multiples = [2]"),
    (ow.Repeat(X, [1, -2]), ow.InvalidArgument, "repeats[1] = -2"),
    (ow.Repeat(X, [1, 2, 3]), ow.ShapeMismatch, "repeats has shape [3]"),
    (ow.Pad(X, [[0, 0], [0, -1]]), ow.InvalidArgument, "paddings[1, 1] = -1"),
    (ow.Pad(X, [1, 1]), ow.ShapeMismatch, "paddings has shape [2]"),
    (ow.Pad(X[0], [1, 1], 0.5), ow.DtypeMismatch, "value: 0.5"),
    (ow.Pad(X[0], [1, 1], mode=3), ow.InvalidArgument, "mode = 3"),
    (ow.MirrorPad(X[0], [3, 0]), ow.InvalidArgument, "paddings[0] = [3, 0]"),
    (ow.MirrorPad(X[0], [0, 4], True), ow.InvalidArgument, "paddings[0] = [0, 4]"),
    (ow.ReverseSequence(X, [1, 4]), ow.InvalidArgument, "lengths[1] = 4"),
    (ow.ReverseSequence(X, [1, 1], 0, 0), ow.InvalidArgument, "an axis twice"),
    (ow.Roll(X, [1, 2], [0]), ow.ShapeMismatch, "shifts has shape [2]"),
    (ow.Split(X, 2, 1), ow.ShapeMismatch, "size 3, which num = 2"),
    (ow.SplitV(X, [1, 1], 1), ow.ShapeMismatch, "sizes = [1, 1]"),
    (ow.SplitV(X, [4, -1], 1), ow.ShapeMismatch, "sizes = [4, -1]"),
    (ow.SplitV(X, [-1, -1], 1), ow.InvalidArgument, "sizes = [-1, -1]"),
    (ow.Flatten(X, order=0), ow.InvalidArgument, "order = 0"),
    (ow.MeshGrid(*[1] * 33), ow.InvalidArgument, "rank 33"),
    (ow.OneHot([0], -1), ow.InvalidArgument, "depth = -1"),
    (ow.OneHot([0], 1, on=300, dtype="int8"), ow.DtypeMismatch, "on: 300"),
    (ow.Where([True], [1]), ow.InvalidArgument, "y is missing"),
    (ow.Where([True] * 3, X, X), ow.ShapeMismatch, "condition of shape [3, 1]"),
    (ow.DynamicPartition(X, [0, 2], 2), ow.IndexOutOfRange, "partitions[1] = 2"),
    (ow.DynamicPartition(X, [0], 2), ow.ShapeMismatch, "data has shape [2, 3]"),
    (ow.DynamicStitch([[0, -1]], [X]), ow.IndexOutOfRange, "indices[0][1] = -1"),
    (ow.DynamicStitch([[0, 1]] * 2, [X, X[:, 1:]]), ow.ShapeMismatch, "a row of data[1] has shape [2]"),
    (ow.DynamicStitch([[0, 1]], [X, X]), ow.InvalidArgument, "1 indices and 2 data"),
    (ow.InvertPermutation([0, 2]), ow.IndexOutOfRange, "x[1] = 2"),
    (ow.InvertPermutation([0, 0.5]), ow.IndexOutOfRange, "x[1] = 0.5"),
    (ow.InvertPermutation([1, 1]), ow.InvalidArgument, "= 1, expected a value that occurs only once"),
    (ow.CompatSparseToDense([[0, 2]], [2, 2], [1]), ow.IndexOutOfRange, "indices[0, 1] = 2"),
    (ow.CompatSparseToDense([[0, 0, 0], [1, 1, 1]], [2, 2], [1, 2, 3]), ow.ShapeMismatch, "indices has shape [2, 3]"),
    (ow.CompatSparseToDense([[0, 0]], [2, 2], [1, 2]), ow.ShapeMismatch, "values of shape [2]"),
]
TOO_LARGE = [
    *(ow.Fill([HUGE], 0), ow.Eye(HUGE), ow.LinSpace(0, 1, HUGE), ow.MeshGrid(*[np.ones(1024)] * 4)),
    *(ow.Tile(X, [HUGE, 1]), ow.Repeat(X, HUGE), ow.Repeat([1] * 4, [2**62] * 4), ow.Pad([1], [0, HUGE])),
    *(ow.OneHot([0], HUGE), ow.SequenceMask([HUGE]), ow.DynamicStitch([[HUGE]], [[1]])),
    ow.CompatSparseToDense([[0]], [HUGE], [1]),
]
REFUSALS += [(op, ow.TooLarge, "max_memory_bytes") for op in TOO_LARGE]


@pytest.mark.parametrize(("op", "error", "words"), REFUSALS, ids=[each[0].op_name for each in REFUSALS])
def test_a_refusal_names_the_op_the_input_and_the_value(op, error, words):
    with pytest.raises(error, match=f"^{op.op_name}: .*{re.escape(words)}"):
        outputs(op)


def test_huge_counts_of_nothing_take_no_time():
    nothing = np.ones((0, 1))
    for op in ow.Tile(nothing, [1, HUGE]), ow.Repeat(nothing, HUGE, 1), ow.Eye(0, HUGE), ow.OneHot([], HUGE):
        assert ow.run(op).shape == (0, HUGE)
    assert ow.run(ow.SequenceMask([], HUGE)).shape == (0, HUGE)
    assert ow.run(ow.MirrorPad(np.ones((0, HUGE)), [[0, 0], [9, 0]])).shape == (0, HUGE + 9)


def test_the_highest_rank_works():
    x = np.arange(2).reshape([1] * 31 + [2])
    assert ow.run(ow.Tile(x, [1] * 31 + [2])).ravel().tolist() == [0, 1, 0, 1]
    assert ow.run(ow.MeshGrid(*range(32))[5]).ravel().tolist() == [5]
    assert ow.run(ow.Where(x)).tolist() == [[0] * 31 + [1]]


def test_extreme_integers_are_exact():
    most = np.uint64(2**64 - 1)
    assert ow.run(ow.Pad(np.uint64([1]), [1, 0], most)).tolist() == [most, 1]
    assert ow.run(ow.Fill([1], most)).tolist() == [most]
    x = np.arange(7.0)
    for shift in most, np.int64(-(2**63)):
        y = ow.Roll(x, shift)
        assert_same(ow.run(y), np.roll(x, int(shift) % 7))
        assert_same(ow.run(ow.grad(y, x, x)), np.roll(x, -int(shift) % 7))
    assert ow.run(ow.Repeat([1, 2], np.int8([127, 127]))).size == 254
    assert ow.run(ow.Pad([1], np.uint8([255, 255]))).size == 511
    assert ow.run(ow.OneHot(np.float16(2048), 2049))[-1] == 1


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_gradients_of_copies_are_summed_wide(dtype):
    x = np.ones(1, dtype)
    seed = np.array([2**15, *[2**-10] * 2**15], dtype)  # each small one alone is lost in the first
    for y in ow.Tile(x, [len(seed)]), ow.Repeat(x, len(seed)), ow.Pad(x[:0], [0, len(seed)], x), ow.Fill(seed.shape, x):
        assert_same(ow.run(ow.grad(y.named("y"), x, seed), backend="numpy"), np.array([2**15 + 32], dtype))


def test_sizes_that_inference_knows_reach_later_ops():
    x = ow.Placeholder("x", "float32", [None, 3])
    assert ow.Eye(ow.SizeAt(x, 1), ow.SizeAt(x, 0), [2]).infer()[0].shape == (2, 3, None)
    assert ow.Fill(ow.BroadcastDynamicShape(ow.ShapeOf(x), [4, 1, 1]), 0).infer()[0].shape == (4, None, 3)
    assert ow.Repeat([1, 2], ow.ShapeOf(x)).infer()[0].shape == (None,)
