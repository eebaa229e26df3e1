"""`/restore` and `check`, on backups that are whole and on those that are not."""

import io
import json
import tarfile

import numpy as np
import pytest

import opwire
from opwire_ops.store.check import check
from opwire_ops.store.layout import MANIFEST
from tests.support.servers import refusal

TAR = "application/x-tar"
LONG = "m1." + "x" * 120  # which takes a header of its own in a tar
NAMES = {"tensors": ["m1.w", LONG], "graphs": ["m1.g"], "tables": ["m1.t"]}
ROWS = "tables/m1.t.rows.safetensors"


def as_tar(files, form=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=form) as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return data.getvalue()


def restore(server, body, query="", **headers):
    return server.post(f"/restore{query}", body, TAR, **headers)


def set_all(client, value):
    for name in NAMES["tensors"]:
        client.put(name, [value])
    client.table("m1.t").upsert([5], [[value]])


def state(client):
    return [client.get(name).item() for name in NAMES["tensors"]] + [client.table("m1.t").lookup(5).item()]


@pytest.fixture(scope="module")
def files(server):
    """A backup of a model whose every value was 1."""
    with opwire.Client(server.url) as client:
        client.create_table("m1.t", dim=1)
        set_all(client, 1.0)
        server.http.put("/graphs/m1.g", json={"inputs": {"w": {"ref": "m1.w"}}, "outputs": ["w"]}).raise_for_status()
        data = server.http.get("/backup?prefix=m1.&checksums=true").content
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        yield {member.name: archive.extractfile(member).read() for member in archive}
    for kind, names in NAMES.items():
        for name in names:
            server.http.delete(f"/{kind}/{name}")


@pytest.fixture(autouse=True)
def changed(client, files):
    set_all(client, 2.0)


def without(files, *names):
    return {name: contents for name, contents in files.items() if name not in names}


WHOLE = {
    "as it came": as_tar,
    "manifest first": lambda files: as_tar(dict(reversed(files.items())), tarfile.GNU_FORMAT),
    "from a folder": lambda files: as_tar({"./.DS_Store": b"x"} | {f"./{name}": x for name, x in files.items()}),
    "no manifest": lambda files: as_tar(without(files, MANIFEST)),
}


@pytest.mark.parametrize("pack", WHOLE.values(), ids=WHOLE)
def test_a_whole_backup_is_restored(server, client, files, pack):
    assert restore(server, pack(files)).json() == NAMES
    assert state(client) == [1, 1, 1]


def test_a_prefix_restores_only_its_own_and_once(server, client, files):
    for value in (1, 3):
        reply = restore(server, as_tar(files), "?prefix=m1.w", **{"Idempotency-Key": "restore m1.w"})
        assert (reply.json(), state(client)) == ({"tensors": ["m1.w"], "graphs": [], "tables": []}, [value, 2, 2])
        client.put("m1.w", [3.0])
    assert refusal(restore(server, as_tar(files), "?prefix=m2")) == (422, "invalid_argument")
    assert refusal(server.http.get("/backup?prefix=m2")) == (404, "not_found")


def no_index(files):
    index = files[name := "tables/m1.t.index.safetensors"]
    start = 8 + int.from_bytes(index[:8], "little")
    return without(files, MANIFEST) | {name: index[:start].ljust(len(index), b"\0")}


DAMAGED = {
    "a bit": (lambda files: files | {ROWS: files[ROWS][:-1] + b"\1"}, ROWS, "checksum is wrong"),
    "a length": (lambda files: files | {ROWS: files[ROWS] + b"\0"}, ROWS, "bytes, but had"),
    "a file is gone": (lambda files: without(files, "m1.w.safetensors"), "m1.w.safetensors", "missing"),
    "a file is new": (lambda files: files | {"v.safetensors": files[ROWS]}, "v.safetensors", "does not list"),
    "the manifest": (lambda files: files | {MANIFEST: b"{"}, MANIFEST, "not a backup's manifest"),
    "a later format": (lambda files: files | {MANIFEST: json.dumps({"format": 3}).encode()}, MANIFEST, "format 3"),
    "a part is gone": (lambda files: without(files, MANIFEST, ROWS), ROWS, "missing"),
    "a graph": (lambda files: without(files, MANIFEST) | {"graphs/m1.g.msgpack": b""}, "graphs/m1.g.msgpack", "empty"),
    "an index": (no_index, "tables/m1.t.*", "does not lead to the row of key 5"),
}


@pytest.mark.parametrize(("spoil", "file", "problem"), DAMAGED.values(), ids=DAMAGED)
def test_damage_is_named_and_nothing_is_restored(server, client, files, tmp_path, spoil, file, problem):
    reply = restore(server, as_tar(spoilt := spoil(files)))
    assert refusal(reply) == (422, "invalid_argument")
    assert file in reply.json()["error"]
    assert problem in reply.json()["error"]
    assert state(client) == [2, 2, 2]
    assert not list((server.store / ".opwire/staging").iterdir())
    for name, contents in spoilt.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    (fault,) = check(tmp_path).faults
    assert (fault.file, problem in fault.problem) == (file, True)


def test_what_is_not_a_whole_backup_is_refused(server, client, files):
    whole = as_tar(files)
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        before_the_manifest = archive.getmember(MANIFEST).offset
    for body in (b"", whole[:700], whole[:before_the_manifest], np.random.default_rng(0).bytes(2000)):
        assert refusal(restore(server, body)) == (400, "malformed")
    for name in ("../out.safetensors", "/out.safetensors", ".opwire/journal", "notes.txt"):
        assert refusal(restore(server, as_tar(files | {name: files[ROWS]}))) == (422, "invalid_argument")
    assert refusal(restore(server, whole, **{"Opwire-Read-Only": "1"})) == (403, "forbidden")
    assert refusal(server.post("/restore", whole, "text/plain")) == (415, "unsupported_media_type")
    assert state(client) == [2, 2, 2]


def test_a_store_is_checked_while_it_is_in_use(server):
    report = check(server.store)
    assert report.checked >= 4
    assert not [fault for fault in report.faults if "m1." in fault.file or "journal" in fault.file]
