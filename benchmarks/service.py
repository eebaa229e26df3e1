"""Measure the server's start-up, a long graph, a large call's memory, and fused pooling. Linux only.

Run from the repository's root: python -m benchmarks.service
"""

import json
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import torch

import opwire
from tests.app.test_graph_route import chain
from tests.support.servers import Server

MIB = 2**20


def medians(rounds: int, *calls: Callable[[], object]) -> list[float]:
    """The median seconds of each call. They take turns, and each is timed on its second go."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            call()
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
            time.sleep(0.02)
    return list(map(statistics.median, samples))


def start_up() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for name in ("an empty", "a full"):
            start = time.perf_counter()
            with Server(NUMBA_CACHE_DIR=cache):
                print(f"| from launch to ready, with {name} kernel cache | {time.perf_counter() - start:.1f} s |")


def long_graph(server: Server) -> None:
    bodies = [json.dumps(chain(length)) for length in (1000, 10_000)]
    short, long = medians(5, *(lambda body=body: server.ask("/graph", body) for body in bodies))
    print(f"| a chain and two gradients: 1,000 nodes; 10,000 | {short:.2f} s; {long:.2f} s, {long / short:.1f}x |")


def large_call(server: Server) -> None:
    op = opwire.MergeAddOp(np.ones(8 * MIB, np.float32), np.ones(8 * MIB, np.float32))
    with opwire.Client(server.url) as client:
        _, growth = server.peak_growth(lambda: client.run(op))
    print(f"| added peak server memory for mergeadd of two 32 MiB inputs | {growth / (96 * MIB):.2f}x its bytes |")


def fused_pooling() -> None:
    random = np.random.default_rng(0)
    table, ids = random.standard_normal((200_000, 64), np.float32), random.integers(200_000, size=200_000)
    bags = np.sort(random.integers(10_000, size=200_000))
    rows = opwire.Gather(table, ids)
    pooled = opwire.UnsortedSegmentSqrtN(rows, bags, 10_000)
    tensors = [torch.tensor(x) for x in (ids, table, np.searchsorted(bags, np.arange(10_000)))]
    roots = torch.tensor(np.maximum(np.bincount(bags, minlength=10_000), 1)).sqrt()[:, None]

    def embedding_bag() -> torch.Tensor:
        return torch.nn.functional.embedding_bag(*tensors, mode="sum").div_(roots)

    np.testing.assert_allclose(embedding_bag(), opwire.run(pooled), atol=1e-5)
    fused, apart, peer = medians(21, lambda: opwire.run(pooled), lambda: opwire.run([pooled, rows]), embedding_bag)
    tracemalloc.start()
    opwire.run(pooled)
    peak = tracemalloc.get_traced_memory()[1]
    print(f"| fused pooling's peak allocation | {peak / table.nbytes:.2f} of the gathered rows |")
    print(f"| its speed against the two ops apart; against PyTorch | {apart / fused:.1f}x; {peer / fused:.2f}x |")


if __name__ == "__main__":
    print("| measure | result |\n| --- | --- |")
    start_up()
    with Server() as running:
        large_call(running)
        long_graph(running)
    fused_pooling()
