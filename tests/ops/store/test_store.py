"""Names, damaged files, the limit, pinned files and read-only stores."""

import difflib
import errno
import io
import os
import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, load_file, save

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import DeadlineExceeded, Forbidden, InvalidArgument, NotFound, Overloaded, StorageFull
from opwire_ops.store import tensor_file, updates
from opwire_ops.store.layout import GRAPH, LOCKS, MOST_SUGGESTED, STAGING, TABLE, TENSOR
from opwire_ops.store.store import Store
from tests.ops.store.driver import contents, get, inode, litter, pin, publish, put, put_file, remove, write

KIB = np.zeros(1024 - 128, np.uint8)  # with its header


def listed(store):
    return {entry["name"]: entry.get("error") for entry in store.listing(TENSOR, lambda name, _: {"name": name})}


@pytest.mark.parametrize("name", ["../x", ".hidden", "a/b", "", "-a", "a b", "a\n", "a\0", "é", "x" * 129, ".opwire"])
def test_bad_names(store, name):
    for action in (
        lambda: put(store, name, KIB),
        lambda: get(store, name),
        lambda: write(store, **{name: KIB}),
        lambda: pin(store, name),
        lambda: remove(store, name),
        lambda: put_file(store, GRAPH, name, b"x"),
        lambda: store.maps.graphs.get(name),
    ):
        with pytest.raises(InvalidArgument, match="cannot name"):
            action()


def test_awkward_names(store):
    names = ["0", "a..b", "graphs", "t.safetensors", "t", "x" * 128]
    for number, name in enumerate(names):
        put(store, name, np.zeros(1, int))
        write(store, **{name: ([0], [[number]])})
    assert contents(Store(store.root)) == {name: [number] for number, name in enumerate(names)}


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_the_safetensors_library_reads_each_dtype(store, dtype):
    from safetensors import deserialize

    put(store, "t", array := np.arange(6).reshape(2, 3).astype(dtypes.NUMPY[dtype]))
    ((name, tensor),) = deserialize((store.root / "t.safetensors").read_bytes())
    assert (name, tensor["shape"], bytes(tensor["data"])) == ("t", [2, 3], array.tobytes())
    if dtype != "bfloat16":  # which NumPy alone lacks
        assert load_file(store.root / "t.safetensors")["t"].dtype == dtype


def test_a_file_from_the_safetensors_library_is_a_tensor(store):
    (store.root / "theirs.safetensors").write_bytes(save({"weight": np.zeros((2, 2), np.float32)}))
    write(store, theirs=([1], [[1, 2]]))
    assert load_file(store.root / "theirs.safetensors")["weight"].tolist() == [[0, 0], [1, 2]]


def with_header(text, data=bytes(8)):
    return len(text).to_bytes(8, "little") + text.encode() + data


DAMAGE = {
    "empty": b"",
    "short": b"abc",
    "noise": bytes(range(256)),
    "cut short": save({"t": np.zeros(100)})[:-1],
    "two tensors": save({"t": np.zeros(1), "u": np.zeros(1)}),
    "no tensor": with_header("{}"),
    "not JSON": with_header("{]"),
    "not UTF-8": (8).to_bytes(8, "little") + b'{"\xff":{}}',
    "deep": with_header('{"t":' + "[" * 100_000),
    "dtype": with_header('{"t":{"dtype":"F8_E4M3","shape":[8],"data_offsets":[0,8]}}'),
    "our dtype's name": with_header('{"t":{"dtype":"float64","shape":[99],"data_offsets":[0,8]}}'),
    "shape": with_header('{"t":{"dtype":"U8","shape":[9],"data_offsets":[0,8]}}'),
    "negative": with_header('{"t":{"dtype":"U8","shape":[-8,-1],"data_offsets":[0,8]}}'),
    "later format": save({"t": np.zeros(1)}, {"opwire_format": "2"}),
}


@pytest.mark.parametrize("damage", [*DAMAGE, "a loop of links"])
def test_a_damaged_file_is_an_error_for_its_name_alone(store, damage):
    def spoil():
        if damage in DAMAGE:
            path.write_bytes(DAMAGE[damage])
        else:
            path.unlink()
            path.symlink_to(path)

    path = store.root / "bad.safetensors"
    put(store, "good", np.ones(1))
    put(store, "bad", np.ones(1))
    assert get(store, "bad") == 1
    spoil()
    for each in (store, Store(store.root)):
        with pytest.raises(InvalidArgument, match=r"stored tensor 'bad' is damaged \(.+\); put it again or delete it"):
            get(each, "bad")
        assert get(each, "good") == 1
        assert {name: bool(error) for name, error in listed(each).items()} == {"bad": True, "good": False}
    put(store, "bad", np.zeros(1))
    assert get(store, "bad") == 0
    spoil()
    remove(store, "bad")
    assert listed(store) == {"good": None}


def test_a_folder_in_a_tensors_place_stops_no_other_write(store):
    (store.root / "bad.safetensors").mkdir()
    for action in (lambda: put(store, "bad", KIB), lambda: remove(store, "bad")):
        with pytest.raises(InvalidArgument, match=r"cannot change its file 'bad\.safetensors'"):
            action()
    put(store, "good", np.ones(1))
    assert get(Store(store.root), "good") == 1
    assert not litter(store.root)


def test_a_file_that_may_not_be_written_is_replaced(store):
    put(store, "t", np.zeros(2))
    (path := store.root / "t.safetensors").chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write any file")
    write(store, t=([1], [[1]]))
    assert contents(store) == {"t": [0, 1]}


def test_running_out_of_descriptors_is_not_damage(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    put(store, "t", KIB)
    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(Overloaded, match="files open"):
        get(store, "t")


def test_a_missing_name_suggests_the_nearest(store):
    put(store, "embeddings", KIB)
    with pytest.raises(NotFound, match="no stored tensor 'embedings'; did you mean 'embeddings'"):
        get(store, "embedings")


def test_a_table_counts_once_among_the_names_to_suggest(store):
    names = [f"users-{number}" for number in range(MOST_SUGGESTED)]
    for name in names:
        for file in TABLE.files(name):
            (store.root / file).touch()
    for name in names:
        assert f"did you mean '{name}'" in str(TABLE.missing(store.root, name.replace("users", "user")))


class TestLimit:
    @pytest.fixture
    def store(self, tmp_path):
        store = Store(tmp_path, limit=3072)
        put(store, "a", KIB)
        put(store, "b", KIB)
        return store

    def test_it_is_exact_and_a_deletion_makes_room(self, store):
        with pytest.raises(StorageFull, match=r"1025 bytes beside the 2048 stored, over 3072 \(max_store_bytes\)"):
            put(store, "c", np.zeros(len(KIB) + 1, np.uint8))
        put(store, "c", KIB)
        remove(store, "a")
        put(store, "d", KIB)
        assert list(listed(store)) == ["b", "c", "d"]

    def test_a_tensor_that_is_patched_frees_nothing(self, store):
        with pytest.raises(StorageFull):
            write(store, a=([0], [[1]]), c=KIB, d=KIB)
        assert contents(store) == {"a": KIB.tolist(), "b": KIB.tolist()}
        assert not litter(store.root)

    def test_a_transaction_counts_as_a_whole(self, store):
        write(store, c=np.zeros(2048 - 128, np.uint8), a=KIB[:0], b=KIB[:0])
        with pytest.raises(StorageFull):
            write(store, a=KIB, b=KIB, c=np.zeros(len(KIB) + 1, np.uint8))

    def test_an_upload_counts_from_its_start(self, store):
        with closing(store.stage(TENSOR, "c", 1024, Deadline())):
            with pytest.raises(StorageFull):
                put(Store(store.root, limit=3072), "d", KIB)
            assert len(litter(store.root)) == 1
        put(store, "d", KIB)

    def test_what_a_dead_writer_staged_does_not_count(self, store):
        (store.root / STAGING / ("0" * 32)).write_bytes(bytes(1024))
        put(store, "c", KIB)
        assert not litter(store.root)

    def test_a_store_that_is_over_it_takes_writes_that_do_not_grow_it(self, store):
        store = Store(store.root, limit=100)
        put(store, "a", KIB[:5])
        with pin(store, "b"):
            write(store, b=([0], [[1]]))
        with pytest.raises(StorageFull):
            put(store, "a", KIB)
        assert (len(get(store, "a")), get(store, "b")[0]) == (5, 1)


def test_a_missing_name_is_compared_with_few_others_however_many_there_are(store, monkeypatch):
    compared = []
    monkeypatch.setattr(difflib, "get_close_matches", lambda _, known, **__: compared.extend(known))
    for number in range(1000):
        (store.root / TENSOR.file(f"t{number}")).touch()
    with pytest.raises(NotFound):
        get(store, "absent")
    assert 0 < len(compared) <= 32


def test_a_pinned_file_stays_as_it_was_through_updates_and_a_restart(store, monkeypatch):
    monkeypatch.setattr(updates, "_BLOCK", 16)
    put(store, "t", np.zeros(5))
    write(store, t=([0], [[1]]))
    with pin(store, "t") as file:
        write(store, t=([0, 3], [[2], [2]]))
        copy = inode(store, "t")
        write(Store(store.root), t=([4], [[3]]))
        assert inode(store, "t") == copy != os.fstat(file.fileno()).st_ino
        assert load(file.read())["t"].tolist() == [1, 0, 0, 0, 0]
    assert contents(Store(store.root)) == {"t": [2, 0, 0, 2, 3]}


def test_a_file_that_was_just_published_is_patched_in_place(store):
    header = tensor_file.header("t", tensor_file.Spec("uint8", (1,)))
    with closing(store.stage(TENSOR, "t", len(header) + 1, Deadline())) as staged:
        staged.write(header + b"\0")
        publish(store, TENSOR, "t", staged)
        before = inode(store, "t")
        write(store, t=([0], [[1]]))
    assert inode(store, "t") == before


def test_an_archive_is_of_one_moment(store):
    write(store, a=np.zeros(2), b=np.zeros(2), c=np.zeros(2))
    put_file(store, GRAPH, "g", b"old")
    with store.archive() as archive:
        write(store, a=([0], [[1]]), b=np.ones(3), d=np.ones(1))
        remove(store, "c")
        put_file(store, GRAPH, "g", b"newer")
        Store(store.root)
        data = b"".join(archive.chunks)
    assert len(data) == archive.size
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    assert members.pop("graphs/g.msgpack") == b"old"
    tensors = [(name, x.tolist()) for each in members.values() for name, x in load(each).items()]
    assert tensors == [(name, [0, 0]) for name in "abc"]


def test_a_write_that_is_past_its_deadline_changes_nothing(store):
    write(store, a=np.zeros(2), b=np.zeros(2))
    for values in ({"a": ([0], [[1]])}, {"a": ([0], [[1]]), "b": np.ones(2)}):
        (deadline := Deadline()).abandoned = True
        get(store, "a")
        with pytest.raises(DeadlineExceeded):
            write(store, deadline, **values)
    assert contents(Store(store.root)) == {"a": [0, 0], "b": [0, 0]}


def test_a_replaced_file_is_let_go(store):
    def descriptors():
        return len(list(Path("/dev/fd").iterdir()))

    other = Store(store.root)
    before = descriptors()
    for number in range(30):
        put(other, f"t{number}", KIB)
        write(store, **{f"t{number}": ([0], [[1]])})
        listed(store)
        remove(other, f"t{number}")
    assert descriptors() > before + 20
    store.maps.forget_stale()
    assert descriptors() < before + 10


@pytest.mark.parametrize("kind", ["live", "backup", "absent"])
def test_read_only_changes_nothing_on_disk(store, tmp_path, kind):
    def everything():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in tmp_path.rglob("*")}

    put(store, "t", np.zeros(2))
    write(store, t=([1], [[1]]))
    (store.root / STAGING / ("0" * 32)).write_bytes(b"litter")
    if kind != "live":
        shutil.rmtree(store.root / ".opwire" if kind == "backup" else store.root)
    before = everything()
    with Store(store.root, read_only=True) as reader:
        assert contents(reader) == ({} if kind == "absent" else {"t": [0, 1]})
        with reader.archive() as archive:
            assert b"".join(archive.chunks)
        for action in (
            lambda: put(reader, "t", KIB),
            lambda: write(reader, t=KIB),
            lambda: remove(reader, "t"),
        ):
            with pytest.raises(Forbidden):
                action()
    assert everything() == before


def test_read_only_does_not_serve_a_half_made_write(store):
    put(store, "t", KIB)
    for lock in (store.root / LOCKS).glob("*.lock"):
        os.truncate(lock, 1)
    with pytest.raises(Overloaded, match="cut short"):
        get(Store(store.root, read_only=True), "t")
