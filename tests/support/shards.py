"""Shards without Ray, and a way to compare any two servers' tables."""

import asyncio
import pickle
import socket
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial

import numpy as np
import uvicorn

from opwire_app.settings import Settings
from opwire_app.shards.cluster import Cluster
from opwire_app.shards.folders import Stamp
from opwire_app.shards.ingress import create_ingress
from opwire_app.shards.shard import Shard
from opwire_ops.core import dtypes
from tests.support.servers import eventually


class LocalShards:
    """Shards in this process, behind an ingress on loopback. Calls and answers are pickled, as Ray's are.

    `intercept(shard, method, answer)` stands between the two. It may await `answer()`, or fail in its place.
    """

    def __init__(self, folder, count, **settings):
        self.folders, self._settings = [folder / f"shard-{number}" for number in range(count)], settings
        self.sent, self.received, self.intercept = Counter(), Counter(), None
        self.shards = [None] * count
        for number, own in enumerate(self.folders):
            own.mkdir(parents=True, exist_ok=True)
            self.restart(number)
        self.cluster = Cluster([partial(self._call, number) for number in range(count)])
        asyncio.run(self.cluster.join())
        self.scratch = folder / "scratch"

    def restart(self, number):
        settings = Settings(store=self.folders[number], **self._settings)
        self.shards[number] = Shard(settings, Stamp(number, len(self.folders)))

    @contextmanager
    def serving(self):
        app = create_ingress(Settings(store=self.scratch, **self._settings), self.cluster)
        app.state.service.start = lambda: None  # a warm-up would take longer than these tests
        app.state.service.warmed_up.set_result(None)
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            (thread := threading.Thread(target=server.run, args=[[listener]])).start()
            try:
                eventually(lambda: server.started, pause=0.005)
                yield self
            finally:
                server.should_exit = True
                thread.join()

    async def _call(self, number, *call):
        async def answer():
            reply = pickle.dumps(await self.shards[number].answer(*pickle.loads(request)), 5)
            self.sent[number] += len(request)
            self.received[number] += len(reply)
            return pickle.loads(reply)

        request = pickle.dumps(call, 5)
        return await (self.intercept(number, _method_in(call), answer) if self.intercept else answer())


def _method_in(call):
    """The name of the function that a call runs on its shard."""
    if call[0] != "run":
        return call[0]
    work = getattr(call[1], "work", call[1])
    return getattr(work, "func", work).__name__


def assert_same_methods(ours, theirs, seed, rounds):
    """Calls every method of two tables that start alike, with the same random arguments, and compares the results."""
    random, dim = np.random.default_rng(seed), ours.dim
    known = np.concatenate([np.arange(-20, 100), random.integers(-(2**63), 2**63, 80), [-(2**63), 2**63 - 1]])
    rounding = 2 * np.abs(np.spacing(np.ones(1, dtypes.NUMPY[ours.dtype]))).astype(float)[0]

    def both(method, *arguments, **options):
        return [getattr(table, method)(*arguments, **options) for table in (ours, theirs)]

    def same(method, *arguments, **options):
        results = [x if isinstance(x, tuple) else (x,) for x in both(method, *arguments, **options)]
        for found, expected in zip(*results, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True, err_msg=method)

    def some_keys():
        return random.choice(known, [(), (0,), (1,), (2,), (60,), (5, 7)][random.integers(6)])

    for _ in range(rounds):
        same("upsert", keys := some_keys(), random.integers(-1, 2, (*np.shape(keys), dim)))  # whose scores tie
        for lr in None, 0.03:
            same("step", keys := some_keys(), random.standard_normal((*np.shape(keys), dim)), lr=lr)
        same("remove", random.choice(known, random.integers(8)))
        same("evict", 3600)
        same("lookup", some_keys())
        same("contains", some_keys())
        same("size")
        keys, offsets = random.choice(known, 50), np.sort([0, 7, 7, 50, *random.integers(50, size=6)])
        for mode in "sum", "mean", "sqrt_n", "max":
            weights = random.uniform(-1, 1, 50) if mode != "max" and random.integers(2) else None
            found, expected = both("pool", keys, offsets, weights, mode)
            assert found.dtype == expected.dtype
            magnitudes = np.abs(theirs.lookup(keys).astype(float))
            bounds = [rounding * (mode != "max") * bag.sum(axis=0) for bag in np.split(magnitudes, offsets[1:])]
            assert (np.abs(found.astype(float) - expected.astype(float)) <= bounds).all(), mode
        for metric, exclude in zip(random.permutation(["dot", "cosine", "l2"]), [None, (30,), (4, 90)], strict=True):
            queries, k = random.integers(-2, 3, (4, dim)), random.choice([1, 10, 500])
            same("search", queries, k, str(metric), exclude and random.choice(known, exclude))
    same("pool", [], [0, 0], mode="max")
    same("export")
    assert ours.size() > 0
    same("evict", 0)
    same("export")
