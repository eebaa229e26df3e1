"""A kill, a power cut or a failure at each system call that changes the store."""

import errno
import itertools
import os
import stat
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import StorageFull
from opwire_ops.store import journal, rows
from opwire_ops.store.layout import JOURNAL, STAGING
from opwire_ops.store.receipts import find_note
from opwire_ops.store.store import Store
from tests.ops.store import driver
from tests.ops.store.driver import append, files, lay_out, litter, put, remove, write

CALLS = ("pwrite", "ftruncate", "fsync", "replace", "unlink", "posix_fallocate")
FULL = OSError(errno.ENOSPC, "No space left on device")
OLD = {"a": [1, 0, 0], "b": [0, 0, 0], "c": [0, 0, 0]}
COMMITS = {
    "rows": (lambda s: write(s, a=([0, 2], [[5], [6]]), b=([1], [[7]])), OLD | {"a": [5, 0, 6], "b": [0, 7, 0]}),
    "wholes": (lambda s: write(s, a=np.array([8]), new=np.array([9])), OLD | {"a": [8], "new": [9]}),
    "mixed": (lambda s: write(s, a=([0, 2], [[5], [6]]), c=np.array([9])), OLD | {"a": [5, 0, 6], "c": [9]}),
    "append": (lambda s: append(s, "a", np.array([5]), keys=["k"]), OLD | {"a": [1, 0, 0, 5], "k": b"k"}),
    "keyed": (lambda s: write(s, keys=["k"], c=np.array([9])), OLD | {"c": [9], "k": b"k"}),
    "put": (lambda s: put(s, "a", np.array([4, 4, 4])), OLD | {"a": [4, 4, 4]}),
    "delete": (lambda s: remove(s, "a"), {"b": OLD["b"], "c": OLD["c"]}),
}
each_commit = pytest.mark.parametrize(("commit", "new"), COMMITS.values(), ids=COMMITS)


def fill(store):
    for name in OLD:
        put(store, name, np.zeros(3, np.int64))
    write(store, a=([0], [[1]]))


def contents(store):
    """The tensors, and the receipt that some commits have. No file is longer than its header says."""
    found = driver.contents(store)
    assert all(load_file(store.root / f"{name}.safetensors") for name in found)
    note = find_note(store.root, "k") if store.read_only else store.note_of("k", Deadline())
    return found | ({"k": note} if note else {})


@contextmanager
def before_each_call(hook):
    """`hook` gets the call's name and arguments. What it calls itself is not intercepted."""
    inside = False

    def intercepted(name, call):
        def wrapper(*given, **named):
            nonlocal inside
            if not inside:
                inside = True
                try:
                    hook(name, *given)
                finally:
                    inside = False
            return call(*given, **named)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for name in filter(vars(os).__contains__, CALLS):
            patch.setattr(os, name, intercepted(name, getattr(os, name)))
        yield


def distinct(states):
    return list({frozenset(state.items()): state for state in states}.values())


def states_during(action, root):
    """What a kill -9 would leave at each step."""
    states = []
    with before_each_call(lambda *_: states.append(files(root))):
        action()
    return distinct([*states, files(root)])


@pytest.fixture(autouse=True)
def no_flushing(monkeypatch):
    """These tests keep their own account of what is flushed."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def a_call_for_each_row(monkeypatch):
    """Which leaves more states than a write through a map shows to these tests."""
    monkeypatch.setattr(rows, "_SPARE_BYTES", 2**62)


@pytest.fixture
def limit(monkeypatch):
    """The commit that follows `fill` ends in a checkpoint."""
    monkeypatch.setattr(journal, "MOST_BYTES", 5 * journal.SECTOR)


@each_commit
def test_a_kill_at_each_step(store, tmp_path, commit, new, limit):
    """What is left is found by a restart, or else by a worker that lives on."""
    fill(store)
    other, found = Store(tmp_path / "other"), []
    for state in states_during(lambda: commit(store), store.root):
        for restarts in (True, False):
            lay_out(other.root, state)
            found.append(contents(Store(other.root) if restarts else other))
            put(other, "later", np.zeros(1))
            assert contents(other) == found[-1] | {"later": [0]}
            assert not litter(other.root)
    assert [state for state, _ in itertools.groupby(found)] == [OLD, new]


def test_a_kill_at_each_step_of_a_recovery(store, tmp_path):
    commit, new = COMMITS["mixed"]
    fill(store)
    size = len(files(store.root)[JOURNAL])
    promised = next(state for state in states_during(lambda: commit(store), store.root) if len(state[JOURNAL]) > size)
    lay_out(store.root, promised)
    states = states_during(lambda: Store(store.root), store.root)
    assert len(states) > 4
    for state in states:
        lay_out(store.root, state)
        assert contents(Store(store.root)) == new


def test_a_recovered_store_can_be_served_read_only(store):
    commit, new = COMMITS["rows"]
    fill(store)
    marked = [s for s in states_during(lambda: commit(store), store.root) if any(file.endswith(".lock") for file in s)]
    lay_out(store.root, marked[-1])
    Store(store.root).close()
    assert contents(Store(store.root, read_only=True)) == new


class Disk:
    """What a power cut may leave: each file's bytes, and each folder's names, as last flushed or else as they are.

    A rename is atomic, as on any journalling file system.
    """

    def __init__(self, root):
        self._root, self._open = root, {}
        self._flushed = {inode: self._read(inode) for inode in self._names(".opwire").values()}
        self._flushed_names = {folder: self._names(folder) for folder in (".", STAGING)}

    def notice(self, call, descriptor=None, *_):
        now = {folder: self._names(folder) for folder in self._flushed_names}
        if call == "fsync":
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                self._flushed[status.st_ino] = self._read(status.st_ino)
            for folder, names in now.items():
                if os.path.samestat(status, (self._root / folder).stat()):
                    left = set(self._flushed_names[folder].values())
                    self._flushed_names["."] |= {file: inode for file, inode in now["."].items() if inode in left}
                    self._flushed_names[folder] = names

    def after_a_power_cut(self):
        for kept_journal, kept_tensors, kept_names in itertools.product([False, True], repeat=3):
            names = self._names(".opwire")
            for folder, flushed in self._flushed_names.items():
                names |= self._names(folder) if kept_names else flushed
            yield {
                file: self._read(inode)
                if (kept_journal if file == JOURNAL else kept_tensors)
                else self._flushed.get(inode, b"lost")
                for file, inode in names.items()
            }

    def close(self):
        for file in self._open.values():
            file.close()

    def _names(self, folder):
        paths = {path: path.stat().st_ino for path in (self._root / folder).iterdir() if path.is_file()}
        self._open |= {inode: path.open("rb") for path, inode in paths.items() if inode not in self._open}
        return {str(Path(folder, path.name)): inode for path, inode in paths.items()}

    def _read(self, inode):
        return os.pread(self._open[inode].fileno(), 2**20, 0)


@each_commit
@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_power_cut_at_each_step(store, tmp_path, commit, new, checkpoint, request):
    if checkpoint:
        request.getfixturevalue("limit")
    disk, during = Disk(store.root), []
    with before_each_call(disk.notice):
        fill(store)
    with before_each_call(lambda *call: (during.extend(disk.after_a_power_cut()), disk.notice(*call))):
        commit(store)
    acknowledged = list(disk.after_a_power_cut())
    disk.close()
    other = Store(tmp_path / "other")
    for states, allowed in ((during, [OLD, new]), (acknowledged, [new])):
        for state in distinct(states):
            lay_out(other.root, state)
            assert contents(Store(other.root)) in allowed
            assert not litter(other.root)


@each_commit
@pytest.mark.parametrize(
    ("error", "lasting"), [(FULL, False), (FULL, True), (MemoryError(), False)], ids=["full once", "full", "memory"]
)
def test_a_failure_at_each_step_is_an_error_only_if_nothing_changed(store, commit, new, error, lasting, limit):
    fill(store)
    start, outcomes = files(store.root), set()
    for failing in itertools.count(1):
        lay_out(store.root, start)
        calls = []

        def fail(name, *_, calls=calls, failing=failing):
            if name not in ("ftruncate", "unlink"):  # which take no room
                calls.append(name)
                if len(calls) == failing or (lasting and len(calls) > failing):
                    raise error

        expected = OLD
        with suppress(StorageFull, MemoryError), before_each_call(fail):
            commit(store)
            expected = new
        if len(calls) < failing:
            break
        outcomes.add(expected is new)
        if expected is OLD:
            assert contents(Store(store.root, read_only=True)) == OLD
        assert contents(store) == expected, calls
        assert contents(Store(store.root)) == expected, calls
    always_fits = commit in (COMMITS["delete"][0], COMMITS["append"][0]) and error is FULL and not lasting
    assert outcomes == ({True} if always_fits else {False, True})
