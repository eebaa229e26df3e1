"""Stored tensors and saved graphs through both clients, against a real server."""

import tracemalloc
import uuid
from functools import partial

import httpx
import numpy as np
import pytest

import opwire as ow
from opwire_ops.core import dtypes
from tests.support.samples import assert_same

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
WIDE = np.arange(600_000, dtype=np.float32).reshape(600, 1000)  # several blocks of an upload
IDS = ow.Placeholder("ids", "int64", [None, 1])
NOWHERE = httpx.MockTransport(lambda request: pytest.fail(f"{request} was sent"))


@pytest.fixture
def client(server, connect):
    with connect(server.url) as connected:
        yield connected


@pytest.fixture
def name():
    return f"t.{uuid.uuid4().hex}"


def named(entries, name):
    return [entry for entry in entries if entry["name"] == name]


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_dtype_comes_back(client, name, dtype):
    array = TABLE.astype(dtypes.NUMPY[dtype])
    stored = client.put(name, array)
    assert (stored, stored.spec) == (ow.Stored(name), ow.Spec(dtype, (4, 3)))
    assert_same(got := client.get(stored), array)
    assert got.flags.writeable
    assert got.flags.aligned


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(WIDE.T, id="Fortran"),
        pytest.param(WIDE[::-1, ::2], id="strided"),
        pytest.param(WIDE.astype(">f8"), id="big-endian"),
        pytest.param(WIDE.astype(dtypes.NUMPY["bfloat16"]).T, id="Fortran bfloat16"),
        pytest.param(np.broadcast_to(WIDE[0], (600, 1000)), id="broadcast"),
        pytest.param(np.frombuffer(b"\0" + TABLE.tobytes(), np.float32, offset=1), id="misaligned"),
        pytest.param(WIDE[:0], id="empty"),
        pytest.param(np.float16(1.5), id="scalar"),
        pytest.param([[1, 2]], id="integers"),
        pytest.param([0.5, 2], id="floats"),
    ],
)
def test_every_layout_comes_back(client, name, data):
    client.put(name, data)
    expected = np.asarray(data)
    assert_same(client.get(name), expected.astype(expected.dtype.newbyteorder("=")))


def test_a_memory_map_is_sent_without_a_whole_copy(client, name, tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "big.npy", "w+", ">f4", (2048, 4096))
    mapped[:, 6] = np.arange(2048)
    client.tensors()  # whatever a first call imports
    tracemalloc.start()
    try:
        stored = client.put(name, mapped[:, ::2].T)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2**20  # of 16 MiB
    assert client.run(ow.Gather(stored, 3)).tolist() == list(range(2048))
    client.delete(stored)


def test_listing_and_deleting(client, name):
    stored = client.put(name, TABLE)
    assert named(client.tensors(), name) == [{"name": name, "dtype": "float32", "shape": [4, 3], "bytes": 48}]
    assert client.delete(stored) is None
    assert not named(client.tensors(), name)
    for method in (client.get, client.delete, client.run_graph, client.delete_graph):
        with pytest.raises(ow.NotFound, match=name):
            method(name)


def test_into(client, name):
    table = client.put(name, TABLE)
    written = client.run(ow.ScatterNdAdd(table, [[1]], [[1, 1, 1]]), into=table)
    assert (written, written.spec) == (table, table.spec)
    assert client.get(name)[1].tolist() == [4, 5, 6]
    out = np.empty((4, 1), np.int64)
    values, indices = client.run(ow.TopK(table, 1), into=[f"{name}-top", None], out=[None, out])
    assert (values.name, values.shape, indices is out) == (f"{name}-top", (4, 1), True)
    before, doubled = client.run([table, table * 2], into=[None, name])
    assert_same(client.get(doubled), 2 * before)


def test_gradients_through_a_tensor_known_only_by_name(client, name):
    client.put(name, TABLE)
    rows = ow.GatherNd(table := ow.Stored(name), IDS)
    gradients = ow.grad(rows * rows, [rows, table])
    assert client.infer(gradients) == [ow.Spec("float32", [None, 3]), ow.Spec("float32", [4, 3])]
    of_rows, of_table = client.run(gradients, feeds={IDS: [[1], [1]]})
    assert_same(of_rows, 2 * TABLE[[1, 1]])
    assert_same(of_table, TABLE * np.float32([[0], [4], [0], [0]]))
    client.put_graph(name, {"slope": gradients[1]})
    client.put(name, grown := np.vstack([TABLE, TABLE]))
    assert_same(client.run_graph(name, {IDS: np.arange(8)[:, None]})["slope"], 2 * grown)


@pytest.mark.parametrize("wrong", [np.zeros((2, 1), np.int32), np.zeros((2, 2), np.int64), np.zeros(2, np.int64)])
def test_a_stored_feed_that_does_not_fit_fails_as_its_data_would(client, name, wrong):
    negated = -IDS
    with pytest.raises((ow.DtypeMismatch, ow.ShapeMismatch), match=r"^placeholder 'ids': its feed") as here:
        ow.run(negated, feeds={"ids": wrong})
    stale = client.put(name, [[0]])
    client.put(name, wrong)
    client.put_graph(name, {"y": negated})
    for call in (partial(client.run, negated), partial(client.infer, negated), partial(client.run_graph, name)):
        for feed in (ow.Stored(name), stale):
            with pytest.raises(here.type) as there:
                call(feeds={"ids": feed})
            assert str(there.value) == str(here.value)


def test_a_stored_feed_is_not_the_same_variable_as_its_tensor(client, name):
    client.put(name, [2.0, 3.0])
    x, stored = ow.Placeholder("x", "float64", [None]), ow.Stored(name)
    slope, feeds = ow.grad(x * stored, x), {x: stored, "spare": ow.Stored("absent")}
    assert client.run(slope, feeds=feeds).tolist() == [2, 3]
    assert client.infer(-x, feeds=feeds) == [ow.Spec("float64", [2])]
    with pytest.raises(ow.InvalidArgument, match="is on a server"):
        ow.run(-x, feeds=feeds)


def test_a_saved_graph(client, name):
    rows = ow.GatherNd(client.put(name, TABLE), IDS)
    entry = client.put_graph(name, {"rows": rows, "total": ow.ReduceSum(rows * np.float32(2))})
    assert entry == {
        "name": name,
        "inputs": {"ids": {"dtype": "int64", "shape": [None, 1]}},
        "outputs": ["rows", "total"],
    }
    assert named(client.graphs(), name) == [entry]
    results = client.run_graph(name, {"ids": [[3]]}, backend="numpy")
    assert {output: array.tolist() for output, array in results.items()} == {"rows": [[9, 10, 11]], "total": 60}
    for into in ({"total": f"{name}-total"}, [None, f"{name}-total"]):
        results = client.run_graph(name, {"ids": client.put(f"{name}-ids", [[0]])}, into=into)
        assert (results["rows"].tolist(), client.get(results["total"])) == ([[0, 1, 2]], 6)
        client.delete(results["total"])
    client.delete_graph(name)
    assert not named(client.graphs(), name)


def test_a_saved_graph_that_writes(client, name):
    counts = client.put(name, [0, 0, 0])
    client.put_graph(name, {"counts": ow.ScatterNdAdd(counts, IDS, [1])}, into=counts)
    for ids in ([[2]], [[0]], [[2]]):
        assert client.run_graph(name, {"ids": ids}) == {"counts": counts}
    assert client.get(counts).tolist() == [1, 0, 2]


def test_any_tensor_may_be_an_output_under_any_name(client, name):
    x = ow.Placeholder("x", "float32", [None])
    top = ow.TopK(ow.Neg(x).named("second"), 1)
    outputs = {"neg": top[0], "second": top[1], "again": top[0], "x": x, "echo": x, "input": client.put(name, [7])}
    assert client.put_graph(name, outputs)["outputs"] == list(outputs)
    results = {output: array.tolist() for output, array in client.run_graph(name, {"x": [3, 2]}).items()}
    assert results == {"neg": [-2], "second": [1], "again": [-2], "x": [3, 2], "echo": [3, 2], "input": [7]}


@pytest.mark.parametrize("bad", ["../x", ".hidden", "a/b", "a?b", "a\r\nb", "", "x" * 129, None, 3])
def test_a_bad_name_never_reaches_a_path(bad):
    with ow.Client(transport=NOWHERE) as client:
        for method in (client.get, client.delete, client.run_graph, client.delete_graph):
            with pytest.raises(ow.InvalidArgument, match="cannot name"):
                method(bad)
        for method, argument in ((client.put, TABLE), (client.put_graph, {"y": IDS})):
            with pytest.raises(ow.InvalidArgument, match="cannot name"):
                method(bad, argument)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.put("a", np.array([{}])), "dtype object"),
        (lambda client: client.put("a", ow.Neg(TABLE)), "expected data"),
        (lambda client: client.put("a", np.broadcast_to(dtypes.NUMPY["bfloat16"].type(0), 2**31)), "4 GiB"),
        (lambda client: client.run(ow.TopK(TABLE, 1), into="a"), "one for each of 2"),
        (lambda client: client.run(ow.Neg(TABLE), into="../a"), "into: '../a' cannot name"),
        (lambda client: client.run(ow.Neg(TABLE), into={"y": "a"}), "got a mapping"),
        (lambda client: client.run(ow.Neg(TABLE), into="a", out=TABLE.copy()), "not to both"),
        (lambda client: client.put_graph("a", {}), "one or more"),
        (lambda client: client.put_graph("a", [IDS]), "one or more"),
        (lambda client: client.put_graph("a", {"y": TABLE}), "expected an op"),
        (lambda client: client.put_graph("a", {"y": ow.TopK(TABLE, 1)}), r"pick one with op\[i\]"),
        (lambda client: client.put_graph("a", {"ids": -IDS}), "for a placeholder and for an output"),
        (lambda client: client.run_graph("a", [1]), "feeds must map"),
        (lambda client: client.run_graph("a", {"x": [[1], []]}), "placeholder 'x': the list is ragged"),
    ],
)
def test_what_is_refused_before_it_is_sent(call, message):
    with ow.Client(transport=NOWHERE) as client, pytest.raises(ow.OpwireError, match=message):
        call(client)
