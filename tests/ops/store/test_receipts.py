"""Receipts, and commits that share a flush."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import AlreadyApplied, DeadlineExceeded
from opwire_ops.store import receipts
from opwire_ops.store.journal import locked_journal
from opwire_ops.store.layout import RECEIPTS
from opwire_ops.store.store import Store
from tests.ops.store.driver import contents, put, write
from tests.support.servers import eventually


def known(store, keys):
    return [key for key in keys if store.note_of(key, Deadline()) == key.encode()]


def test_keys_that_share_a_chain_are_told_apart(store, monkeypatch):
    monkeypatch.setattr(receipts, "_chain_of", lambda digest: 16 + 8 * (digest[0] % 2))
    keys = list(map(str, range(12)))
    for first in range(0, 9, 3):
        write(store, keys=keys[first : first + 3])
    assert known(Store(store.root), keys) == keys[:9]


@pytest.mark.parametrize("keys", [["old"], ["new", "new"], ["new", "old"]])
def test_a_known_key_changes_nothing(store, keys):
    write(store, keys=["old"], t=np.zeros(1))
    with pytest.raises(AlreadyApplied):
        write(store, keys=keys, t=np.ones(1))
    assert (contents(store), known(store, ["new"])) == ({"t": [0]}, [])


def test_a_key_is_kept_for_ten_minutes_and_not_for_ever(store, monkeypatch):
    start, written = time.time(), {}
    for seconds in [*range(0, 3000, 199), 3001, 90_000, 90_001]:
        monkeypatch.setattr(time, "time", lambda now=start + seconds: now)
        write(store, keys=[str(seconds)])
        written[str(seconds)] = seconds
        assert set(known(store, written)) >= {key for key, then in written.items() if seconds - then <= 600}
    assert len(known(Store(store.root), written)) < 8
    assert sum((store.root / file).stat().st_size for file in RECEIPTS) < 2**18


def behind_the_journal(store, writes):
    """The futures of writes that all wait for the journal before any of them gets it."""
    with ThreadPoolExecutor(len(writes)) as pool, locked_journal(store.root, Deadline()):
        futures = [pool.submit(write, store, **each) for each in writes]
        eventually(lambda: len(store._committer._waiting) == len(writes) - 1, pause=0.001)
    return futures


def test_writers_of_different_tensors_share_one_flush(store, monkeypatch):
    write(store, **{name: np.zeros(1) for name in "abcd"})
    flushes = []
    monkeypatch.setattr(os, "fsync", flushes.append)
    for future in behind_the_journal(store, [{name: ([0], [[1]]), "keys": [name]} for name in "abcd"]):
        future.result()
    assert len(flushes) == 1
    assert (contents(store), known(store, "abcd")) == ({key: [1] for key in "abcd"}, list("abcd"))


def test_of_those_that_share_a_flush_only_the_one_at_fault_fails(store):
    write(store, keys=["c"], **{name: np.zeros(1) for name in "abcd"})
    futures = behind_the_journal(store, [{name: ([0], [[1]]), "keys": [name]} for name in "abcd"])
    assert [type(future.exception()) for future in futures] == [type(None)] * 2 + [AlreadyApplied, type(None)]
    assert contents(store) == {"a": [1], "b": [1], "c": [0], "d": [1]}


def test_one_that_waits_behind_another_keeps_its_own_deadline(store):
    put(store, "a", np.zeros(1))
    put(store, "b", np.zeros(1))
    with ThreadPoolExecutor(1) as pool, locked_journal(store.root, Deadline()):
        first = pool.submit(write, store, a=([0], [[1]]))
        eventually(lambda: store._committer._has_leader, pause=0.001)
        with pytest.raises(DeadlineExceeded):
            write(store, Deadline(0.05), b=([0], [[1]]))
    first.result()
    assert contents(store) == {"a": [1], "b": [0]}
