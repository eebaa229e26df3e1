"""`opwire put`, `get`, `ls`, `rm` and `backup`."""

import io
import json
import os
import pty
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import opwire as ow
from opwire_ops.core import dtypes
from tests.app.cli.running import Refused, files
from tests.client.puppet import Puppet, answer, refusal, reply
from tests.support.models import onnx_model
from tests.support.samples import assert_same
from tests.support.servers import COMMAND, Server, environment

TABLE = np.arange(1200, dtype=np.float32).reshape(400, 3)
HALVES = TABLE.astype(dtypes.NUMPY["bfloat16"])
NPY = b"Content-Type: application/octet-stream"


def archive(*members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, kind in members:
            member = tarfile.TarInfo(name)
            member.type, member.size = kind, 3 * (kind == tarfile.REGTYPE)
            tar.addfile(member, io.BytesIO(b"abc"))
    return file.getvalue()


@pytest.mark.parametrize("array", [TABLE, TABLE.T.astype(">i2"), TABLE[:0], np.array(True)], ids=lambda x: str(x.shape))
def test_put_and_get(command, name, array):
    np.save("in.npy", array)
    assert command("put", name, "in.npy").startswith(f"{name}  {array.dtype.name}[")
    assert command("get", name, "-o", "out") == ""
    assert_same(np.load("out"), array.astype(array.dtype.name))
    assert files() == ["in.npy", "out"]


def test_put_from_safetensors(command, client, name):
    save_file({"weights": TABLE, "halves": HALVES}, "model.safetensors")
    for key, expected in {"weights": TABLE, "halves": HALVES}.items():
        command("put", name, "model.safetensors", "--key", key)
        assert_same(client.get(name), expected)
    with pytest.raises(Refused, match="--key") as caught:
        command("put", name, "model.safetensors")
    assert sorted(caught.value.args[1].splitlines()) == ["halves   bfloat16[400, 3]", "weights  float32[400, 3]"]
    with pytest.raises(Refused, match="cannot hold bfloat16"):
        command("get", name, "-o", "out.npy")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["put", "a", "missing.npy"], "No such file"),
        (["put", "a", "."], "Is a directory"),
        (["put", "a", "empty.npy"], "not an .npy file"),
        (["put", "a", "short.npy"], "header needs"),
        (["put", "a", "objects.npy"], "never unpickled"),
        (["put", "a", "good.npy", "--key", "k"], "has no keys"),
        (["put", "a", "notes.txt"], "no rows of numbers"),
        (["put", "a", "model.safetensors", "--key", "weight"], "did you mean .*weights"),
        (["put", "../a", "good.npy"], "cannot name"),
        (["get", "absent", "-o", "good.npy"], "absent"),
        (["get", "a", "-o", "."], "not a regular file"),
        (["rm", "absent"], "absent"),
        (["rm", "absent", "--graph"], "absent"),
        (["rm", "../a", "--graph"], "cannot name"),
        (["backup", "."], "not empty"),
        (["backup", "good.npy"], "Not a directory"),
        (["backup", "no/such/parent"], "No such file"),
        (["backup", "new", "--store", "absent"], "no store"),
        (["backup", "new", "--store", ".", "--url", "127.0.0.1"], "not both"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(command, words, message):
    np.save("good.npy", TABLE)
    np.save("objects.npy", np.array([{}]))
    save_file({"weights": TABLE}, "model.safetensors")
    Path("short.npy").write_bytes(Path("good.npy").read_bytes()[:-1])
    Path("notes.txt").write_text("some words of text")
    Path("empty.npy").touch()
    before = files()
    with pytest.raises(Refused, match=message):
        command(*words)
    assert files() == before
    assert_same(np.load("good.npy"), TABLE)


def test_a_download_replaces_a_file_only_when_it_is_whole(command):
    Path("old").write_text("old")
    Path("old").chmod(0o600)
    Path("link").symlink_to("old")
    whole = reply(b"new" * 10**5, 200, NPY)
    cut = answer(whole[:-1], close=True)
    for failure in (cut, answer(reply(b"<html>"))):
        with Puppet(failure) as puppet, pytest.raises(Refused):
            command("get", "a", "-o", "link", "--url", puppet.url)
        assert (files(), Path("old").read_text()) == (["link", "old"], "old")
    with Puppet(cut, answer(whole)) as puppet:
        command("get", "a", "-o", "link", "--url", puppet.url)
    assert (Path("old").read_text(), Path("old").stat().st_mode & 0o777) == ("new" * 10**5, 0o600)


def test_ls_and_rm(command, client, name):
    def listed():
        return [line.split(maxsplit=2)[::2] for line in command("ls").splitlines() if name in line]

    client.put_graph(name, {"rows": ow.Gather(client.put(name, TABLE), ow.Placeholder("ids", "int64", [None]))})
    (kind, tensor), graph = listed()
    assert (kind, tensor.split()) == ("tensor", ["float32[400,", "3]", "4.7", "KiB"])
    assert graph == ["graph", "(ids: int64[?]) -> rows"]
    command("rm", name)
    assert listed() == [graph]
    command("rm", name, "--graph")
    assert listed() == []


def test_ls_as_json(command, client, name):
    client.put_graph(name, {"y": ow.Neg(client.put(name, TABLE))})
    listed = json.loads(command("ls", "--json"))
    assert {"name": name, "dtype": "float32", "shape": [400, 3], "bytes": 4800} in listed["tensors"]
    assert {"name": name, "inputs": {}, "outputs": ["y"]} in listed["graphs"]


def test_rm_of_several_names_goes_on_past_a_wrong_one(command, client, name):
    a, b, c, d = (client.put(f"{name}.{letter}", [1]).name for letter in "abcd")
    assert command("rm", a, b, a) == ""
    with pytest.raises(Refused, match="absent"):
        command("rm", "absent", c)
    assert [entry["name"] for entry in client.tensors() if entry["name"].startswith(name)] == [d]


def test_rm_takes_an_imports_weights_with_its_graph_unless_another_reads_them(command, client, name):
    weights = {"first": TABLE, "second": TABLE + 1, "third": TABLE + 2}
    onnx.save(onnx_model("(float[3] x) => (y)", "y = Sum(x, first, second, third)", **weights), "model.onnx")
    command("import", name, "model.onnx")
    shared, *_ = (entry["name"] for entry in client.tensors() if entry["name"].startswith(name))
    client.put_graph(other := f"{name}.other", {"y": ow.Stored(shared) + client.put(mine := f"{name}.mine", TABLE)})
    assert command("rm", name, "--graph") == f"removed 2 weight(s)\nkept {shared}\n"
    assert command("rm", other, "--graph") == ""
    assert {entry["name"] for entry in client.tensors() if entry["name"].startswith(name)} == {shared, mine}


def test_rm_of_a_damaged_graph(command, server, client, name):
    client.put_graph(name, {"y": ow.Neg(TABLE)})
    (path := server.store / "graphs" / f"{name}.msgpack").unlink()
    path.write_text("?")
    assert command("rm", name, "--graph") == ""
    assert not path.exists()


def test_the_token_comes_from_the_environment(command, monkeypatch):
    monkeypatch.setenv("OPWIRE_TOKEN", "secret")
    with Puppet(answer(refusal(401, "unauthorized"))) as puppet, pytest.raises(Refused) as caught:
        command("ls", "--url", puppet.url)
    assert puppet.requests[0][1]["authorization"] == "Bearer secret"
    assert "secret" not in str(caught.value)


def test_a_backup_from_a_server_or_a_store_is_a_store(command, tmp_path, monkeypatch):
    long, ids = "n" * 128, ow.Placeholder("ids", "int64", [None])
    with (
        Server("--store", str(tmp_path / "live"), until="live") as live,
        ow.Client(live.url, backend="numpy") as client,
    ):
        client.put_graph("rows", {"rows": ow.Gather(table := client.put(long, TABLE), ids)})
        client.run(ow.ScatterNdAdd(table, [[0]], [[9, 9, 9]]), into=table)
        expected = client.get(table)
        Path("by-variable").mkdir()
        monkeypatch.setenv("OPWIRE_STORE", "live")
        monkeypatch.delenv("OPWIRE_URL")
        assert command("backup", "by-variable") == "by-variable: 1 tensor(s), 1 graph(s)\n"
        monkeypatch.setenv("OPWIRE_STORE", "absent")
        command("backup", "by-flag", "--store", "live")
        monkeypatch.setenv("OPWIRE_URL", live.url)
        command("backup", "by-url")
        command("backup", "of-a-backup", "--store", "by-url")
        assert not Path("by-url", ".opwire").exists()
        Path("unmounted").mkdir()
        for words, complaint in {
            ("backup", "empty", "--store", "unmounted"): "no store or backup at",
            ("rm", "rows"): "add --graph",
            ("get", long, "-o", "x.xlsx"): "suffix is not one of",
        }.items():
            with pytest.raises(Refused, match=complaint):
                command(*words)
        Path("live", "broken.safetensors").write_text("?")
        assert "not a safetensors file" in command("ls", "--url", live.url)
    for folder in ("by-variable", "by-flag", "by-url"):
        assert_same(load_file(f"{folder}/{long}.safetensors")[long], expected)
    with Server("--store", str(tmp_path / "by-url"), until="live") as restored, ow.Client(restored.url) as client:
        assert client.run_graph("rows", {"ids": [0]}, backend="numpy")["rows"].tolist() == [[9, 10, 11]]


@pytest.mark.parametrize(
    ("file", "length"), [("cut.safetensors", 1000), ("cut.safetensors", 0), ("graphs/cut.msgpack", 20)]
)
def test_a_backup_names_a_damaged_file_and_keeps_the_rest(command, tmp_path, file, length):
    with Server("--store", str(tmp_path / "live"), until="live") as live, ow.Client(live.url) as client:
        for name in ("cut", "whole"):
            client.put_graph(name, {"y": ow.Neg(client.put(name, TABLE))})
        os.truncate(Path("live", file), length)
        for folder, source in {"by-url": ("--url", live.url), "by-flag": ("--store", "live")}.items():
            with pytest.raises(Refused, match=rf"1 file\(s\) are damaged: {folder}/{file} "):
                command("backup", folder, *source)
            assert_same(load_file(f"{folder}/whole.safetensors")["whole"], TABLE)
            assert Path(folder, "graphs/whole.msgpack").read_bytes() == Path("live/graphs/whole.msgpack").read_bytes()


GOOD = ("a.safetensors", tarfile.REGTYPE)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(reply(archive(GOOD, ("../b.safetensors", tarfile.REGTYPE))), id="outside"),
        pytest.param(reply(archive(GOOD, ("graphs/b.safetensors", tarfile.REGTYPE))), id="misplaced"),
        pytest.param(reply(archive(GOOD, ("b.safetensors", tarfile.SYMTYPE))), id="link"),
        pytest.param(reply(archive(GOOD, GOOD)), id="twice"),
        pytest.param(reply(archive(GOOD)[:513]), id="short member"),
        pytest.param(reply(archive(GOOD))[:-1], id="dropped"),
        pytest.param(reply(b"<html>"), id="no archive"),
    ],
)
def test_a_bad_archive_leaves_nothing(command, data):
    Path("backups").mkdir()
    with Puppet(answer(data, close=True)) as puppet, pytest.raises(Refused):
        command("backup", "backups/new", "--url", puppet.url)
    assert files() == ["backups"]


def test_a_long_transfer_shows_its_progress_on_a_terminal(server, client, name, tmp_path):
    np.save(tmp_path / "big.npy", np.ones(2**21))
    terminal, inside = pty.openpty()
    variables = environment(OPWIRE_URL=server.url, TERM="xterm", COLUMNS="120")
    with subprocess.Popen([COMMAND, "put", name, tmp_path / "big.npy"], stderr=inside, env=variables) as process:
        os.close(inside)
        shown = b""
        with suppress(OSError):  # how Linux tells that a terminal's other end has closed
            while part := os.read(terminal, 4096):
                shown += part
    os.close(terminal)
    assert process.returncode == 0
    assert b"16.0/16.0 MiB" in shown
    client.delete(name)
