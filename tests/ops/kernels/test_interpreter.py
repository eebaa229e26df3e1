"""Each operation of the interpreter against its op's NumPy function, and the broadcasting of its inputs."""

import platform

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opwire as ow
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.graph import registry
from opwire_ops.kernels.programs import BLOCK, Code

OPS = [op for op in registry.all_ops() if issubclass(op, Interpreted) and op is not ow.Cast]
ARGUMENTS = {ow.Relu: {"cutoff": 0.1}, ow.Relu6: {"cutoff": -0.3}, ow.Elu: {"alpha": -0.7}, ow.Lrelu: {"alpha": 0.0}}


def numbers(dtype):
    """The special values, the edges of overflow and underflow, everyday values, and random bits."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 88.72, 88.73, 103.9, 104, 710, 801]
    bits = np.frombuffer(random.bytes(4000 * info.bits // 8), dtype)
    sizes = np.concatenate([edges, random.uniform(0, 5, 3000), random.uniform(0, 110, 1000)]).astype(dtype)
    return np.concatenate([sizes, -sizes, bits])


def on_both_backends(op):
    return ow.run(op, backend="numba"), ow.run(op, backend="numpy")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.op_name)
def test_an_operation_gives_what_numpy_gives(op, dtype):
    x = numbers(dtype)
    inputs = [x, np.random.default_rng(1).permutation(x)] if "y" in op._fields else [x]
    for arguments in {}, ARGUMENTS.get(op, {}):
        got, expected = on_both_backends(op(*inputs, **arguments))
        np.testing.assert_array_equal(got, expected, strict=True)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="NumPy's choice depends on the processor")
@pytest.mark.parametrize("op", [ow.Maximum, ow.Minimum])
def test_a_tie_of_zeros_has_the_sign_that_numpy_gives(op):
    got, expected = on_both_backends(op(np.float32([0.0, -0.0]), np.float32([-0.0, 0.0])))
    assert got.tobytes() == expected.tobytes()


def test_every_code_is_tested():
    assert {op(**op.examples[0].fields)._operation().code for op in OPS} == set(Code) - {Code.CAST, Code.ROW_SUM}


@pytest.mark.parametrize(("source", "target"), [("float32", "float64"), ("float64", "float32")])
def test_a_cast_gives_what_numpy_gives(source, target):
    np.testing.assert_array_equal(*on_both_backends(ow.Cast(numbers(source), target)), strict=True)


@given(arrays.mutually_broadcastable_shapes(num_shapes=3, max_dims=5, max_side=7), st.sampled_from(["f4", "f8"]))
def test_inputs_broadcast(shapes, dtype):
    random = np.random.default_rng(0)
    x, y, z = (np.asarray(random.random(shape), dtype) for shape in shapes.input_shapes)
    np.testing.assert_array_equal(ow.run(ow.Subtract(x, y) * z, backend="numba"), (x - y) * z, strict=True)


@pytest.mark.parametrize("width", [1, 3, BLOCK - 1, BLOCK, BLOCK + 1, 70_001])
def test_blocks_and_threads_leave_no_seams(width, thread_count):
    thread_count(3)
    random, height = np.random.default_rng(0), 150_000 // width
    x, row, column, one = (random.random(shape, np.float32) for shape in ((2, height, width), width, (height, 1), 1))
    np.testing.assert_array_equal(ow.run((ow.Add(x, row) * column - one) / x), ((x + row) * column - one) / x)
