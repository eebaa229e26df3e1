"""`/tensors`, refs, `into` and `/backup`, as a client in any language sees them."""

import http.client
import io
import mmap
import os
import shutil
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import msgpack
import numpy as np
import pytest
from safetensors.numpy import load_file

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.store import Store
from tests.support.servers import JSON, MSGPACK, Server, eventually, packed, refusal, unpacked

NPY = "application/octet-stream"
MIB = 2**20


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def put(server, name, array):
    return server.http.put(f"/tensors/{name}", content=as_npy(array), headers={"content-type": NPY})


def get(server, name):
    return np.load(io.BytesIO(server.http.get(f"/tensors/{name}", headers={"accept": NPY}).raise_for_status().content))


def add_to(server, name, indices, updates, into=None):
    body = {"data": {"ref": name}, "indices": indices, "updates": updates, "into": [into or name], "backend": "numpy"}
    return server.post("/ops/scatter_add", body, MSGPACK)


def litter(server):
    return list((server.store / ".opwire/staging").iterdir())


def connect(server):
    return closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=120))


@pytest.fixture(scope="module")
def small():
    """Its request limit and its memory are far less than its store, and it is called by one test at a time."""
    flags = "--max-store-bytes 48MiB --max-request-bytes 64KiB --max-memory-bytes 8MiB"
    with Server(*flags.split(), until="live") as running:
        yield running


@pytest.fixture
def own(small):
    yield small
    for tensor in small.http.get("/tensors").json()["tensors"]:
        small.http.delete(f"/tensors/{tensor['name']}")


@pytest.mark.parametrize("dtype", dtypes.ALL)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)], ids=str)
def test_a_tensor_comes_back_in_each_form(own, dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtypes.NUMPY[dtype])
    reply = own.http.put("/tensors/t", content=msgpack.packb(packed(array)), headers={"content-type": MSGPACK})
    summary = {"name": "t", "dtype": dtype, "shape": list(shape), "bytes": array.nbytes}
    assert msgpack.unpackb(reply.content) == summary
    assert own.http.get("/tensors").json() == {"tensors": [summary]}
    assert msgpack.unpackb(own.http.get("/tensors/t", headers={"accept": MSGPACK}).content) == packed(array)
    assert packed(unpacked(own.http.get("/tensors/t").json())) == packed(array)
    if dtype == "bfloat16":
        assert refusal(own.http.get("/tensors/t", headers={"accept": NPY})) == (422, "dtype_mismatch")
    else:
        assert packed(get(own, "t")) == packed(array)
    assert own.http.delete("/tensors/t").status_code == 204
    assert refusal(own.http.get("/tensors/t")) == refusal(own.http.delete("/tensors/t")) == (404, "not_found")


@pytest.mark.parametrize(("body", "dtype"), [([1, 2], "int64"), ([1.5], "float64"), ([True], "bool"), ([], "float64")])
def test_an_untyped_tensor_is_stored_as_it_is_written(own, body, dtype):
    assert own.http.put("/tensors/t", json=body).json()["dtype"] == dtype
    assert get(own, "t").tolist() == body


@pytest.mark.parametrize(
    ("body", "media", "expected"),
    [
        (b'{"ref": "t"}', JSON, (422, "invalid_argument")),
        (b'{"dtype": "int8", "shape": [1]}', JSON, (422, "invalid_argument")),
        (b"[[1], []]", JSON, (422, "shape_mismatch")),
        (b"[1", JSON, (400, "malformed")),
        (b"[1]", "text/plain", (415, "unsupported_media_type")),
        (b" " * 70_000, JSON, (413, "too_large")),
        (b"", NPY, (400, "malformed")),
        (as_npy(np.zeros(3))[:-1], NPY, (400, "malformed")),
        (as_npy(np.array([{}])), NPY, (422, "dtype_mismatch")),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
def test_a_refused_put_leaves_the_old_tensor(own, body, media, expected):
    put(own, "t", np.arange(2))
    assert refusal(own.http.put("/tensors/t", content=body, headers={"content-type": media})) == expected
    assert get(own, "t").tolist() == [0, 1]


@pytest.mark.parametrize("name", ["../x", "..%2Fx", ".hidden", "a/b", ".opwire/journal", "a%20b", "", "x" * 129])
def test_bad_names_are_refused(own, name):
    before = set(own.store.parent.rglob("*"))
    with connect(own) as connection:  # which, unlike httpx, sends a path as it is
        for method, folder in [(m, f) for m in ("PUT", "GET", "DELETE") for f in ("tensors", "graphs")]:
            connection.request(method, f"/{folder}/{name}", b"[1]" if method == "PUT" else None, {"content-type": JSON})
            response = connection.getresponse()
            assert (response.status, b"cannot name" in response.read()) == (422, True), (method, folder)
    if "%" not in name:
        assert refusal(own.post("/ops/neg", {"x": {"ref": name}})) == (422, "invalid_argument")
        assert refusal(own.post("/ops/neg", {"x": [1], "into": [name]})) == (422, "invalid_argument")
    assert set(own.store.parent.rglob("*")) == before


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("chunked", [False, True])
def test_an_npy_file_is_held_to_neither_the_request_limit_nor_the_memory_limit(own, order, chunked):
    body = as_npy(array := np.asarray(np.arange(3 * MIB, dtype=np.int32).reshape(-1, 96), order=order))
    content = (body[first : first + MIB] for first in range(0, len(body), MIB)) if chunked else body
    assert own.http.put("/tensors/t", content=content, headers={"content-type": NPY}).json()["bytes"] == 12 * MIB
    assert np.array_equal(get(own, "t"), array)


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's /proc")
def test_an_upload_and_a_download_stream(server):
    array = np.ones(128 * MIB, np.uint8)
    _, growth = server.peak_growth(lambda: (put(server, "routes-large", array), get(server, "routes-large")))
    assert server.http.delete("/tensors/routes-large").status_code == 204
    assert growth < array.nbytes / 2


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_upload_that_is_cut_off_leaves_the_old_tensor_and_no_litter(own, order):
    put(own, "t", np.arange(2))
    body = as_npy(np.ones((MIB, 8), np.uint8, order))
    with connect(own) as connection:
        connection.request("PUT", "/tensors/t", body[: 4 * MIB], {"content-type": NPY, "content-length": len(body)})
        eventually(lambda: litter(own))
        assert add_to(own, "t", [0], [5]).status_code == 200  # it holds no lock meanwhile
    eventually(lambda: not litter(own))
    assert get(own, "t").tolist() == [5, 1]


def test_a_slow_download_holds_up_no_writer_and_sees_none(own):
    put(own, "t", np.zeros(32 * MIB, np.uint8))
    with connect(own) as connection:
        connection.request("GET", "/tensors/t", headers={"accept": NPY})
        response = connection.getresponse()
        assert add_to(own, "t", [0, -1], [1, 1]).status_code == 200
        Store(own.store)  # as a worker that restarts does
        assert not np.load(io.BytesIO(response.read())).any()
    assert get(own, "t").sum() == 2


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's /proc")
def test_a_lookup_in_a_table_that_is_not_cached_reads_only_its_rows_pages(server):
    def read_from_disk():
        return int(Path(f"/proc/{server.process.pid}/io").read_text().split("\nread_bytes:")[1].split()[0])

    def look_up(rows):
        body = {"data": {"ref": "routes-cold"}, "indices": rows, "backend": "numpy"}
        return server.ask("/ops/gather", body)["outputs"][0]["data"]

    put(server, "routes-cold", np.ones((2**18, 64), np.float32))
    look_up([0])
    with (server.store / "routes-cold.safetensors").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = read_from_disk()
    assert look_up(list(range(1000, 201_000, 1000))) == [1] * 200 * 64
    read = read_from_disk() - before
    server.http.delete("/tensors/routes-cold")
    if not read:
        pytest.skip("this file system does not count its reads")
    assert read < 2 * 200 * mmap.PAGESIZE


def test_max_store_bytes(own):
    put(own, "t", np.zeros(40 * MIB, np.uint8))
    assert refusal(response := put(own, "u", np.zeros(9 * MIB, np.uint8))) == (507, "storage_full")
    assert "max_store_bytes" in response.json()["error"]
    put(own, "u", np.zeros(7 * MIB, np.uint8)).raise_for_status()
    grow = {"indices": [[0]], "updates": [1], "shape": [MIB // 4], "into": ["v"], "backend": "numpy"}
    assert refusal(own.post("/ops/scatter_nd", grow)) == (507, "storage_full")
    assert add_to(own, "t", [0], [1]).status_code == 200
    own.http.delete("/tensors/u")
    assert own.post("/ops/scatter_nd", grow).status_code == 200
    assert not litter(own)


def test_into(own):
    put(own, "t", np.zeros(3, np.int32))
    inode = (own.store / "t.safetensors").stat().st_ino
    reply = msgpack.unpackb(add_to(own, "t", [2, 2], [1, 2]).content)
    assert (reply["outputs"], reply["shapes"], reply["dtypes"]) == ([{"ref": "t"}], [[3]], ["int32"])
    assert add_to(own, "t", [], []).status_code == 200
    assert (own.store / "t.safetensors").stat().st_ino == inode
    add_to(own, "t", [0], [7], into="u")
    assert (get(own, "t").tolist(), get(own, "u").tolist()) == ([0, 0, 3], [7, 0, 3])
    own.ask("/ops/gather", {"data": {"ref": "u"}, "indices": [[0]], "into": ["t"], "backend": "numpy"})
    assert refusal(own.post("/ops/neg", {"x": [1.5], "into": ["t"]})) == (422, "dtype_mismatch")
    assert get(own, "t").tolist() == [[7]]
    assert put(own, "t", np.ones(1)).json()["dtype"] == "float64"


def pair(first, second, into=("a", "b")):
    inputs = {"a": {"ref": "a"}, "b": {"ref": "b"}, "first": [first], "second": [second], "one": [1]}
    nodes = [
        {"name": "x", "op": {"name": "scatter_add"}, "inputs": ["a", "first", "one"]},
        {"name": "y", "op": {"name": "scatter_add"}, "inputs": ["b", "second", "one"]},
    ]
    return {"inputs": inputs, "nodes": nodes, "outputs": ["x", "y", "a"], "into": [*into, None], "backend": "numpy"}


def test_a_request_makes_all_its_writes_or_none_and_reads_what_was_there(own):
    put(own, "a", np.array([0, 0]))
    put(own, "b", np.array([5, 5]))
    put(own, "floats", np.ones(2))
    assert refusal(own.post("/graph", pair(0, 2))) == (422, "index_out_of_range")
    assert refusal(own.post("/graph", pair(0, 0, ("a", "floats")))) == (422, "dtype_mismatch")
    assert refusal(own.post("/graph", pair(0, 0, ("a", "a")))) == (422, "invalid_argument")
    assert own.ask("/graph", pair(0, 1))["outputs"][2]["data"] == [0, 0]
    assert unpacked(own.ask("/graph", pair(0, 1, ("b", "a")), MSGPACK)["outputs"][2]).tolist() == [1, 0]
    assert (get(own, "a").tolist(), get(own, "b").tolist()) == ([5, 7], [2, 0])


def test_a_damaged_file_is_an_error_for_its_name_alone(own):
    put(own, "good", np.arange(2))
    put(own, "bad", np.arange(2))
    assert add_to(own, "bad", [0], [1]).status_code == 200
    os.truncate(own.store / "bad.safetensors", 40)
    for response in (own.http.get("/tensors/bad"), add_to(own, "bad", [0], [1]), add_to(own, "good", [0], [1], "bad")):
        assert refusal(response) == (422, "invalid_argument")
        assert "stored tensor 'bad' is damaged" in response.json()["error"]
    assert [set(entry) >= {"error"} for entry in own.http.get("/tensors").json()["tensors"]] == [True, False]
    assert add_to(own, "good", [0], [1]).status_code == own.http.get("/backup").status_code == 200


def test_504_changes_nothing():
    with Server("--timeout", 0.5, until="live") as server:
        eventually(lambda: all(put(server, name, np.zeros(2, int)).is_success for name in "ab"))
        for held in (
            lambda: Store(server.store).transaction(["a"], [], Deadline()),
            lambda: locked_journal(server.store, Deadline()),  # the last thing that a commit waits for
        ):
            with held():
                assert refusal(server.post("/graph", pair(0, 0))) == (504, "deadline_exceeded")
                assert refusal(put(server, "a", np.ones(2))) == (504, "deadline_exceeded")
        server.kill()
        Store(server.store)
        assert [load_file(server.store / f"{name}.safetensors")[name].tolist() for name in "ab"] == [[0, 0]] * 2
        assert not litter(server)


def test_the_safetensors_library_reads_a_backup_and_a_read_only_server_changes_nothing_in_it(own, tmp_path):
    def everything():
        return {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}

    put(own, "t", np.zeros(2, np.float32))
    add_to(own, "t", [1], [3])
    own.http.put("/graphs/g", json={"inputs": {"t": {"ref": "t"}}, "outputs": ["t"]}).raise_for_status()
    with tarfile.open(fileobj=io.BytesIO(own.http.get("/backup").content)) as tar:
        tar.extractall(tmp_path, filter="data")
    own.http.delete("/graphs/g")
    assert load_file(tmp_path / "t.safetensors")["t"].tolist() == [0, 3]
    before = everything()
    with Server("--store", tmp_path, "--read-only", until="live") as server:
        assert server.ask("/graphs/g/run", {})["outputs"][0]["data"] == [0, 3]
        writes = [put(server, "t", np.ones(1)), add_to(server, "t", [0], [1]), server.http.delete("/graphs/g")]
        assert set(map(refusal, writes)) == {(403, "forbidden")}
        assert server.http.get("/metrics").is_success
        server.process.terminate()
        server.process.wait(120)
    assert everything() == before


@pytest.fixture
def tiny_disk(tmp_path):
    """A server whose store is on a tmpfs of 2 MiB, and a way to that disk from here."""
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m tiny "$0" && exec "$@"', str(tmp_path)]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a tmpfs in a namespace")
    with Server(until="live", wrapper=mounted, OPWIRE_STORE=str(tmp_path)) as server:
        server.store = Path(f"/proc/{server.process.pid}/root{tmp_path}")
        yield server


def test_a_full_disk_is_a_507_that_changes_nothing(tiny_disk):
    server, rows = tiny_disk, list(range(0, 2048, 2))
    put(server, "t", np.zeros((2048, 64), np.int32))
    put(server, "spare", np.zeros(MIB // 2, np.uint8))
    ones = packed(np.ones((len(rows), 64), np.int32))
    assert refusal(put(server, "u", np.zeros(2 * MIB, np.uint8))) == (507, "storage_full")
    assert refusal(put(server, "t", np.ones((3000, 64), ">i4"))) == (507, "storage_full")  # fills up on the way
    with pytest.raises(OSError, match="No space"):
        (server.store / "filler").write_bytes(bytes(2 * MIB))
    graph = {"inputs": {"t": {"ref": "t"}}, "outputs": ["t"]}
    for response in (
        add_to(server, "t", rows, ones),
        add_to(server, "t", [0], [[1] * 64], into="copy"),
        put(server, "t", np.ones(1)),
        server.http.put("/graphs/g", json=graph),
    ):
        assert refusal(response) == (507, "storage_full")
    assert not get(server, "t").any()
    assert not litter(server)
    for _ in range(20):  # the journal's first page serves again and again
        assert add_to(server, "t", [1], [[1] * 64]).status_code == 200
    assert server.http.delete("/tensors/spare").status_code == 204
    assert add_to(server, "t", rows, ones).status_code == 200
    assert get(server, "t").sum() == (20 + len(rows)) * 64
