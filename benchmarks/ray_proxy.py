"""Measure what a call costs through Ray Serve's proxy, beside a direct server with the same threads. Linux only.

Run from the repository's root, with the [ray] extra: python -m benchmarks.ray_proxy
"""

import subprocess
import sys
from functools import partial

import numpy as np

import opwire
from benchmarks.timing import median_milliseconds, print_heading, print_row
from tests.cluster.network import is_on_loopback, on_loopback
from tests.cluster.nodes import URL, deployed
from tests.support.servers import Server

# Each tensor's bytes, and the rounds and the calls in a round that time it.
SIZES = {"64 B": (64, 10, 30), "1 MiB": (2**20, 8, 5), "32 MiB": (2**25, 3, 1)}


def compare(direct: opwire.Client, proxied: opwire.Client) -> None:
    random = np.random.default_rng(0)
    print_heading("mergeadd of two float32 tensors", "direct", "through Ray", "added")
    for label, (size, rounds, repeats) in SIZES.items():
        a, b = random.standard_normal((2, size // 4), np.float32)
        op = opwire.MergeAddOp(a, b)
        calls = {"direct": partial(direct.run, op), "ray": partial(proxied.run, op)}
        for call in calls.values():
            np.testing.assert_array_equal(call(), a + b)
        times = median_milliseconds(calls, rounds, repeats)
        cells = times["direct"], times["ray"], times["ray"] - times["direct"]
        print_row(f"{label} each", *(f"{time:.1f} ms" for time in cells))


if __name__ == "__main__":
    if not is_on_loopback():
        sys.exit(subprocess.call(on_loopback(sys.executable, "-m", "benchmarks.ray_proxy")))
    with (
        Server("--threads", "1") as server,
        deployed(server.store, {"min_replicas": 2, "max_replicas": 2}),
        opwire.Client(server.url) as direct,
        opwire.Client(URL) as proxied,
    ):
        compare(direct, proxied)
