import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, Spec, run


def test_inference_carries_unknown_dimensions_through_a_graph():
    rows = ow.GatherNd(Placeholder("table", "float32", (10**9, 64)), Placeholder("ids", "int64", (None, 1)))
    bags = Placeholder("bags", "int32", [None])
    assert ow.UnsortedSegmentSqrtN(rows, bags, 32).infer() == [Spec("float32", (32, 64))]
    assert ow.SegmentSum(rows, bags).infer() == [Spec("float32", (None, 64))]
    assert ow.BroadcastTo(1, ow.ShapeOf(rows)).infer() == [Spec("int64", (None, 64))]
    assert ow.Neg(np.broadcast_to(np.float32(1), (10**6, 10**6))).infer() == [Spec("float32", (10**6, 10**6))]
    with pytest.raises(ow.InvalidArgument, match="sets the rank"):
        ow.Reshape(rows, bags).infer()


def test_a_computed_shape_is_checked_when_it_is_known():
    distinct, positions = ow.Unique([7, 3, 7])
    count = ow.Gather(ow.ShapeOf(distinct), 0)
    assert run(ow.UnsortedSegmentSum([1, 2, 4], positions, count)).tolist() == [5, 2]
    with pytest.raises(ow.ShapeMismatch, match="add"):
        run(distinct + np.arange(3))
    with pytest.raises(ow.TooLarge, match="max_memory_bytes"):
        run(ow.Range(0, count * 2**50))
