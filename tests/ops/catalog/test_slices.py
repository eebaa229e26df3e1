import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, Slice, Spec, StridedSlice, run

X = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("name", "inputs", "i_args", "expected"),
    [
        ("slice", [], [1, 0, 2, 1, -1, 2], X[1:, :, 2:]),
        ("slice", [[1, 0, 2], [1, -1, 2]], [], X[1:, :, 2:]),
        ("strided_slice", [], [0, 0, 0, 0, 0, 0, 1, 2, 3, 1, 2], X[0:2, 1:3:2]),
        ("stridedslice", [[0, 1], [1, 3]], [0] * 5, X[:1, 1:3]),
        # The masks come in this order: begin, ellipsis, end, new axis, shrink.
        ("strided_slice", [[1, 1], [1, 2], [1, 1]], [1, 0, 2, 0, 0], X[:1, 1:]),
        ("strided_slice", [[9, 9, -1], [9, 9, 9], [1, 1, 1]], [0, 2, 0, 1, 4], X[None, ..., -1]),
        ("strided_slice", [[9], [9], [-1]], [-1, 0, -1, 0, 0], X[::-1]),
        ("strided_slice", [[0, 0], [0, 0], [1, 1]], [0, 1, 0, 3, 3], X[..., None]),
    ],
)
def test_nd4js_descriptors(name, inputs, i_args, expected):
    np.testing.assert_array_equal(run(ow.build(name, [X, *inputs], i_args=i_args)), expected, strict=True)


def test_fed_bounds_leave_open_only_the_sizes_that_they_set():
    begin = Placeholder("begin", "int32", [3])
    block, strided = Slice(X, begin, [1, -1, 2]), StridedSlice(X, begin, [2, 2, 2], begin_mask=1, shrink_axis_mask=4)
    assert block.infer() + strided.infer() == [Spec("int64", [1, None, 2]), Spec("int64", [2, None])]
    found = run([block, strided], feeds={"begin": [1, 1, 2]})
    assert [each.tolist() for each in found] == [X[1:, 1:, 2:].tolist(), X[:2, 1:2, 2].tolist()]


def test_a_small_slice_does_not_keep_its_input_in_memory():
    assert run(Slice(ow.Neg(X), [0, 0, 0], [1, 1, 4])).base is None


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (Slice(X, [0, 0], [1, 1]), ow.ShapeMismatch, r"begin has 2 value\(s\), expected one for each axis"),
        (Slice(X, [0, -1, 0], [1, 1, 1]), ow.IndexOutOfRange, r"begin\[1\] = -1 is negative"),
        (Slice(X, [0, 0, 0], [1, -2, 1]), ow.InvalidArgument, r"size\[1\] = -2"),
        (Slice(X, [0, 2, 0], [1, 2, 1]), ow.IndexOutOfRange, "passes the end of axis 1 of x, which has size 3"),
        (Slice(X, [3, 0, 0], [-1, 1, 1]), ow.IndexOutOfRange, "passes the end of axis 0"),
        (StridedSlice(X, [0], [1, 1]), ow.ShapeMismatch, "expected lists of one length"),
        (StridedSlice(X, [0, 0], [1, 1], ellipsis_mask=3), ow.InvalidArgument, "more than one bit"),
        (StridedSlice(X, [0] * 99, [1] * 99), ow.InvalidArgument, "begin has 99 values"),
        (StridedSlice(X, [-3], [0], shrink_axis_mask=1), ow.IndexOutOfRange, "index -3 is out of range for axis 0"),
    ],
)
def test_refusals(op, error, message):
    with pytest.raises(error, match=f"{op.op_name}: .*{message}"):
        run(op)
