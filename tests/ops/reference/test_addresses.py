"""Indices that are out of range, narrow or into nothing, in every family that takes them."""

import numpy as np
import pytest

import opwire


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (opwire.GatherNd(np.ones((5, 2)), [[0], [1], [7]]), r"indices\[2, 0\] = 7 .* axis 0 of size 5"),
        (opwire.GatherNd(np.ones((5, 2)), [[0, -3], [9, 0]]), r"indices\[0, 1\] = -3 .* axis 1 of size 2"),
        (opwire.GatherNd(np.ones((1, 2)), [[2]], 1, check_indices=False), "axis 1 of size 2"),
        (opwire.GatherNd(np.ones((3, 0)), [[3]]), "axis 0 of size 3"),
        (opwire.Gather(np.ones((0, 2)), [5], axis=1), "axis 1 of size 2"),
        (opwire.Gather(np.ones(0), 0), "indices = 0 .* size 0"),
        (opwire.Gather(np.ones(3), np.array([2**64 - 1], np.uint64)), str(2**64 - 1)),
        (opwire.Gather(np.ones(3), [2**63]), str(2**63)),
        (opwire.Gather(np.ones(3), [1e30]), "1e.30"),
        (opwire.Gather(np.ones(3), [-(2**63)]), str(-(2**63))),
        (opwire.ScatterNd([[2**62, 0]], [1.0], [4, 4]), "axis 0 of size 4"),
        (opwire.ScatterNd([[0]], [1.0], [0]), "size 0"),
        (opwire.ScatterUpdate(np.ones((2, 0)), [2], np.ones((1, 0))), "size 2"),
        (opwire.ScatterUpdate([1.0], [-2], [1.0]), "size 1"),
        (opwire.UnsortedSegmentSum([1.0], [0], 0), r"segment_ids\[0\] = 0 .* 0 segment"),
        (opwire.UnsortedSegmentSum([1.0], np.array([2**63], np.uint64), 2), str(2**63)),
        (opwire.UnsortedSegmentMeanBp([1.0], [1], [1.0], 1), r"segment_ids\[0\] = 1"),
    ],
    ids=repr,
)
def test_indices_are_always_checked(op, message, backend):
    with pytest.raises(opwire.IndexOutOfRange, match=f"^{op.op_name}: .*{message}"):
        opwire.run(op, backend=backend)


def test_narrow_indices_reach_far_offsets(backend):
    table = np.arange(200 * 200).reshape(200, 200)
    assert opwire.run(opwire.GatherNd(table, np.array([-1, -128], np.int8)), backend=backend) == table[-1, -128]
    assert opwire.run(opwire.GatherNd(table, np.array([199, 199], np.uint8)), backend=backend) == table[199, 199]


def test_huge_empty_tensors_cost_nothing(backend):
    huge = 2**40
    cases = [
        (opwire.UnsortedSegmentSqrtN(np.ones((2, 0)), [0, 1], huge), (huge, 0)),
        (opwire.GatherNd(np.ones(0), np.ones((huge, 0), int)), (huge, 0)),
        (opwire.ScatterNd(np.ones((huge, 0), int), np.ones((huge, 0)), [0]), (0,)),
        (opwire.SegmentMean(np.ones((1, 0)), [huge - 1]), (huge, 0)),
        (opwire.UnsortedSegmentSum(opwire.Gather(np.ones((1, 0)), [0]), [0], huge), (huge, 0)),
    ]
    for op, shape in cases:
        assert opwire.run(op, backend=backend).shape == shape
    with pytest.raises(opwire.InvalidArgument, match="is empty, but"):
        opwire.run(opwire.ScatterNd(np.ones((0, 3), int), np.ones(0), [0, 2**62, 2**62]), backend=backend)
