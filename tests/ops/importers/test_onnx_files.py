"""Model files, whole and damaged, and the data files beside them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import opwire
from opwire_ops.importers.onnx import from_onnx
from tests.support.models import onnx_model, refusal_of

TABLE, BIAS = np.arange(12, dtype=np.float32).reshape(4, 3), np.array([10, 20, 30], np.float32)


def lookup():
    body = "rows = Gather<axis = 0>(table, ids) y = Add(rows, bias)"
    return onnx_model("(int64[N] ids) => (y)", body, table=TABLE, bias=BIAS)


def assert_looks_up(path):
    result = opwire.run(from_onnx(path)["y"], feeds={"ids": [3, 0]}, backend="numpy")
    np.testing.assert_array_equal(result, TABLE[[3, 0]] + BIAS, strict=True)


@pytest.fixture
def path(tmp_path):
    """A model whose weights are in `weights.bin` beside it. The folder above has a copy of that file."""
    (folder := tmp_path / "model").mkdir()
    onnx.save(lookup(), folder / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "weights.bin").write_bytes((folder / "weights.bin").read_bytes())
    return folder / "m.onnx"


def point(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        (entry,) = [entry for entry in tensor.external_data if entry.key == key]
        entry.value = value
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read_from_beside_the_model(path, monkeypatch):
    assert_looks_up(path)
    monkeypatch.chdir(path.parent)
    assert_looks_up("m.onnx")


def test_links_that_stay_in_the_folder_and_a_linked_folder(path, tmp_path):
    (path.parent / "alias.bin").symlink_to("weights.bin")
    (tmp_path / "linked").symlink_to(path.parent)
    point(path, "location", "alias.bin")
    assert_looks_up(tmp_path / "linked" / path.name)


@pytest.mark.parametrize("location", ["../weights.bin", "{above}/weights.bin", "link.bin", "up/weights.bin"])
def test_external_data_may_not_be_outside_the_folder(path, tmp_path, location):
    (path.parent / "link.bin").symlink_to(tmp_path / "weights.bin")
    (path.parent / "up").symlink_to(tmp_path)
    point(path, "location", location.format(above=tmp_path))
    assert "is outside the model's folder" in refusal_of(from_onnx, path)


def cached(path, entry):
    """The model as Hugging Face's cache keeps it: links from a snapshot to blobs that are named by their hashes."""
    (folder := entry / "snapshots" / "0a1b" / "onnx").mkdir(parents=True)
    (entry / "blobs").mkdir()
    for name, blob in {path.name: "aaaa", "weights.bin": "bbbb"}.items():
        (entry / "blobs" / blob).write_bytes((path.parent / name).read_bytes())
        (folder / name).symlink_to(f"../../../blobs/{blob}")
    return folder / path.name


def test_a_model_in_the_cache_of_hugging_face(path, tmp_path):
    assert_looks_up(cached(path, tmp_path / "models--ours"))


@pytest.mark.parametrize("location", ["other.bin", "above.bin", "../../../blobs/bbbb", "../../../blobs/out", "in.bin"])
def test_a_cached_model_keeps_to_the_links_of_its_own_entry(path, tmp_path, location):
    other = cached(path, tmp_path / "models--other")
    point(path, "location", location)
    model = cached(path, tmp_path / "models--ours")
    (model.parent / "other.bin").symlink_to(other.parent / "weights.bin")
    (model.parent / "above.bin").symlink_to(tmp_path / "weights.bin")
    (model.parent / "in.bin").symlink_to("../../../blobs/out")
    (tmp_path / "models--ours" / "blobs" / "out").symlink_to(tmp_path / "weights.bin")
    assert "is outside the model's folder" in refusal_of(from_onnx, model)


def test_links_into_any_other_folder_do_not_make_a_cache(path, tmp_path):
    path.parent.rename(tmp_path / "blobs")
    path.parent.mkdir()
    for name in (path.name, "weights.bin"):
        (path.parent / name).symlink_to(tmp_path / "blobs" / name)
    assert "is outside the model's folder" in refusal_of(from_onnx, path)


def test_a_constant_node_keeps_to_the_folder_too(path):
    model = onnx.load(path, load_external_data=False)
    table = model.graph.initializer.pop(0)
    table.external_data[0].value = "../weights.bin"
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["table"], value=table))
    path.write_bytes(model.SerializeToString())
    assert "is outside the model's folder" in refusal_of(from_onnx, path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "other.bin", "is missing"),
        ("location", "", "is missing"),
        ("location", "a\0b", "malformed"),
        ("offset", "1000", "is truncated"),
        ("offset", "-1", "is truncated"),
        ("offset", "soon", "malformed"),
        ("length", "4", "gives it 4 bytes"),
    ],
)
def test_external_data_that_is_not_there(path, key, value, message):
    point(path, key, value)
    assert message in refusal_of(from_onnx, path)


def test_a_loaded_model_reads_no_files(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert "give the model's path" in refusal_of(from_onnx, onnx.load(path, load_external_data=False))


def test_a_file_cut_at_any_byte(tmp_path):
    whole, path = lookup().SerializeToString(), tmp_path / "cut.onnx"
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert refusal_of(from_onnx, path).endswith("is not an ONNX model, or it is truncated")


def test_a_file_with_any_byte_changed_imports_or_is_refused_in_a_line(tmp_path):
    whole, path, refused = lookup().SerializeToString(), tmp_path / "changed.onnx", []
    for position in range(len(whole)):
        for mask in (0x01, 0x08, 0x80):
            path.write_bytes(whole[:position] + bytes([whole[position] ^ mask]) + whole[position + 1 :])
            try:
                from_onnx(path)
            except opwire.OpwireError as error:
                refused.append(str(error))
    assert refused
    assert all(message.isprintable() for message in refused)


@pytest.mark.parametrize(
    "content",
    [b"not a model\n", b"\x93NUMPY\x01", b"PK\x03\x04", numpy_helper.from_array(BIAS).SerializeToString()],
)
def test_another_kind_of_file(tmp_path, content):
    (path := tmp_path / "other.onnx").write_bytes(content)
    assert "is not an ONNX model" in refusal_of(from_onnx, path)


def test_what_is_not_a_file(tmp_path):
    assert refusal_of(from_onnx, tmp_path / "absent.onnx").endswith("No such file or directory")
    assert refusal_of(from_onnx, tmp_path).endswith("Is a directory")
    assert refusal_of(from_onnx, lookup().graph).endswith("got a GraphProto")
    assert "no outputs" in refusal_of(from_onnx, onnx.ModelProto())
