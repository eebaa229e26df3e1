"""Measure the server's start-up, a long graph, a large call's memory, and fused pooling's. Linux only.

Run from the repository's root: python -m benchmarks.service
"""

import json
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np

import opwire
from benchmarks.timing import median_milliseconds
from benchmarks.workloads import POOLING, Variant
from tests.app.api.test_graph_route import chain
from tests.support.servers import Server

MIB = 2**20


def start_up() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for name in ("an empty", "a full"):
            start = time.perf_counter()
            with Server(NUMBA_CACHE_DIR=cache):
                print(f"| from launch to ready, with {name} kernel cache | {time.perf_counter() - start:.1f} s |")


def long_graph(server: Server) -> None:
    """Each chain is a node shorter than the last. Otherwise the server would keep a plan, for the short one alone."""

    def post_next(bodies: Iterator[str]) -> None:
        server.ask("/graph", next(bodies))

    bodies = {length: [json.dumps(chain(length - fewer)) for fewer in range(12)] for length in (1000, 10_000)}
    calls = {f"{length}": partial(post_next, iter(each)) for length, each in bodies.items()}
    short, long = (time / 1000 for time in median_milliseconds(calls, 5).values())
    print(f"| a chain and two gradients: 1,000 nodes; 10,000 | {short:.2f} s; {long:.2f} s, {long / short:.1f}x |")


def large_call(server: Server) -> None:
    op = opwire.MergeAddOp(np.ones(8 * MIB, np.float32), np.ones(8 * MIB, np.float32))
    with opwire.Client(server.url) as client:
        _, growth = server.peak_growth(lambda: client.run(op))
    print(f"| added peak server memory for mergeadd of two 32 MiB inputs | {growth / (96 * MIB):.2f}x its bytes |")


def pooling_allocation() -> None:
    job = POOLING.make(Variant())
    job.run()
    tracemalloc.start()
    job.run()
    peak, table = tracemalloc.get_traced_memory()[1], job.arguments[0]
    print(f"| fused pooling's peak allocation | {peak / table.nbytes:.2f} of the gathered rows |")


if __name__ == "__main__":
    print("| measure | result |\n| --- | --- |")
    start_up()
    with Server() as running:
        large_call(running)
        long_graph(running)
    pooling_allocation()
