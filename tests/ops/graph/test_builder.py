"""Ops from ND4J's descriptors."""

import numpy as np
import pytest

import opwire as ow
from opwire import run

X = np.array([1.0, 2.0], np.float32)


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


def test_an_empty_list_of_axes_survives_its_descriptor():
    op = ow.ExpandDims(np.ones(2), axes=())
    assert ow.build("expand_dims", op.input_arguments, i_args=op.i_args).infer() == op.infer()
