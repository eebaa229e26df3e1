"""A store of each format opens, whatever is written today. Never remake a fixture: add one for a new format."""

import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import opwire
from opwire_ops.core.deadline import Deadline
from opwire_ops.graph.graph import substitute
from opwire_ops.graph.tensors import key_of
from opwire_ops.store.check import Report, check
from opwire_ops.store.layout import JOURNAL
from opwire_ops.store.store import Store
from opwire_ops.tables.loops import ON_NUMPY
from opwire_ops.tables.table import Table
from tests.ops.store.driver import contents, get, litter

# Its journal has a patch and a removal that are made, and then a record, of a patch and a staged file, that is not.
FIXTURE = Path(__file__).parents[2] / "fixtures" / "store-format-1"


def test_format_1_opens_whole(tmp_path):
    assert load_file(FIXTURE / "table.safetensors")["table"].tolist() == [[7, 7], [2, 3], [4, 5]]
    store = Store(shutil.copytree(FIXTURE, tmp_path / "store"))
    assert contents(store) == {"half": [1.5, -2], "steps": 2, "table": [[7, 7], [2, 3], [8, 9]]}
    assert [get(store, name).dtype.name for name in ("half", "steps", "table")] == ["bfloat16", "int64", "float32"]
    assert not litter(store.root)
    saved = store.maps.graphs.get("lookup")
    graph = substitute(saved.computation.graph, {key_of(opwire.Stored("table")): get(store, "table")})
    (scaled,) = opwire.run(graph.outputs, feeds={"ids": np.array([2])}, backend="numpy")
    assert (saved.computation.names, scaled.tolist()) == (["scaled"], [[80, 900]])


def test_the_upgrade_only_stamps_the_journal(tmp_path):
    """A release of format 1 opens a store only if its journal has that stamp."""
    Store(root := shutil.copytree(FIXTURE, tmp_path / "store")).close()
    assert (root / JOURNAL).read_bytes()[:16] == b"opwirej\n" + (2).to_bytes(8, "little")
    for file in ("half.safetensors", "graphs/lookup.msgpack"):
        assert (root / file).read_bytes() == (FIXTURE / file).read_bytes()


def test_format_1_opens_in_the_middle_of_a_checkpoint(tmp_path):
    root = shutil.copytree(FIXTURE, tmp_path / "store")
    (root / JOURNAL).write_bytes((FIXTURE / JOURNAL).read_bytes()[:512])
    assert get(Store(root), "table").tolist() == [[7, 7], [2, 3], [4, 5]]


def test_format_2_opens_whole(tmp_path):
    """Its journal has two appends with receipts, of which the second is not made."""
    store = Store(shutil.copytree(FIXTURE.with_name("store-format-2"), tmp_path / "store"))
    assert contents(store) == {"log": [1, 2, 3, 4]}
    assert [store.note_of(key, Deadline()) for key in ("made", "unmade", "other")] == [b"made", b"unmade", None]
    table = Table(store.maps.parts("items"), ON_NUMPY)
    assert table.lookup(np.array([0, -1, 2**40, 7])).tolist() == [[4, 5], [0, 1], [2, 3], [0, 0]]
    assert (table.counts.steps, table.parts["state"].tolist()) == (1, [[4, 4]] * 3)
    assert table.definition.optimizer == opwire.Adagrad(lr=1)


def test_a_backup_of_format_2_is_whole():
    assert check(FIXTURE.with_name("backup-format-2")) == Report(checked=2, has_checksums=True)


def test_a_check_of_a_crashed_store_changes_nothing_and_names_a_damaged_journal(tmp_path):
    root = shutil.copytree(FIXTURE, tmp_path / "store")
    report = check(root)
    assert (report.faults, len(report.notes)) == ([], 1)
    journal = (root / JOURNAL).read_bytes()
    assert journal == (FIXTURE / JOURNAL).read_bytes()
    (root / JOURNAL).write_bytes(journal[:530] + b"rot" + journal[533:])
    (root / "half.safetensors").write_bytes(b"rot")
    assert [fault.file for fault in check(root).faults] == [JOURNAL, "half.safetensors"]
