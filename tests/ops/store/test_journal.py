"""The journal's records, its bound and its replay."""

import errno
import os
import struct
import tracemalloc
import zlib

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.store import changes, journal
from opwire_ops.store.changes import Patch
from opwire_ops.store.journal import locked_journal, stored_bytes
from opwire_ops.store.layout import JOURNAL
from opwire_ops.store.records import SECTOR, Header
from opwire_ops.store.rows import RowWriter
from opwire_ops.store.store import Store
from tests.ops.store.driver import contents, files, get, inode, lay_out, put, remove, write


def journal_size(store):
    return (store.root / JOURNAL).stat().st_size


def patch(size, offsets, data):
    return Patch("t.safetensors", size, np.array(offsets, "<i8").view(np.uint8).data, memoryview(data))


@pytest.fixture
def unmade(store):
    """The files before a transaction over two tensors, and its record."""
    put(store, "a", np.zeros((4, 2), np.int32))
    put(store, "b", np.zeros((4, 2), np.int32))
    store.close()
    before = files(store.root)
    write(store, a=([1], [[1, 2]]), b=([0, 3], [[3, 4], [5, 6]]))
    return before, files(store.root)[JOURNAL][SECTOR:]


OLD = {"a": [[0, 0]] * 4, "b": [[0, 0]] * 4}
NEW = {"a": [[0, 0], [1, 2], [0, 0], [0, 0]], "b": [[3, 4], [0, 0], [0, 0], [5, 6]]}


def recovered(store, before, tail):
    for file, data in (before | {JOURNAL: before[JOURNAL] + tail}).items():
        with (store.root / file).open("r+b") as opened:
            opened.write(data)
            opened.truncate()
    with locked_journal(store.root, Deadline(), replay=True):
        return {name: get(store, name).tolist() for name in OLD}


def test_a_record_that_is_cut_at_any_byte_changes_nothing(store, unmade, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    before, record = unmade
    for length in range(len(record)):
        assert recovered(store, before, record[:length]) == OLD, length
        assert journal_size(store) == SECTOR
    assert recovered(store, before, record) == NEW


def test_a_record_with_any_wrong_byte_changes_nothing(store, unmade, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    before, record = unmade
    for position in range(12 + int.from_bytes(record[4:12], "little")):
        wrong = bytearray(record)
        wrong[position] ^= 0x10
        assert recovered(store, before, wrong) == OLD, position


@pytest.mark.parametrize("tail", [bytes(SECTOR), b"\xff" * 700, b"\x01"], ids=["zeros", "ones", "byte"])
def test_writing_goes_on_after_a_torn_tail(store, unmade, tail):
    before, record = unmade
    assert recovered(store, before, record + tail) == NEW
    write(store, a=([0], [[7, 7]]))
    lay_out(store.root, before | {JOURNAL: files(store.root)[JOURNAL]})
    assert contents(Store(store.root)) == NEW | {"a": [[7, 7], *NEW["a"][1:]]}


@pytest.mark.parametrize(
    "change",
    [
        {"type": "remove", "file": "../outside.safetensors"},
        {"type": "replace", "file": "a.safetensors", "staged": "../../../outside.safetensors"},
        {"type": "patch", "file": "a.safetensors", "size": 160, "offsets": struct.pack("<q", 159), "data": b"xx"},
        {"type": "patch", "file": "a.safetensors", "size": 160, "offsets": struct.pack("<2q", 140, 130), "data": b"xx"},
    ],
)
def test_a_record_that_makes_no_sense_is_not_made(store, unmade, change):
    (outside := store.root.parent / "outside.safetensors").write_text("mine")
    body = msgpack.packb([change])
    record = (struct.pack("<IQ", zlib.crc32(body), len(body)) + body).ljust(SECTOR, b"\0")
    assert recovered(store, unmade[0], record) == OLD
    assert outside.read_text() == "mine"


@pytest.mark.parametrize("where", ["header", "length", "made record", "record before a good one"])
def test_a_damaged_journal_says_what_to_do_and_rolls_nothing_back(store, where):
    put(store, "t", np.zeros(2, np.int8))
    store.close()
    for value in (1, 2, 3):
        write(store, t=([0], [[value]]))
    with (store.root / JOURNAL).open("r+b") as file:
        if where == "record before a good one":  # a power cut may leave the header behind the records
            file.write(Header(SECTOR, 0, 0).to_bytes())
        file.seek(0 if where == "header" else 2 * SECTOR + 20)
        file.truncate(2 * SECTOR) if where == "length" else file.write(b"rot")
    before = files(store.root)
    with pytest.raises(InvalidArgument, match=r"journal is damaged .* restore a backup .* move that file"):
        Store(store.root)
    assert files(store.root) == before
    (store.root / JOURNAL).unlink()
    assert contents(Store(store.root)) == {"t": [3, 0]}


def test_updates_to_a_file_that_was_damaged_are_dropped_for_it_alone(store, unmade):
    before, record = unmade
    lay_out(store.root, before | {JOURNAL: before[JOURNAL] + record, "a.safetensors": b"short"})
    assert get(Store(store.root), "b").tolist() == NEW["b"]
    assert (store.root / "a.safetensors").read_bytes() == b"short"


def test_a_journal_of_another_format_is_left_alone(store):
    later = struct.pack("<8sQQQ", b"opwirej\n", 3, SECTOR, 0).ljust(2 * SECTOR, b"x")
    (store.root / JOURNAL).write_bytes(later)
    for read_only in (False, True):
        with pytest.raises(InvalidArgument, match=r"has format 3.*later opwire"):
            Store(store.root, read_only=read_only)
    assert (store.root / JOURNAL).read_bytes() == later


def test_the_journal_is_bounded(store):
    put(store, "t", np.zeros((64, 2**18), np.uint8))
    before, sizes = inode(store, "t"), []
    for step in range(1, 21):
        write(store, t=([step, step + 2, step + 4, step + 6], np.full((4, 2**18), step)))
        sizes.append(journal_size(store))
    assert journal.LEAST_BYTES - 2**21 < max(sizes) <= journal.LEAST_BYTES
    assert SECTOR in sizes
    assert inode(store, "t") == before
    store.close()
    assert journal_size(store) == SECTOR
    assert get(store, "t")[:, -1].tolist() == [0, *range(1, 21), 19, 20, 19, 20, 19, 20, *[0] * 37]


def test_a_long_journal_is_emptied_once_it_is_idle(store, monkeypatch):
    monkeypatch.setattr("opwire_ops.store.store.LEAST_BYTES", SECTOR)
    put(store, "t", np.zeros(1))
    store.checkpoint_if_idle()
    assert journal_size(store) > SECTOR
    os.utime(store.root / JOURNAL, (0, 0))
    store.checkpoint_if_idle()
    assert journal_size(store) == SECTOR


def test_many_short_records_fill_the_journal_too(store, monkeypatch):
    monkeypatch.setattr(journal, "MOST_RECORDS", 3)
    put(store, "t", np.zeros(1))
    sizes = [write(store, t=([0], [[1]])) or journal_size(store) // SECTOR for _ in range(5)]
    assert sizes == [3, 1, 2, 3, 1]


def test_what_a_failed_flush_dropped_is_written_again(store, monkeypatch):
    put(store, "t", np.zeros(1, np.int8))
    path, before = store.root / "t.safetensors", files(store.root)["t.safetensors"]
    write(store, t=([0], [[1]]))

    def fail(_):
        path.write_bytes(before)
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(OSError, match="Input/output"):
            store.close()
    store.close()
    assert (contents(store), journal_size(store)) == ({"t": [1]}, SECTOR)


def test_replay_does_not_depend_on_one_read_taking_the_whole_journal(store, unmade, monkeypatch):
    """Linux cuts a read short at 2 GiB, and a record may be longer."""
    before, record = unmade
    read = os.pread
    monkeypatch.setattr(os, "pread", lambda descriptor, size, offset: read(descriptor, min(size, 64), offset))
    assert recovered(store, before, record) == NEW


@given(st.lists(st.tuples(st.sampled_from([1, 2, 6, 24, 96]), st.randoms(use_true_random=True)), min_size=1))
def test_rows_of_mixed_widths_end_as_if_written_in_order(tmp_path_factory, writes):
    path = tmp_path_factory.getbasetemp() / "t.safetensors"
    path.write_bytes(expected := bytearray(8 + 96))
    patches = []
    for width, chance in writes:
        offsets = sorted(chance.sample(range(8, 104, width), chance.randint(1, min(5, 96 // width))))
        patches.append(patch(104, offsets, data := chance.randbytes(width * len(offsets))))
        for row, offset in enumerate(offsets):
            expected[offset : offset + width] = data[row * width :][:width]
    changes.make(path.parent, patches, RowWriter())
    assert path.read_bytes() == expected


def test_replay_of_mixed_widths_takes_memory_like_its_data(tmp_path):
    (tmp_path / "t.safetensors").write_bytes(bytes(2**22))
    patches = [patch(2**22, [0], b"w" * 2**22), patch(2**22, [5], b"n")]
    tracemalloc.start()
    changes.make(tmp_path, patches, RowWriter())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    assert (tmp_path / "t.safetensors").read_bytes()[:8] == b"wwwwwnww"


def test_replay_under_readers_never_shows_an_older_state(store, monkeypatch):
    """A worker that restarts redoes the journal while the others serve, and while downloads hold files."""
    put(store, "t", np.zeros((2, 4), np.int8))
    put(store, "gone", np.zeros(1, np.int8))
    write(store, t=([0, 1], [[1] * 4] * 2))
    write(store, t=([1, 6], [[2], [2]]))
    write(store, t=([0], [[3] * 4]))
    remove(store, "gone")
    put(store, "gone", np.ones(1, np.int8))
    expected, seen = contents(store), []
    write_rows = RowWriter.write
    monkeypatch.setattr(RowWriter, "write", lambda *given: (write_rows(*given), seen.append(contents(store))))
    Store(store.root)
    assert seen
    assert all(each == expected for each in seen)


def test_the_count_of_stored_bytes_follows_the_files(store):
    def on_disk():
        return sum(path.stat().st_size for path in store.root.glob("*.safetensors"))

    put(store, "a", np.zeros(100))
    write(store, a=np.zeros(10), b=np.zeros(50))
    assert stored_bytes(store.root) == on_disk() > 480
    remove(store, "b")
    assert stored_bytes(store.root) == on_disk() < 480
    (store.root / "copied.safetensors").write_bytes((store.root / "a.safetensors").read_bytes())
    assert stored_bytes(Store(store.root).root) == on_disk()
