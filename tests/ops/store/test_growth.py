"""Tensors that grow in place, and the parts of a table."""

import resource
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, load_file, save

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import InvalidArgument, NotFound, StorageFull
from opwire_ops.reference.patches import unchanged
from opwire_ops.store.journal import stored_bytes
from opwire_ops.store.layout import PARTS, TABLE
from opwire_ops.store.store import Store
from tests.ops.store.driver import append, contents, get, inode, litter, pin, put, remove, write_table

pytestmark = pytest.mark.usefixtures("row_writes")


def test_appends_leave_one_file_that_any_reader_takes(store):
    put(store, "t", expected := np.zeros((0, 2), np.int16))
    other, before = Store(store.root), inode(store, "t")
    for count in (1, 9, 90, 900):
        assert np.array_equal(get(other, "t"), expected)
        append(store, "t", more := np.full((count, 2), count, np.int16))
        expected = np.concatenate([expected, more])
        assert np.array_equal(load_file(store.root / "t.safetensors")["t"], expected)
    assert inode(store, "t") == before
    assert stored_bytes(store.root) == (store.root / "t.safetensors").stat().st_size


@pytest.mark.parametrize("tail", [b"", b"junk"])
def test_a_file_with_no_room_in_its_header_is_rewritten_once(store, tail):
    (store.root / "t.safetensors").write_bytes(save({"t": np.ones(9)}) + tail)
    append(store, "t", np.full(1, 2.0))
    before = inode(store, "t")
    append(store, "t", np.full(1, 3.0))
    assert (inode(store, "t"), contents(store)) == (before, {"t": [1] * 9 + [2, 3]})


def test_a_download_does_not_see_an_append(store):
    put(store, "t", np.zeros(2))
    with pin(store, "t") as file:
        append(store, "t", np.ones(1))
        assert load(file.read())["t"].tolist() == [0, 0]
    assert contents(store) == {"t": [0, 0, 1]}


def test_growth_counts_against_the_limit_exactly(tmp_path):
    store = Store(tmp_path, limit=1024)
    put(store, "t", np.zeros(1024 - 128 - 3, np.uint8))
    with pytest.raises(StorageFull, match="max_store_bytes"):
        append(store, "t", np.ones(4, np.uint8))
    append(store, "t", np.ones(3, np.uint8))
    assert get(store, "t").sum() == 3


def test_growth_that_the_system_refuses_changes_nothing(store):
    put(store, "t", np.zeros(2**20, np.uint8))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20 + 1000, limits[1]))
    try:
        with pytest.raises(StorageFull):
            append(store, "t", np.ones(2000, np.uint8))
        append(store, "t", np.ones(2, np.uint8))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert get(Store(store.root), "t")[2**20 - 1 :].tolist() == [0, 1, 1]
    assert not litter(store.root)


class TestTable:
    @pytest.fixture(autouse=True)
    def table(self, store):
        write_table(store, "a.rows", lambda _: {part: np.arange(3) for part in PARTS})

    def test_parts_grow_shrink_and_are_replaced_together(self, store):
        def change(parts):
            rows = unchanged(parts["rows"]).updated(np.array([4]), np.array([[9]]))
            keys = unchanged(parts["keys"])
            return {"rows": replace(rows, length=6), "keys": replace(keys, length=1), "index": np.array([7])}

        write_table(store, "a.rows", change)
        parts = {part: array.tolist() for part, array in Store(store.root).maps.parts("a.rows").items()}
        assert parts == {key: [0, 1, 2] for key in PARTS} | {"rows": [0, 1, 2, 0, 9, 0], "keys": [0], "index": [7]}

    def test_a_pinned_table_stays_as_it_was(self, store):
        def bump(parts):
            return {"rows": unchanged(parts["rows"]).updated(np.array([0]), parts["rows"][:1, None] + 1)}

        with store.transaction(["a.rows"], [], Deadline(), TABLE) as transaction:
            pinned = transaction.pin_table("a.rows")
        with closing(pinned):
            write_table(store, "a.rows", bump)
            assert (pinned.parts["rows"][0], store.maps.parts("a.rows")["rows"][0]) == (0, 1)

    def test_a_missing_part_is_damage_and_the_table_can_be_deleted(self, store):
        (store.root / "tables/a.rows.keys.safetensors").unlink()
        with pytest.raises(InvalidArgument, match=r"table 'a.rows' is damaged .*keys.* is missing.*restore it"):
            store.maps.parts("a.rows")
        assert [set(entry) for entry in store.listing(TABLE, lambda *_: {})] == [{"name", "error"}]
        remove(store, "a.rows", TABLE)
        with pytest.raises(NotFound, match="no table"):
            store.maps.parts("a.rows")
        assert not list((store.root / "tables").iterdir())
