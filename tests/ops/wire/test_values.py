"""Both decoders against the standard library's and msgpack's encoders, and against each other."""

import json
import math

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opwire
from opwire_ops.memory import Budget, Lease
from opwire_ops.untyped import from_python
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Allowance
from opwire_ops.wire.writing import to_json, to_msgpack
from tests.support.samples import assert_same
from tests.support.servers import unpacked

ARRAYS = arrays.arrays(
    st.sampled_from(["bool", "int8", "int64", "uint64", "float16", "float32", "float64"]),
    arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
)
TREES = st.recursive(st.integers(0, 3), lambda inner: st.lists(inner, max_size=3), max_leaves=12)


def value_of(reader, body):
    return reader.root(memoryview(body), Allowance(2**30, Lease(Budget(2**32))))


@pytest.fixture(params=["compact", "indented", "msgpack"])
def read(request):
    if request.param == "msgpack":
        return lambda value: read_tensor(value_of(MsgpackValue, msgpack.packb(value)))
    indent = 1 if request.param == "indented" else None
    return lambda value: read_tensor(value_of(JsonValue, json.dumps(value, indent=indent).encode()))


@given(ARRAYS)
def test_flat_and_nested_lists(read, array):
    for data in (array.tolist(), array.ravel().tolist()):
        assert_same(read({"dtype": array.dtype.name, "shape": array.shape, "data": data}), array)


@settings(max_examples=400)
@given(TREES)
def test_a_list_is_regular_exactly_when_numpy_says_so(read, tree):
    try:
        expected = np.array(tree, np.int64)
    except ValueError:
        for reader in (read, from_python):
            with pytest.raises(opwire.ShapeMismatch, match="ragged"):
                reader(tree)
    else:
        assert_same(read(tree).typed("int64"), expected)
        assert_same(from_python(tree).typed("int64"), expected)


@pytest.mark.parametrize("shape", [(100_000,), (50_000, 2), (2, 3, 20_000), (30_000, 0)])
def test_lists_of_many_blocks(read, shape):
    array = np.arange(math.prod(shape)).reshape(shape) + 2**60
    assert_same(read(array.tolist()).typed("int64"), array)
    with pytest.raises(opwire.ShapeMismatch):
        read([*array.tolist(), [[[[1]]]]])


@pytest.mark.parametrize(
    ("tree", "shape"),
    [([1, 2, [3, 4]], "3"), ([[1, 2], [3], [4]], "3, 2"), ([[1, 2], 3, 4], "3, 2"), ([[], [1]], "2, 0")],
)
def test_a_ragged_list_says_what_its_first_items_promised(read, tree, shape):
    with pytest.raises(opwire.ShapeMismatch, match=rf"expected shape \[{shape}\]"):
        read(tree)


def test_negative_zero_without_a_point_keeps_its_sign():
    def signs(text):
        return np.signbit(read_tensor(value_of(JsonValue, text)).typed("float32")).tolist()

    assert signs(b"[-0, -0, 0, 1e-0, -0]") == [True, True, False, False, True]
    assert signs(b"-0") is True


def test_the_kind_of_a_list_is_that_of_all_its_blocks(read):
    start = [1] * 100_000
    assert read([*start, 0.5]).written == "float64"
    assert read([*start, 2**64 - 1]).typed("uint64")[-1] == 2**64 - 1
    with pytest.raises(opwire.DtypeMismatch):
        read([True] * 100_000 + [1])


def test_non_finite_values_in_both_spellings(read):
    got = read([[math.nan, math.inf, -math.inf], ["NaN", "Infinity", "-Infinity"]]).typed("float32")
    assert_same(got, np.array([[math.nan, math.inf, -math.inf]] * 2, np.float32))


@given(st.lists(st.sampled_from(["NaN", "-Infinity", '"', "\\", " ", ","]), max_size=6).map("".join))
def test_bare_spellings_leave_strings_alone(text):
    items = value_of(JsonValue, json.dumps([text, math.nan, text, -math.inf, text]).encode()).scalars(5)
    assert items == [text, "NaN", text, "-Infinity", text]


@pytest.mark.parametrize("item", [None, "1", "a],[b", "x" * 100, {}, {"a": 1}])
def test_only_numbers_may_be_in_a_list(read, item):
    with pytest.raises(opwire.DtypeMismatch, match="expected a number"):
        read([1, item])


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


@given(st.lists(ARRAYS, max_size=3))
def test_what_is_written_is_read_back_by_other_libraries(tensors):
    for write, parse in (to_msgpack, msgpack.unpackb), (to_json, json.loads):
        body = parse(b"".join(write("outputs", tensors, {"backend": "numpy"})))
        assert body["backend"] == "numpy"
        for tensor, array in zip(body["outputs"], tensors, strict=True):
            assert_same(unpacked(tensor), array)


@pytest.mark.parametrize("odd", range(8))
def test_large_arrays_are_written_in_place_and_aligned(odd):
    array = np.ones(10_000)
    *before, piece, _ = to_msgpack("outputs", [np.ones(odd, np.int8), array], {"backend": "numpy"})
    assert np.shares_memory(np.asarray(piece), array)
    assert sum(map(len, before)) % 8 == 0


def _read_json(text):
    try:
        return read_tensor(value_of(JsonValue, text)).values.tobytes()
    except opwire.OpwireError as error:
        return str(error)


@given(st.recursive(st.integers(0, 30) | st.floats(), lambda inner: st.lists(inner, max_size=3)), st.integers(1, 9))
def test_where_json_is_cut_into_blocks_changes_nothing(tree, block):
    whole = _read_json(text := json.dumps(tree).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("opwire_ops.wire.json_values._BLOCK", block)
        assert _read_json(text) == whole
