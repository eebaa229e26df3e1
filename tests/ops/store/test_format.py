"""A store of format 1 opens, whatever is written today. Never remake the fixture: add one for a new format."""

import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import opwire
from opwire_ops.graph.graph import substitute
from opwire_ops.graph.tensors import key_of
from opwire_ops.store.store import Store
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
