"""Each format through `run`, `put` and `get`, against the library that users read and write it with."""

import io
import json
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file

from opwire_app.cli.files import FORMATS, parquet
from opwire_ops.core import dtypes
from tests.app.cli.running import Refused, files
from tests.support.samples import assert_same
from tests.support.servers import COMMAND, environment

TABLE = np.array([[1.5, -2.0, 0.1], [4.0, 5.25, 1e-7]])
HALVES = TABLE.astype(dtypes.NUMPY["bfloat16"])

SAVE = {
    ".npy": np.save,
    ".npz": np.savez_compressed,
    ".safetensors": lambda path, x: save_file({"only": x}, path),
    ".json": lambda path, x: Path(path).write_text(json.dumps(x.tolist())),
    ".csv": lambda path, x: np.savetxt(path, x, delimiter=","),
    ".tsv": lambda path, x: np.savetxt(path, x, delimiter="\t"),
    ".parquet": lambda path, x: pd.DataFrame(x).to_parquet(path),
}
LOAD = {
    ".npy": np.load,
    ".npz": lambda path: next(iter(np.load(path).values())),
    ".safetensors": lambda path: next(iter(load_file(path).values())),
    ".json": lambda path: np.reshape((tensor := json.loads(Path(path).read_text()))["data"], tensor["shape"]),
    ".csv": lambda path: np.loadtxt(path, delimiter=","),
    ".tsv": lambda path: np.loadtxt(path, delimiter="\t"),
    ".parquet": lambda path: pd.read_parquet(path).to_numpy(),
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_command_takes_every_format(command, client, name, suffix):
    SAVE[suffix](f"in{suffix}", TABLE)
    Path(f"in{suffix}").rename(source := f"[IN]{suffix.upper()}")
    command("put", name, source)
    assert_same(client.get(name), TABLE)
    command("get", name, "-o", f"got{suffix.upper()}")
    assert_same(LOAD[suffix](f"got{suffix.upper()}"), TABLE)
    command("run", "neg", source, "-o", source)
    assert_same(LOAD[suffix](source), -TABLE)
    assert len(files()) == 2


@pytest.mark.parametrize("suffix", FORMATS)
def test_standard_input_and_odd_suffixes(command, client, name, monkeypatch, suffix):
    SAVE[suffix](f"in{suffix}", TABLE)
    Path(f"in{suffix}").rename("in.dat")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("in.dat").read_bytes())))
    for source in ("-", "in.dat"):
        command("put", name, source)
        assert_same(client.get(name), TABLE)


def test_an_npy_file_under_another_formats_suffix(command):
    np.save("x.npy", [3])
    Path("x.npy").rename("x.csv")
    assert json.loads(command("run", "neg", "x.csv"))["data"] == [-3]


def test_pipes(server, name):
    script = f"echo '1;2,5' | $0 run neg - | $0 put {name} /dev/stdin >&2 && $0 get {name} -o -"
    printed = subprocess.check_output(["sh", "-c", script, COMMAND], env=environment(OPWIRE_URL=server.url))
    assert json.loads(printed) == {"dtype": "float64", "shape": [1, 2], "data": [-1, -2.5]}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_a_round_trip_keeps_every_bit(command, client, name, suffix, dtype):
    random, kind = np.random.default_rng(0), dtypes.NUMPY[dtype]
    array = random.random(600) < 0.5 if dtype == "bool" else np.frombuffer(random.bytes(600 * kind.itemsize), kind)
    array = array.reshape(200, 3).copy()
    if dtype != "bool":
        array[1, :2] = dtypes.finite_range(dtype)
    if dtype in dtypes.FLOATS:
        with np.errstate(invalid="ignore"):
            array[np.isnan(array)] = np.nan
        array[0], array[2, 0] = [np.nan, -np.inf, np.inf], -0.0
    client.put(name, array)
    if dtype == "bfloat16" and suffix in (".npy", ".npz", ".parquet"):
        with pytest.raises(Refused, match="cannot hold bfloat16"):
            command("get", name, "-o", f"x{suffix}")
        assert not files()
        return
    command("get", name, "-o", f"x{suffix}")
    command("put", name, f"x{suffix}", *(["--dtype", dtype] if suffix in (".csv", ".tsv") else []))
    result = client.get(name)
    assert (result.dtype, result.shape, result.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_bfloat16_to_safetensors(command, client, name):
    client.put(name, HALVES)
    command("get", name, "-o", "x.safetensors")
    assert_same(load_file("x.safetensors")[name], HALVES)


@pytest.mark.parametrize("suffix", [".npy", ".safetensors"])
def test_large_files_stream(command, client, name, suffix):
    SAVE[suffix](f"in{suffix}", array := np.arange(2.0**22))
    tracemalloc.start()
    try:
        command("put", name, f"in{suffix}")
        command("get", name, "-o", f"out{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < array.nbytes / 2
    assert_same(LOAD[suffix](f"out{suffix}"), array)
    client.delete(name)


@pytest.mark.parametrize("file", ["model.npz", "model.safetensors"])
def test_files_of_several_tensors(command, client, name, file):
    tensors = {f"{name}.a": TABLE, f"{name}.b": TABLE.T.copy()}
    np.savez("model.npz", **tensors)
    save_file(tensors, "model.safetensors")
    with pytest.raises(Refused, match="--key or --all") as caught:
        command("put", name, file)
    assert [line.split()[0] for line in caught.value.args[1].splitlines()] == list(tensors)
    command("put", "--all", file)
    command("put", "prefix", file, "--all")
    for key, expected in tensors.items():
        assert_same(client.get(key), expected)
        assert_same(client.get(f"prefix.{key}"), expected)
    command("run", "matmul", f"{file}:{name}.a", f"{file}:{name}.b", "-o", "product.npy")
    np.testing.assert_allclose(np.load("product.npy"), TABLE @ TABLE.T, rtol=1e-15)


@pytest.mark.parametrize(("key", "bad"), [("a/b", TABLE), ("b", np.array(["text"])), ("b", np.array([{}]))])
def test_put_all_stores_nothing_if_one_is_refused(command, client, name, key, bad):
    np.savez("model.npz", **{"a": TABLE, key: bad})
    with pytest.raises(Refused, match=r"model\.npz"):
        command("put", name, "model.npz", "--all")
    assert not [entry for entry in client.tensors() if entry["name"].startswith(name)]


def test_run_into(command, client, name):
    client.put(name, np.zeros((3, 2), np.float32))
    Path("updates.csv").write_text("id,x,y\n2,0.5,1\n1,3,4\n")
    assert not command(
        "run", "scatter_add", f'{{"ref": "{name}"}}', "updates.csv:id", "updates.csv:x,y", "--into", name
    )
    assert_same(client.get(name), np.float32([[0, 0], [3, 4], [0.5, 1]]))
    command("run", "top_k", "[4, 9]", "--into", f"{name}.values", "--into", f"{name}.indices")
    assert [client.get(f"{name}.{part}").tolist() for part in ("values", "indices")] == [[9], [1]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run neg 1 -o out.xlsx", "suffix is not one of .npy, .npz"),
        ("get absent -o out.txt", "suffix is not one of"),
        ("run neg [[[1]]] -o out.csv", r"cannot hold shape \[1, 1, 1\]"),
        ("run top_k [[[1]]] -o first.npy -o out.parquet", "cannot hold shape"),
        ("run top_k [1] --into a", "2 output.*--into is given 1"),
        ("run neg 1 --into a -o out.npy", "not both"),
        ("run neg good.npy --columns 1", "no input is a table"),
        ("run neg good.npy:a", "has no keys"),
        ("run neg absent.csv", "No such file"),
        ("put a good.npy --columns 1", "not a table"),
        ("put a good.npy --dtype int8", "only for text"),
        ("put a ref.json", "has no data"),
        ("put a model.pt", "pickle.*save_file"),
        ("put a model.bin", "pickle.*save_file"),
        ("run neg list.data", "pickle.*save_file"),
        ("put a book.xlsx", "save a spreadsheet as CSV"),
        *((f"put a cut{suffix}", "cannot read") for suffix in (".npz", ".parquet", ".safetensors", ".json")),
        *((f"put a empty{suffix}", "cannot read") for suffix in FORMATS),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_file(command, words, message):
    np.save("good.npy", TABLE)
    Path("ref.json").write_text('{"ref": "a"}')
    Path("list.data").write_bytes(pickle.dumps([1]))
    Path("model.pt").write_bytes(pickle.dumps([1], protocol=0))
    for path, member in {"model.bin": "model/data.pkl", "book.xlsx": "xl/workbook.xml"}.items():
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(member, b"")
    for suffix, save in SAVE.items():
        save(cut := f"cut{suffix}", TABLE)
        Path(cut).write_bytes(Path(cut).read_bytes()[:-9])
        Path(f"empty{suffix}").touch()
    before = files()
    with pytest.raises(Refused, match=message):
        command(*words.split())
    assert files() == before


def test_parquet_leaves_out_pandas_index_and_picks_columns(command, client, name):
    frame = pd.DataFrame({"a": np.float32([1.5, 2]), "b": np.int16([3, 4])}, pd.Index([7, 2**63 + 1], name="id"))
    frame.to_parquet("x.parquet")
    for flags, expected in {
        (): np.float32([[1.5, 3], [2, 4]]),
        ("--columns", "b,1,b"): np.float32([[3, 1.5, 3], [4, 2, 4]]),
        ("--columns", "id"): np.uint64([7, 2**63 + 1]),
    }.items():
        command("put", name, "x.parquet", *flags)
        assert_same(client.get(name), expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1, 2, 3, None], "row 4, column 2 .'b'.: the cell is empty"),
        ([1, 2, 2**53 + 1, 4], "row 3, column 2 .'b'.: 9007199254740993 would be rounded"),
        (list("wxyz"), "row 1, column 2 .'b'.: the column holds string"),
    ],
)
def test_a_bad_parquet_cell_is_named(command, monkeypatch, column, message):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 2)
    pq.write_table(pa.table({"a": [0.5] * 4, "b": column}), "x.parquet")
    with pytest.raises(Refused, match=message):
        command("run", "neg", "x.parquet")


def test_parquet_without_its_extra(command, monkeypatch):
    SAVE[".parquet"]("x.parquet", TABLE)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    for words in (["x.parquet"], ["1", "-o", "y.parquet"]):
        with pytest.raises(Refused, match=r"needs the \[parquet\] extra"):
            command("run", "neg", *words)
    assert files() == ["x.parquet"]
