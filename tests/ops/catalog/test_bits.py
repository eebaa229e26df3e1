"""The bit ops against Python's integers and `struct`."""

import struct

import numpy as np
import pytest

import opwire as ow
from opwire import run
from opwire_ops.core import dtypes
from tests.support.samples import assert_same, wrapped


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_a_shift_by_any_count(dtype):
    low, high = dtypes.finite_range(dtype)
    values, counts = [low, low + 5, 1, high], [*range(66), low, high]
    x, y = np.array(values, dtype)[:, None], np.array(counts, dtype)
    places = [count if 0 <= count < 64 else 64 for count in counts]
    assert_same(run(ow.ShiftBits(x, y)), wrapped([[value << n for n in places] for value in values], dtype))
    assert_same(run(ow.RshiftBits(x, y)), wrapped([[value >> n for n in places] for value in values], dtype))


def test_toggle_bits_keeps_each_inputs_dtype_and_shape():
    flipped = run(list(ow.build("toggle_bits", [np.uint8([1]), np.array(True), []])))
    for got, expected in zip(flipped, [np.uint8([254]), np.array(False), np.int64([])], strict=True):
        assert_same(got, expected)


def test_bitcast_takes_nd4js_code_and_loses_no_bit():
    assert run(ow.build("BitCast", [np.float32(-1.5)], i_args=[9])) == struct.unpack("i", struct.pack("f", -1.5))[0]
    x = np.random.default_rng(0).integers(2**64, size=(3, 2), dtype=np.uint64)
    for dtype in dtypes.NUMBERS:
        assert_same(run(ow.BitCast(ow.BitCast(x, dtype), "uint64")), x)


def test_bitcast_refuses_what_makes_no_value():
    with pytest.raises(ow.InvalidArgument, match="bitcast: dtype = 'bool'"):
        run(ow.BitCast(np.uint8(2), "bool"))
    for x in np.uint8(1), np.uint8([1, 2, 3]):
        with pytest.raises(ow.ShapeMismatch, match=r"bitcast: x has shape .* the 4 uint8 values that make one int32"):
            run(ow.BitCast(x, "int32"))
    with pytest.raises(ow.ShapeMismatch, match=r"x has shape \[3\]"):
        run(ow.BitCast(ow.Placeholder("x", "uint8", [None]), "int32"), feeds={"x": [1, 2, 3]})
