"""Our encoders, against other libraries' decoders."""

import json

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwire_ops.wire.writing import to_json, to_msgpack
from tests.ops.wire.bodies import ARRAYS
from tests.support.samples import assert_same
from tests.support.servers import unpacked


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
