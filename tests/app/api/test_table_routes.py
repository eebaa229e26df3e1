"""The /tables routes, as a program in another language meets them."""

import json
import socket

import msgpack
import numpy as np
import pytest
from fastapi.testclient import TestClient

from opwire_app import Settings, create_app
from opwire_ops.core import dtypes
from tests.support.servers import JSON, MSGPACK, packed, refusal, unpacked

PLAIN = {"dim": 2, "init": {"name": "zeros"}, "optimizer": {"name": "sgd", "lr": 1}}
WRITES = {
    "step": {"keys": [1, 9], "grads": [[1, 1], [1, 1]]},
    "upsert": {"keys": [1, 9], "rows": [[0, 0], [0, 0]]},
    "remove": {"keys": [1]},
    "evict": {"idle_seconds": 0},
}
READS = {
    "lookup": {"keys": [1, 9]},
    "pool": {"keys": [[1, 9]]},
    "contains": {"keys": [1, 9]},
    "search": {"queries": [1, 1]},
    "size": {},
    "export": {},
}


@pytest.fixture
def path(server):
    """A table that holds the keys 1 and 2."""
    assert server.http.put("/tables/t", json=PLAIN).status_code == 200
    server.ask("/tables/t/upsert", {"keys": [1, 2], "rows": [[1, 2], [3, 4]]})
    yield "/tables/t"
    server.http.delete("/tables/t")


def files(store):
    return {file.name: file.read_bytes() for file in (store / "tables").iterdir()}


def test_a_table_is_created_once_and_described_listed_and_deleted(server):
    wanted = {"dim": 3, "dtype": "bfloat16", "optimizer": {"name": "adam", "betas": [0.5, 0.75], "lr": None}}
    summary = server.http.put("/tables/made", json=wanted).json()
    assert summary == {
        "name": "made",
        "dim": 3,
        "dtype": "bfloat16",
        "size": 0,
        "steps": 0,
        "bytes": summary["bytes"],
        "init": {"name": "normal", "mean": 0, "std": 1, "seed": 0},
        "optimizer": {"name": "adam", "lr": 0.001, "betas": [0.5, 0.75], "eps": 1e-8, "maximize": False},
    }
    assert server.http.get("/tables/made").json() == summary
    assert summary in server.http.get("/tables").json()["tables"]
    assert refusal(server.http.put("/tables/made", json=wanted)) == (409, "already_exists")
    assert server.http.put("/tables/made", json=wanted | {"exist_ok": True}).json() == summary
    other = server.http.put("/tables/made", json=wanted | {"exist_ok": True, "dim": 4})
    assert refusal(other) == (409, "already_exists")
    assert "dim is 3, not 4" in other.text
    assert server.http.delete("/tables/made").status_code == 204
    for method, body in (READS | WRITES).items():
        assert refusal(server.post(f"/tables/made/{method}", body)) == (404, "not_found")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "'dim' is missing"),
        ({"dim": 0}, "dim is 0, expected an integer from 1 to 65536"),
        ({"dim": 2, "dtype": "int32"}, "dtype is int32"),
        ({"dim": 2, "init": "normal"}, "init: expected an object"),
        ({"dim": 2, "init": {"name": "normal", "sd": 1}}, "init: unknown field 'sd'"),
        ({"dim": 2, "dtype": "float16", "init": {"name": "normal", "std": 1e5}}, "would overflow float16"),
        ({"dim": 2, "optimizer": {"name": "Adam"}}, "did you mean 'adam'"),
        ({"dim": 2, "optimizer": {"name": "adam", "betas": [0.9, 1]}}, "betas is"),
        ({"dim": 2, "optimizer": {"name": "sgd", "lr": -1}}, "optimizer: sgd: lr is -1"),
        ({"dim": 2, "optimizer": {"name": "sgd", "momentum": 0.9}}, "only the rows that have a gradient"),
    ],
)
def test_a_bad_definition_is_refused(server, body, message):
    response = server.http.put("/tables/bad", json=body)
    assert response.status_code == 422
    assert message in response.json()["error"]
    assert server.http.get("/tables/bad").status_code == 404


@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_every_method_answers_in_both_formats(server, path, media):
    def ask(method, **body):
        reply = server.ask(f"{path}/{method}", body, media)
        return {name: x if isinstance(x, int) else values(x) for name, x in reply.items()}

    def values(tensor):
        return unpacked(tensor).tolist()

    assert ask("step", keys=[[2, 5], [5, 5]], grads=np.ones((2, 2, 2)).tolist(), lr=2) == {"added": 1}
    assert ask("lookup", keys=[[5], [6]]) == {"rows": [[[-6, -6]], [[0, 0]]]}
    assert ask("lookup", keys=2) == {"rows": [1, 2]}
    assert ask("contains", keys=[5, 6]) == {"found": [True, False]}
    assert ask("pool", keys=[1, 5, 6], offsets=[0, 0], weights=[3, 1, 1], mode="mean") == {"rows": [[0, 0], [-1, 0]]}
    assert ask("search", queries=[1, 5], k=2, metric="l2") == {"keys": [1, 2], "scores": [3, 3]}
    assert ask("search", queries=[[[1, 1]]], exclude=[1]) == {"keys": [[[2, 5]]], "scores": [[[3, -12]]]}
    assert ask("remove", keys=[1, 1, 8]) == {"removed": 1}
    assert ask("evict", idle_seconds=3600) == {"removed": 0}
    assert ask("size") == server.http.post(f"{path}/size").json() == {"size": 2}
    assert ask("evict", idle_seconds=0) == {"removed": 2}
    assert ask("step", keys=[], grads=[]) == ask("upsert", keys=[], rows=[]) == {"added": 0}
    assert ask("lookup", keys=[]) == ask("pool", keys=[], offsets=[]) == {"rows": []}
    assert ask("search", queries=[[1, 1]]) == {"keys": [[]], "scores": [[]]}
    assert server.http.get(path).json()["steps"] == 2


def test_keys_count_by_their_bits_however_they_are_written_and_come_back_as_strings(server, path):
    server.ask(f"{path}/upsert", {"keys": ["-1", 2**53 + 1, str(2**63)], "rows": [[7, 7], [8, 8], [9, 9]]})
    for keys, media in [
        ([2**64 - 1, "9007199254740993", -(2**63)], JSON),
        ({"dtype": "uint64", "data": [str(2**64 - 1), 2**53 + 1, 2**63]}, JSON),
        ([-1, 2**53 + 1, 2**63], MSGPACK),
        (packed(np.array([2**64 - 1, 2**53 + 1, 2**63], np.uint64)), MSGPACK),
    ]:
        assert unpacked(server.ask(f"{path}/lookup", {"keys": keys}, media)["rows"])[:, 0].tolist() == [7, 8, 9]
    found = server.ask(f"{path}/search", {"queries": [1, 1], "k": 3})["keys"]
    assert found == {"dtype": "int64", "shape": [3], "data": ["-9223372036854775808", "9007199254740993", "-1"]}


@pytest.mark.parametrize(
    ("method", "body", "code", "message"),
    [
        ("step", {"keys": [1], "grads": [[1, 2, 3]]}, "shape_mismatch", "grads has shape [1, 3], expected [1, 2]"),
        ("step", {"keys": [1, 7], "grads": [[1, 2], ["NaN", 2]]}, "invalid_argument", "grads[1, 0] = nan"),
        ("step", {"keys": [7], "grads": [[1, 1e39]]}, "invalid_argument", "expected a finite float32"),
        ("step", {"keys": [7], "grads": [[1, 1e38]], "lr": 100}, "invalid_argument", "row of key 7 non-finite"),
        ("step", {"keys": [1], "grads": [[1, 2]], "lr": -1}, "invalid_argument", "lr is -1"),
        ("step", {"keys": [1], "grads": [[True, True]]}, "dtype_mismatch", "grads is bool"),
        ("step", {"keys": [1], "grads": {"ref": "g"}}, "invalid_argument", "grads: expected a tensor with its data"),
        ("upsert", {"keys": [1, 7], "rows": [[1, 2]]}, "shape_mismatch", "rows has shape [1, 2], expected [2, 2]"),
        ("upsert", {"keys": [7], "rows": [[1, "-Infinity"]]}, "invalid_argument", "rows[0, 1] = -inf"),
        ("remove", {"keys": [1.5]}, "dtype_mismatch", "keys: keys must be integers"),
        ("remove", {"keys": [1, 2**64]}, "dtype_mismatch", "needs more than 64 bits"),
        ("remove", {"keys": ["ann"]}, "dtype_mismatch", "'ann'"),
        ("remove", {"key": [1]}, "invalid_argument", "did you mean 'keys'"),
        ("evict", {"idle_seconds": -1}, "invalid_argument", "idle_seconds is -1"),
        ("pool", {"keys": [1, 2], "offsets": [1]}, "invalid_argument", "offsets[0] = 1"),
        ("pool", {"keys": [1, 2], "offsets": [0, 2, 1]}, "invalid_argument", "offsets[2] = 1 is less"),
        ("pool", {"keys": [1, 2], "offsets": [0, 2**64 - 1]}, "invalid_argument", "past the end of the 2 key(s)"),
        ("pool", {"keys": [1, 2], "offsets": []}, "invalid_argument", "in no bag"),
        ("pool", {"keys": [1, 2], "offsets": [0.5]}, "dtype_mismatch", "offsets must be integers"),
        ("pool", {"keys": [1, 2]}, "shape_mismatch", "rank 1 with offsets"),
        ("pool", {"keys": [[1, 2]], "weights": [1, 2]}, "shape_mismatch", "weights has shape [2]"),
        ("pool", {"keys": [[1]], "weights": [[1]], "mode": "max"}, "invalid_argument", "takes no weights"),
        ("pool", {"keys": [[1]], "mode": "avg"}, "invalid_argument", "mode is 'avg'"),
        ("search", {"queries": [1, 2, 3]}, "shape_mismatch", "queries has shape [3], expected [2]"),
        ("search", {"queries": [1, "NaN"]}, "invalid_argument", "queries[1] = nan"),
        ("search", {"queries": [1, 2], "k": -1}, "invalid_argument", "k is -1"),
        ("search", {"queries": [[1, 2]], "exclude": [[1], [2]]}, "shape_mismatch", "exclude has shape [2, 1]"),
        ("lookup", {"keys": {"dtype": "int8", "shape": [2**59, 0], "data": []}}, "invalid_argument", "past 2^60"),
        ("export", {"keys": [1]}, "invalid_argument", "unknown field 'keys'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(server, path, method, body, code, message):
    before = files(server.store)
    response = server.post(f"{path}/{method}", body)
    assert refusal(response) == (422, code)
    assert message in response.json()["error"]
    assert files(server.store) == before


def test_a_read_never_writes(server, path):
    before = files(server.store)
    for method, body in READS.items():
        assert server.post(f"{path}/{method}", body, **{"Opwire-Read-Only": "1"}).status_code == 200
    assert files(server.store) == before


def test_an_export_is_one_document_in_the_order_of_the_keys(server):
    rng = np.random.default_rng(0)
    keys, rows = rng.integers(-(2**63), 2**63, 140), rng.integers(9, size=(140, 8192)).astype(np.float32)
    server.http.put("/tables/wide", json={"dim": 8192})
    assert server.ask("/tables/wide/export", {}, MSGPACK) == {"size": 0, "dim": 8192, "dtype": "float32", "blocks": []}
    server.ask("/tables/wide/upsert", {"keys": packed(keys), "rows": packed(rows)}, MSGPACK)
    blocks = msgpack.unpackb(server.post("/tables/wide/export", {}, MSGPACK).content)["blocks"]
    assert len(blocks) == 2
    np.testing.assert_array_equal(np.concatenate([unpacked(x["keys"]) for x in blocks]), np.sort(keys))
    np.testing.assert_array_equal(np.concatenate([unpacked(x["rows"]) for x in blocks]), rows[np.argsort(keys)])
    blocks = server.http.post("/tables/wide/export").json()["blocks"]
    assert [key for x in blocks for key in x["keys"]["data"]] == list(map(str, np.sort(keys)))
    server.http.delete("/tables/wide")


def test_an_export_reaches_a_proxy_that_speaks_http_1_0(server, path):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"POST {path}/export HTTP/1.0\r\n\r\n".encode())
        body = connection.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert json.loads(body)["blocks"][0]["keys"]["data"] == ["1", "2"]


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_rows_are_rounded_once_to_the_tables_dtype(server, dtype):
    rows = np.random.default_rng(1).normal(size=(3, 5))
    server.http.put("/tables/typed", json={"dim": 5, "dtype": dtype})
    server.ask("/tables/typed/upsert", {"keys": [0, 1, 2], "rows": packed(rows)}, MSGPACK)
    got = unpacked(server.ask("/tables/typed/lookup", {"keys": [0, 1, 2]}, MSGPACK)["rows"])
    np.testing.assert_array_equal(got, dtypes.convert(rows, dtype), strict=True)
    server.http.delete("/tables/typed")


@pytest.fixture
def limited(tmp_path):
    limits = {"max_store_bytes": 2**20, "max_memory_bytes": 2**24, "token": "writer", "read_token": "reader"}
    app = create_app(Settings(store=tmp_path, **limits))
    app.state.service.start = lambda: None  # with no warm-up
    http = TestClient(app, headers={"Authorization": "Bearer writer"})
    http.put("/tables/t", json={"dim": 1024})
    assert http.post("/tables/t/upsert", json={"keys": [1], "rows": [[1] * 1024]}).status_code == 200
    return http


def test_the_read_token_reads_and_changes_nothing(limited, tmp_path):
    before, limited.headers["Authorization"] = files(tmp_path), "Bearer reader"
    responses = [limited.post(f"/tables/t/{method}", json=body) for method, body in WRITES.items()]
    for response in *responses, limited.put("/tables/u", json=PLAIN), limited.delete("/tables/t"):
        assert refusal(response) == (403, "forbidden")
        assert "read token" in response.text
    assert limited.post("/tables/t/lookup", json={"keys": [2]}).status_code == 200
    assert files(tmp_path) == before


def test_a_request_past_the_room_on_disk_or_in_memory_is_refused_and_changes_nothing(limited, tmp_path):
    def post(method, **body):
        return limited.post(f"/tables/t/{method}", content=msgpack.packb(body), headers={"Content-Type": MSGPACK})

    before, many = files(tmp_path), packed(np.arange(5000))
    grads = packed(np.ones((300, 1024), np.float32))
    assert refusal(post("step", keys=list(range(300)), grads=grads)) == (507, "storage_full")
    for response in (
        post("lookup", keys=many),
        post("pool", keys=many, offsets=[0]),
        post("pool", keys=[], offsets=[0] * 5000),
        post("pool", keys=packed(np.empty((2**31, 0), np.int64))),
        post("contains", keys=packed(np.zeros(2**21, np.int8))),
        post("search", queries=packed(np.ones((400, 1024), np.float32))),
    ):
        assert refusal(response) == (413, "too_large")
    assert files(tmp_path) == before
    assert post("remove", keys=[1]).status_code == 200
