"""Tables through both clients, against a real server."""

import asyncio
import inspect
import pickle
import tracemalloc
import uuid

import httpx
import msgpack
import numpy as np
import pandas as pd
import pytest

import opwire as ow
from opwire_ops.core import dtypes
from tests.client.puppet import Puppet, answer, reply
from tests.support.samples import assert_same

ROWS = np.array([[1, 0], [0, 2], [3, 3]], np.float32)


@pytest.fixture
def client(server, connect):
    with connect(server.url) as connected:
        yield connected


@pytest.fixture
def name():
    return f"t.{uuid.uuid4().hex}"


@pytest.fixture
def table(client, name):
    table = client.create_table(name, 2, init=ow.Zeros(), optimizer=ow.SGD(lr=0.5))
    assert table.upsert([5, -1, 2**40], ROWS) == 3
    yield table
    client.delete_table(name)


def test_a_table_is_created_found_listed_and_deleted(client, name):
    arguments = {"dtype": np.float16, "init": ow.Uniform(-1, 1, seed=3), "optimizer": ow.Adam(0.1, (0.5, 0.6))}
    client.create_table(name, 4, **arguments).step([7], np.ones((1, 4)))
    for found in client.table(name), client.create_table(name, 4, exist_ok=True, **arguments):
        assert (found.name, found.dim, found.dtype, found.size()) == (name, 4, "float16", 1)
        assert (found.init, found.optimizer) == (arguments["init"], arguments["optimizer"])
    (entry,) = (entry for entry in client.tables() if entry["name"] == name)
    assert (entry["size"], entry["steps"], entry["optimizer"]["name"]) == (1, 1, "adam")
    with pytest.raises(ow.AlreadyExists):
        client.create_table(name, 4, **arguments)
    with pytest.raises(ow.AlreadyExists, match="dim"):
        client.create_table(name, 5, exist_ok=True, **arguments)
    client.delete_table(name)
    for call in found.size, found.export, lambda: client.table(name), lambda: client.delete_table(name):
        with pytest.raises(ow.NotFound, match=name):
            call()


def test_the_reads(table):
    assert_same(table.lookup([[5, 9]]), np.array([[[1, 0], [0, 0]]], np.float32))
    assert table.lookup(-1).tolist() == [0, 2]
    assert table.contains([9, 2**64 - 1]).tolist() == [False, True]
    assert table.pool([5, -1, 2**40], [0, 2, 2], [2, 1, 1], mode="mean").tolist() == [[1, 1], [0, 0], [3, 3]]
    keys, scores = table.search([1, 1], k=np.int64(5), exclude=[2**40])
    assert (keys.tolist(), scores.tolist()) == ([-1, 5], [2, 1])
    assert table.search([[0, 1]], 1, "l2")[0].tolist() == [[-1]]
    assert table.search([[1, 1]] * 3, 1, exclude=[[2**40, -1], [], np.array([2**40])])[0].tolist() == [
        [5],
        [2**40],
        [-1],
    ]
    for seen in [{2**40, -1}, set()], pd.Series([{2**40, -1}, {9}]):
        assert table.search([[1, 1]] * 2, 1, np.str_("dot"), seen)[0].tolist() == [[5], [2**40]]
    keys, rows = table.export()
    assert (keys.tolist(), rows.tolist()) == ([-1, 5, 2**40], ROWS[[1, 0, 2]].tolist())
    assert table.size() == 3


def test_the_writes(table):
    assert table.step([5, 6, 5], [[1, 1], [2, 2], [3, 3]]) == 1
    assert table.step(6, [1, 0], lr=np.float32(2)) == 0
    assert table.lookup([5, 6]).tolist() == [[-1, -2], [-3, -1]]
    assert table.remove([6, 6, 7]) == 1
    assert (table.evict(idle_seconds=3600), table.evict(0), table.size()) == (0, 3, 0)


KEYS = {
    "tuple": (5, -1),
    "both signs of 64 bits": [5, 2**64 - 1],
    "NumPy scalars": [np.array(5), np.uint64(2**64 - 1)],
    "uint64": np.array([5, 2**64 - 1], np.uint64),
    "strided big-endian": np.array([5, 0, -1], ">i2")[::2],
    "series": pd.Series([5, -1], index=[9, 8]),
    "nullable": pd.Series([5, -1], dtype="Int64"),
    "categories": pd.Series([5, -1], dtype="category"),
    "objects": pd.Series([5, -1], dtype=object),
    "dict keys": {5: "a", -1: "b"}.keys(),
}


def test_keys_and_rows_as_people_have_them(table):
    for kind, keys in KEYS.items():
        assert table.lookup(keys).tolist() == ROWS[:2].tolist(), kind
    table.upsert(range(2), pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}))
    assert table.lookup([0, 1]).tolist() == [[1, 0.5], [2, 1.5]]
    table.upsert(pd.Index([0, 1]), pd.Series([np.ones(2), [2, 3]], index=[9, 8]))
    assert table.lookup([0, 1]).tolist() == [[1, 1], [2, 3]]


def test_empty_batches(table):
    assert (table.step([], []), table.upsert([], []), table.remove([])) == (0, 0, 0)
    assert (table.lookup([]).shape, table.contains([]).shape, table.pool([], []).shape) == ((0, 2), (0,), (0, 2))
    assert table.pool([], [0], weights=[]).tolist() == [[0, 0]]
    assert table.search([], k=2)[0].shape == (0, 2)
    assert table.search([1, 1], exclude=[])[0].tolist() == [2**40, -1, 5]


MISTAKES = [
    (lambda table: table.lookup(["ann"]), ow.DtypeMismatch, "hash_keys"),
    (lambda table: table.lookup(np.array(["ann"])), ow.DtypeMismatch, "hash_keys"),
    (lambda table: table.remove("ann"), ow.DtypeMismatch, "hash_keys"),
    (lambda table: table.lookup(pd.Series(["ann"])), ow.DtypeMismatch, "hash_keys"),
    (lambda table: table.remove(pd.Series([5, None])), ow.DtypeMismatch, "must be integers"),
    (lambda table: table.remove(np.ma.array([5], mask=True)), ow.DtypeMismatch, "masked"),
    (lambda table: table.remove([2**64 + 5]), ow.DtypeMismatch, "64 bits"),
    (lambda table: table.pool([[5], [5, -1]]), ow.ShapeMismatch, "ragged"),
    (lambda table: table.pool([5, -1], [0, 3]), ow.OpwireError, "offsets"),
    (lambda table: table.pool([5], [0], mode="avg"), ow.InvalidArgument, "mode"),
    (lambda table: table.pool([5], [0], mode=np.mean), ow.InvalidArgument, "mode is"),
    (lambda table: table.search([1, 1], metric=np.dot), ow.InvalidArgument, "metric is"),
    (lambda table: table.lookup([{5}, {-1}]), ow.ShapeMismatch, "sets"),
    (lambda table: table.upsert([5], [[1, 2, 3]]), ow.ShapeMismatch, "3"),
    (lambda table: table.step([5, 6], [[1, 2], [np.nan, 0]]), ow.InvalidArgument, "finite"),
    (lambda table: table.step([5], None), ow.DtypeMismatch, "grads"),
    (lambda table: table.step([5], [[1, 2]], lr=-1), ow.InvalidArgument, "lr"),
    (lambda table: table.search([1, 1], k=2.5), ow.InvalidArgument, "k is"),
    (lambda table: table.evict(None), ow.InvalidArgument, "idle_seconds"),
]


def test_a_mistake_is_named_and_changes_nothing(table):
    for call, error, message in MISTAKES:
        with pytest.raises(error, match=message):
            call(table)
    assert table.export()[1].tolist() == ROWS[[1, 0, 2]].tolist()


def test_bfloat16_rows_come_back(client, name):
    table = client.create_table(name, 2, dtype="bfloat16")
    table.upsert([1, 2, 3], rows := ROWS.astype(dtypes.NUMPY["bfloat16"]))
    assert_same(table.lookup([1, 2, 3]), rows)
    assert_same(table.export()[1], rows)


def test_an_export_takes_little_more_memory_than_its_result(client, name):
    keys, rows = np.arange(12_000), np.random.default_rng(0).random((12_000, 1024), np.float32)
    (table := client.create_table(name, 1024)).upsert(keys[::-1], rows[::-1])
    tracemalloc.start()
    exported = table.export()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    client.delete_table(name)
    assert (np.array_equal(exported[0], keys), np.array_equal(exported[1], rows)) == (True, True)
    assert peak < 1.6 * rows.nbytes


ENTRY = {"name": "a", "dim": 1, "dtype": "float32", "init": {"name": "zeros"}, "optimizer": {"name": "sgd"}}
HEAD = {"size": 1, "dim": 1, "dtype": "float32"}


@pytest.mark.parametrize("body", [b"<html>", msgpack.packb(HEAD), msgpack.packb(HEAD | {"blocks": []})])
def test_an_export_that_is_not_whole_is_refused(connect, body):
    with Puppet(answer(reply(msgpack.packb(ENTRY))), answer(reply(body))) as puppet, connect(puppet.url) as client:
        table = client.table("a")
        with pytest.raises(ow.ConnectionFailed, match="whole table"):
            table.export()


def test_a_stalled_export_may_be_cancelled():
    def stall(handler):
        handler.wfile.write(reply(msgpack.packb(HEAD))[:-1])
        handler.rfile.read()
        handler.close_connection = True

    async def main():
        table = await ow.AsyncClient(puppet.url).table("a")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(table.export(), 0.2)

    with Puppet(answer(reply(msgpack.packb(ENTRY))), stall) as puppet:
        asyncio.run(main())  # which waits for the thread that was reading
        assert puppet.hung_up.wait(60)


def test_a_table_pickles(server, name):
    with ow.Client(server.url) as client:
        table = client.create_table(name, 2)
        pickle.loads(pickle.dumps(table)).upsert([1], [[2, 3]])
        assert table.lookup(1).tolist() == [2, 3]
        client.delete_table(table)


@pytest.mark.parametrize("bad", ["../x", "a/lookup", "a?b", "", None])
def test_a_bad_name_never_reaches_a_path(bad):
    with ow.Client(transport=httpx.MockTransport(lambda request: pytest.fail(f"{request} was sent"))) as client:
        for method in client.table, client.delete_table, lambda name: client.create_table(name, 2):
            with pytest.raises(ow.InvalidArgument, match=r"cannot name .* table"):
                method(bad)


@pytest.mark.parametrize(("blocking", "awaited"), [(ow.Client, ow.AsyncClient), (ow.Table, ow.AsyncTable)])
def test_each_method_has_a_twin_to_await(blocking, awaited):
    names = [name for name in dir(blocking) if not name.startswith("_")]
    assert len(names) >= 10
    for name in names:
        method, twin = getattr(blocking, name), getattr(awaited, name)
        assert (inspect.iscoroutinefunction(method), inspect.iscoroutinefunction(twin)) == (False, True)
        assert inspect.signature(method) == inspect.signature(twin)
        assert "Call[" not in str(inspect.signature(method))
