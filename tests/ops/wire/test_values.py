"""Both decoders against the standard library's and msgpack's encoders, and against each other."""

import json
import math
import re

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opwire
from opwire_ops.core.untyped import from_python
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue, is_all_binary_but
from opwire_ops.wire.tensors import read_tensor
from tests.ops.wire.bodies import value_of
from tests.support.samples import assert_same

TREES = st.recursive(st.integers(0, 3), lambda inner: st.lists(inner, max_size=3), max_leaves=12)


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


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"// a note\n[1]", r"invalid character (byte 0), near '// a note\n[1]'"),
        (b"```json\n[1]\n```", "near '```json"),
        (b"[" + b"1, " * 99 + b"nan]", "1, 1, nan]'"),
        (b"{'x': 1}", "near \"{'x': 1}\""),
        (b"[NaN, 1,]", "trailing comma in array"),
        ("[1]".encode("utf-16-le"), r"in UTF-8: invalid character (byte 1), near '[\x001\x00]\x00'"),
        (b"[1", "truncated"),
    ],
)
def test_a_syntax_error_shows_its_cause(body, words):
    with pytest.raises(opwire.Malformed, match=re.escape(words)):
        value_of(JsonValue, body)


@pytest.mark.parametrize("reader", [JsonValue, MsgpackValue])
def test_an_empty_body_is_called_empty(reader):
    with pytest.raises(opwire.Malformed, match=f"it is empty, expected {reader.format}"):
        value_of(reader, b"")


PLAIN = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.just("x" * 70_000)


@given(st.lists(PLAIN | st.lists(PLAIN, max_size=20), max_size=20), st.sampled_from([0, 200, 300, 70_000]))
def test_the_bytes_outside_bin_values_are_counted_exactly(others, size):
    body = memoryview(msgpack.packb([b"\xdd" * size, *others, {"a": b"\xc6" * size}]))
    outside = len(body) - 2 * size
    assert is_all_binary_but(outside, body)
    assert not is_all_binary_but(outside - 1, body)
