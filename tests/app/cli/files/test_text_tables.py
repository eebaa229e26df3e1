"""CSV and TSV files as people save them: the same tensor, or a message, and never another tensor."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from opwire_app.cli.files import read_file
from opwire_app.cli.files.options import ReadOptions
from tests.app.cli.running import Refused
from tests.support.samples import assert_same

TABLE = np.array([[1.5, -2.0, 0.125], [4.0, 5.25, 1e-7], [1234.0, 0.1, 7.0]])
FRAME = pd.DataFrame(TABLE, columns=["a", "Größe", "c d"])
ENGLISH = "1.5,-2,0.125\r\n4,5.25,1E-07\r\n1234,0.1,7\r\n"
GERMAN = ENGLISH.replace(",", ";").replace(".", ",")

SAVERS = {
    "pandas": FRAME.to_csv,
    "pandas, no index": lambda path: FRAME.to_csv(path, index=False),
    "pandas, no names": pd.DataFrame(TABLE).to_csv,
    "pandas, no names or index": lambda path: pd.DataFrame(TABLE).to_csv(path, index=False),
    "pandas, no names, shuffled": pd.DataFrame(TABLE, [2, 0, 1]).to_csv,
    "pandas, no header": lambda path: FRAME.to_csv(path, index=False, header=False),
    "pandas, text index": FRAME.set_axis(["x;", "y,", "z"]).to_csv,
    "pandas, two indexes": FRAME.set_axis(pd.MultiIndex.from_arrays([[5, 5, 6], [1, 2, 1]])).to_csv,
    "pandas, saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv,
    "pandas, tabs": lambda path: FRAME.to_csv(path, sep="\t"),
    "pandas, German": lambda path: FRAME.to_csv(path, sep=";", decimal=","),
    "pandas, quoted": lambda path: FRAME.to_csv(path, quoting=csv.QUOTE_ALL, decimal=","),
    "savetxt": lambda path: np.savetxt(path, TABLE),
    "savetxt, padded": lambda path: np.savetxt(path, TABLE, "%16.8f", header="a b c"),
    "savetxt, commas": lambda path: np.savetxt(path, TABLE, delimiter=", ", header="a,b,c"),
    "Excel, English": lambda path: path.write_bytes(f"a,Größe,c\r\n{ENGLISH}".encode("cp1252")),
    "Excel, German": lambda path: path.write_bytes(f"a;Größe, cm;c\r\n{GERMAN}".encode("cp1252")),
    "Excel, German, no header": lambda path: path.write_bytes(GERMAN.encode()),
    "Excel, German, tabs": lambda path: path.write_bytes(GERMAN.replace(";", "\t").encode()),
    "Excel, empty edges": lambda path: path.write_bytes(f"a;b;c\r\n{GERMAN};;\r\n".replace("\r", ";;\r").encode()),
    "Excel, with a hint": lambda path: path.write_bytes(f"sep=;\r\n{GERMAN}".encode()),
}
RESPELLINGS = {
    "as saved": lambda lines: b"\n".join(lines) + b"\n",
    "BOM and CRLF": lambda lines: b"\xef\xbb\xbf" + b"\r\n".join(lines),
    "CR": b"\r".join,
    "blank rows": lambda lines: b"\n" + b"\n\n".join(lines) + b"\n \n\n",
}


@pytest.mark.parametrize("saver", SAVERS)
def test_the_same_table_however_it_was_saved(tmp_path, saver):
    SAVERS[saver](path := tmp_path / "table.csv")
    lines = path.read_bytes().splitlines()
    for respell in RESPELLINGS.values():
        path.write_bytes(respell(lines))
        assert_same(read_file(str(path), ReadOptions())[1][""].as_written(), TABLE)


@pytest.fixture
def stored(command, client, name):
    """A function that gives the tensor that `put` makes of some text."""

    def put(text, flags=""):
        Path("x.csv").write_text(text)
        command("put", name, "x.csv", *flags.split())
        return client.get(name)

    return put


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("9007199254740993,-9223372036854775808", "", np.int64([[2**53 + 1, -(2**63)]])),
        ("id\n18446744073709551615\n1\n\n", "", np.uint64([2**64 - 1, 1])),
        ("my values\n1\n2", "", np.int64([1, 2])),
        ("1\n" * 300 + "0.5", "", np.float64([1] * 300 + [0.5])),
        ("-inf,nan\n1,2", "", np.float64([[-np.inf, np.nan], [1, 2]])),
        ("WAHR;FALSCH\nTrue;false", "", np.array([[True, False]] * 2)),
        ("1,234;5\n", "", np.float64([[1.234, 5]])),
        ("1.234;0.5\n", "", np.float64([[1.234, 0.5]])),
        ("1.234;5\n", "--decimal .", np.float64([[1.234, 5]])),
        ("x\n1,5\n2\n", "--decimal ,", np.float64([1.5, 2])),
        ("0,1\n5,6\n", "--header", np.int64([[5, 6]])),
        ("0,1\n5,6\n", "--no-header", np.int64([[0, 1], [5, 6]])),
        ("0,5\n1,6\n", "--index", np.int64([5, 6])),
        ("0,5\n1,6\n", "--no-index", np.int64([[0, 5], [1, 6]])),
        (",a\n3,5\n", "--no-index", np.int64([[3, 5]])),
        ('who,x,y\n"a;\nb",1,2\nc,3,4\n', "--columns y,2", np.int64([[2, 1], [4, 3]])),
        (",0,1\n0,5,6\n", "--columns 1", np.int64([6])),
        ("a,b\n0,1\n1,5\n", "", np.int64([[0, 1], [1, 5]])),
        ("# a b\n0 1\n1 5\n", "", np.int64([[0, 1], [1, 5]])),
        ("# run 7\n# a, b\n1, 2\n3, 4\n", "--columns b", np.int64([2, 4])),
        ("Preis\n1,5\n2\n-3,25\n", "", np.float64([1.5, 2, -3.25])),
        ("sep=;\n1,5\n2,5\n", "", np.float64([1.5, 2.5])),
        ("1,2,\n3,4,\n,,\n", "", np.int64([[1, 2], [3, 4]])),
        ("1,05\n2,25\n", "--decimal .", np.int64([[1, 5], [2, 25]])),
        ("1,2\n", "--dtype float32", np.float32([[1, 2]])),
    ],
)
def test_values(stored, text, flags, expected):
    assert_same(stored(text, flags), expected)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("values", [[0, 1, 2], [0, 2, 1], [[0, 1], [1, 5]], [[0, 7], [1, 5]], [[0, 1, 2], [3, 4, 5]]])
def test_an_output_that_counts_from_zero_needs_no_flag(command, client, name, values, suffix):
    command("run", "add", json.dumps(values), "0", "-o", path := f"x{suffix}")
    command("put", name, path)
    assert_same(client.get(name), np.int64(values))
    separator = "," if suffix == ".csv" else "\t"
    assert_same(np.loadtxt(path, np.int64, delimiter=separator), np.int64(values))
    assert_same(pd.read_csv(path, sep=separator, header=None).to_numpy().squeeze(), np.int64(values))


def test_commas_in_a_tsv_file_may_be_decimal_marks(command):
    Path("x.tsv").write_text("1,5\n2,5\n")
    with pytest.raises(Refused, match="'1,5' may be one number"):
        command("run", "neg", "x.tsv")


def test_negative_zero_among_whole_numbers(stored):
    assert np.signbit(stored("-0\n1\n")).tolist() == [True, False]


def test_run_keeps_large_integers(command):
    Path("x.csv").write_text("name,id\nx,18446744073709551615\n")
    assert json.loads(command("run", "add", "x.csv", "0", "--columns", "id"))["data"] == [2**64 - 1]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a,b\n1,2\n\n3,\n", "", r"row 4, column 2 \('b'\): the cell is empty"),
        ("1,2\n,\n3,4\n", "", "row 2, column 1: the cell is empty"),
        (",2\n3,4\n", "", "row 1, column 1: the cell is empty"),
        ("x\n1\n\n2\n", "", "row 3, column 1 .*empty"),
        ("1,2\n" * 300 + "3,four\n", "", "row 301, column 2: 'four' is not a number"),
        ("1,2\n#N/A,4\n", "", "row 2, column 1: '#N/A' is not a number"),
        ("1,x\n3,4\n", "", "row 1, column 2: 'x' is not a number.*--header"),
        *((f"{word}\n1\n", "", "row 1, column 1: .* not a number") for word in ("1O", "NA", "#DIV/0!", "$5", "1_0")),
        ("1\ntrue\n", "", "row 2, column 1: 'true' is not a number"),
        ("1,2\n3,4,5\n6,7,8\n", "", "row 2 has 3 cell"),
        ("1,2\n3\n4\n", "", "row 2 has 1 cell.*--decimal"),
        ('1,2\n3,"4\n', "", "row 2 is not valid CSV"),
        ("0,1,2\n1.5,2.5,3.5\n", "", "column labels.*--header or --no-header"),
        (",0\n7,2.5\n", "", "column labels.*--header or --no-header"),
        ("0,1.5\n1,2.5\n", "", "index.*--index or --no-index"),
        ("id,x\n0,1.5\n1,2.5\n", "", "index.*--index or --no-index"),
        ("0,1\n0.5,1.6\n1.0,2.7\n", "", "column labels"),
        (",2020,2021\n0,1,2\n", "", "row 1, column 1: the cell is empty.*--header"),
        ("1,05\n2,25\n", "", "'1,05' may be one number"),
        ("2,500\n1,000\n", "", "'1,000' may be one number"),
        ("title\n1,2,3\n", "", "row 2 has 3 cell"),
        ("1,\n3,4\n", "", "row 1, column 2: the cell is empty"),
        ("1,2,\n" * 300 + "1,2,3\n", "", "row 301 has 3 cell.* has 2"),
        ('x\n1\n""\n', "", "row 3, column 1 .*empty"),
        ("5;1.234\n", "", "row 1, column 2: '1.234' may have .* thousands"),
        ('5,"1,234"\n', "", "row 1, column 2: '1,234' may have .* thousands"),
        ("1.234;0,5\n", "", "row 1, column 1: '1.234' is not a number with the decimal mark ','"),
        ("0.5,9007199254740993\n", "", "row 1, column 2: .* would be rounded"),
        ("-1,18446744073709551615\n", "", "row 1, column 2: .* would be rounded"),
        ("1e999\n", "", "too large"),
        ("1.5\n", "--dtype int32", "not exactly"),
        ("a,b\n", "", "no rows of numbers"),
        ("1\0,\x002\0", "", "not UTF-8"),
        ("a,b\n1,2\n", "--columns c", "no column 'c'.*'a', 'b'"),
        ("a,a\n1,2\n", "--columns a", "several columns"),
        ("0,1\n5,6\n", "--header --columns 2", "no column is named '2'"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(stored, text, flags, message):
    with pytest.raises(Refused, match=message):
        stored(text, flags)


def test_a_long_table_needs_little_more_than_its_tensor(tmp_path):
    np.savetxt(tmp_path / "x.csv", table := np.random.default_rng(0).random((10_000, 4)), delimiter=",")
    tracemalloc.start()
    try:
        _, tensors = read_file(str(tmp_path / "x.csv"), ReadOptions())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(tensors[""].as_written(), table)
    assert peak < 3 * table.nbytes
