"""Each wire form of a tensor."""

import msgpack
import numpy as np
import pytest
from hypothesis import given

import opwire
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.tensors import read_tensor
from tests.ops.wire.bodies import ARRAYS, value_of
from tests.support.samples import assert_same


@given(ARRAYS)
def test_flat_and_nested_lists(read, array):
    for data in (array.tolist(), array.ravel().tolist()):
        assert_same(read({"dtype": array.dtype.name, "shape": array.shape, "data": data}), array)


@pytest.mark.parametrize(
    ("tensor", "error"),
    [
        ({"dtype": "int8", "shape": [3], "data": [1, 2]}, opwire.ShapeMismatch),
        ({"dtype": "int8", "shape": [2, 1], "data": [[1, 2]]}, opwire.ShapeMismatch),
        ({"dtype": "int8", "shape": [2**40, 2**40], "data": []}, opwire.ShapeMismatch),
        ({"dtype": "int8", "shape": [0, 2**40, 2**40], "data": []}, opwire.InvalidArgument),
        ({"dtype": "int8", "shape": [-1], "data": [1]}, opwire.InvalidArgument),
        ({"dtype": "int8", "shape": [None], "data": [1]}, opwire.InvalidArgument),
        ({"dtype": "int8", "shape": ["1"], "data": [1]}, opwire.InvalidArgument),
        ({"dtype": "int8", "shape": [1] * 33, "data": [1]}, opwire.InvalidArgument),
        ({"dtype": "int8", "data": [300]}, opwire.DtypeMismatch),
        ({"dtype": "bool", "data": [2]}, opwire.DtypeMismatch),
        ({"dtype": "object", "data": [1]}, opwire.InvalidArgument),
        ({"data": [1]}, opwire.InvalidArgument),
    ],
)
def test_bad_tensors(read, tensor, error):
    with pytest.raises(error):
        read(tensor)


def test_bin_is_read_in_place():
    body = bytearray(msgpack.packb({"dtype": "float32", "shape": [2], "data": np.float32([1, 2]).tobytes()}))
    tensor = read_tensor(value_of(MsgpackValue, body))
    assert tensor.tolist() == [1, 2]
    assert np.shares_memory(tensor, np.frombuffer(body, np.uint8))


def test_msgpack_numpy_maps_are_read_if_numeric():
    def read(**fields):
        return read_tensor(value_of(MsgpackValue, msgpack.packb({name.encode(): x for name, x in fields.items()})))

    assert read(nd=True, type=">i2", kind=b"", shape=[2], data=b"\0\1\1\0").tolist() == [1, 256]
    assert read(nd=False, type="|b1", data=b"\xff").view(np.uint8).tolist() == 1
    for code in ("|O", "<U1", "<c8", [["", "|O"]]):
        with pytest.raises(opwire.DtypeMismatch, match="numeric"):
            read(nd=True, type=code, kind=b"O", shape=[1], data=b"\x80\x04N.")
