"""Who waits for whom."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import DeadlineExceeded, InvalidArgument
from opwire_ops.store.layout import TENSOR
from opwire_ops.store.locks import stripes_of
from opwire_ops.store.store import Store
from tests.ops.store.driver import contents, get, put, write


def would_wait(store, reads=(), writes=()):
    with (locks := store.transaction(reads, writes, Deadline()).locks):
        return not locks.try_acquire()


class Watched(Deadline):
    def __init__(self):
        super().__init__(120)
        self.waiting = threading.Event()

    def check(self):
        self.waiting.set()
        super().check()


def test_readers_share_and_writers_exclude(store):
    other = Store(store.root)
    assert len(stripes_of(map(TENSOR.file, "abc"))) == 3
    with store.transaction(["a"], ["b"], Deadline()):
        assert not would_wait(other, reads="a", writes="c")
        assert would_wait(other, writes="a")
        assert would_wait(other, reads="b")
        assert would_wait(store, reads="ac", writes="b")
        assert would_wait(Store(store.root, read_only=True), reads="b")
        assert not would_wait(other, writes="c")  # those that gave up hold nothing
    assert not would_wait(other, writes="abc")


def test_names_of_one_stripe_do_not_wait_for_each_other_in_one_request(store):
    assert not would_wait(store, reads=[f"r{n}" for n in range(500)], writes=[f"w{n}" for n in range(500)])
    with pytest.raises(InvalidArgument, match="1025 stored tensors, over the limit of 1024"):
        store.transaction([f"r{n}" for n in range(1025)], [], Deadline())


def test_a_waiting_writer_keeps_new_readers_out(store):
    put(store, "t", np.zeros(1))
    with ThreadPoolExecutor(1) as pool:
        with store.transaction(["t"], [], Deadline()):
            writer = pool.submit(write, store, deadline := Watched(), t=np.ones(1))
            assert deadline.waiting.wait(120)
            assert would_wait(store, reads="t")
        writer.result()
    assert contents(store) == {"t": [1]}


def test_a_waiting_reader_goes_before_the_next_writer(store):
    def read(deadline):
        with store.transaction(["t"], [], deadline) as transaction:
            return transaction.read("t").tolist()

    with ThreadPoolExecutor(1) as pool:
        with store.transaction([], ["t"], Deadline()) as transaction:
            reader = pool.submit(read, deadline := Watched())
            assert deadline.waiting.wait(120)
            transaction.write({"t": np.ones(1)})
        write(store, t=np.zeros(1))
        assert reader.result() == [1]


def test_a_writer_gets_through_readers_that_never_pause(store):
    put(store, "t", np.zeros(1))
    stop, started = threading.Event(), threading.Barrier(7)

    def read():
        started.wait()
        while not stop.is_set():
            get(store, "t")

    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(read) for _ in range(6)]
        try:
            started.wait()
            for value in range(10):
                write(store, Deadline(120), t=([0], [[value]]))
        finally:
            stop.set()
    assert [reader.result() for reader in readers] == [None] * 6
    assert contents(store) == {"t": [9]}


def test_a_long_wait_for_one_table_holds_up_no_other(store):
    names = [f"t{number}" for number in range(20)]
    assert stripes_of([TENSOR.file("slow")]).isdisjoint(stripes_of(map(TENSOR.file, names)))
    with store.transaction([], ["slow"], Deadline()), (backup := store.snapshot(Deadline()).locks):
        assert not backup.try_acquire()
        assert any(would_wait(store, writes=[name]) for name in names)
        time.sleep(0.05)
        assert not backup.try_acquire()
        assert not any(would_wait(store, writes=[name]) for name in names)


def test_a_backup_gets_through_slow_writers_of_several_tables_that_never_pause(store):
    stop, started = threading.Event(), threading.Barrier(5)

    def keep_writing(name):
        started.wait()
        while not stop.is_set():
            with store.transaction([], [name], Deadline()):
                time.sleep(0.1)

    with ThreadPoolExecutor(4) as pool:
        writers = pool.map(keep_writing, "abcd")
        try:
            started.wait()
            with store.snapshot(Deadline(120)):
                assert all(would_wait(store, writes=name) for name in "abcd")
        finally:
            stop.set()
    assert list(writers) == [None] * 4


def test_opposite_orders_do_not_deadlock(store):
    put(store, "a", np.zeros(1))
    put(store, "b", np.zeros(1))

    def count(source, target):
        for _ in range(30):
            with store.transaction([source, target], [target], Deadline(120)) as transaction:
                transaction.write({target: transaction.read(target) + 1 + 0 * transaction.read(source)})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, "abab", "baba"))
    assert contents(store) == {"a": [60], "b": [60]}


def test_a_wait_ends_at_the_deadline_and_leaves_nothing_open(store):
    with store.transaction([], ["b"], Deadline()):
        before = len(os.listdir("/dev/fd"))  # noqa: PTH208
        for _ in range(20):
            with pytest.raises(DeadlineExceeded):
                store.transaction(list("abcdef"), [], Deadline(0)).begin()
        assert len(os.listdir("/dev/fd")) < before + 10  # noqa: PTH208
