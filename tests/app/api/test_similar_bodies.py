"""Bodies of equal length that follow one another each get their own answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire as ow
from tests.support.samples import assert_same
from tests.support.servers import MSGPACK, packed, unpacked


def outcome(run, op):
    try:
        return run(op)
    except ow.OpwireError as error:
        return error


GRAPHS = [
    lambda x, i: ow.Gather(x, i),
    lambda x, i: ow.Reshape(x, i),
    lambda x, i: ow.SegmentSum(ow.Gather(x, i), i),
    lambda x, i: ow.ScatterNd(i[:, None], x[:2], ow.Add(i[:1], 1)),
    lambda x, i: ow.Select(i > 1, x[:2], x[2:4]),
    lambda x, i: ow.Unique(i)[0],
    lambda x, i: ow.grad(ow.Gather(table := x.reshape(2, 3), i[:1], np.array(i[1] % 2)), table),
    lambda x, i: ow.UnsortedSegmentSum(x[:2], i, i[:1]),
]


@pytest.mark.parametrize("graph", GRAPHS)
@given(runs=st.lists(st.tuples(st.integers(-1, 6), st.integers(-1, 6)), min_size=2, max_size=4))
def test_each_run_has_its_own_result_or_error(client, graph, runs):
    for number, indices in enumerate(runs):
        op = graph(np.arange(6.0) + number, np.array(indices))
        ours, expected = outcome(client.run, op), outcome(ow.run, op)
        if isinstance(expected, ow.OpwireError):
            assert (ours.code, str(ours)) == (expected.code, str(expected))
        else:
            assert_same(ours, expected)


def test_bools_and_swapped_bytes_are_read_each_time(server):
    for flags, x in (b"\1\0", [1, 2]), (b"\xff\0", [3, 4]), (b"\0\2", [5, 6]):
        swapped = {b"nd": True, b"type": ">i4", b"shape": [2], b"data": np.array(x, ">i4").tobytes()}
        body = {
            "condition": {"dtype": "bool", "shape": [2], "data": flags},
            "x": swapped,
            "y": packed(np.int32([0, 0])),
        }
        (result,) = server.ask("/ops/select", body, MSGPACK)["outputs"]
        assert unpacked(result).tolist() == [value if flag else 0 for flag, value in zip(flags, x, strict=True)]


def test_a_repeat_sees_the_store_as_it_is_now(client):
    ids, feeds = ow.Placeholder("ids", "int64", [None]), {"ids": np.array([-1])}
    rows = ow.Gather(ow.Stored("repeated"), ids)
    for table in (np.arange(3), np.arange(3) + 5, np.ones((4, 2), np.float32)):
        client.put("repeated", table)
        for sign in (1, -1):
            client.put_graph("repeated", {"rows": rows * sign})
            for _ in range(2):
                assert_same(client.run_graph("repeated", feeds)["rows"], table[-1:] * sign)
                assert_same(client.run(rows, feeds=feeds), table[-1:])
    client.delete("repeated")
    with pytest.raises(ow.NotFound):
        client.run(rows, feeds=feeds)
    client.delete_graph("repeated")
