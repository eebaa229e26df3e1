"""Measure what an ingress adds to a lookup, a pool and a step, and the bytes that cross to each shard. Linux only.

Run from the repository's root, with the [ray] extra: python -m benchmarks.shards
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import opwire
from benchmarks.timing import median_milliseconds, print_heading, print_row
from tests.cluster.network import is_on_loopback, on_loopback
from tests.cluster.nodes import DIRECT_URL, URL, is_ready, two_nodes, wait_for
from tests.support.servers import Server
from tests.support.shards import LocalShards

SHARDS, ROWS, DIM, BATCH = 3, 1_000_000, 64, 10_240
BAGS = 128


def create(client: opwire.Client, rows: int) -> opwire.Table:
    table = client.create_table("items", DIM, optimizer=opwire.Adagrad(0.1))
    for keys in np.array_split(np.arange(rows), 10):
        table.upsert(keys, table.lookup(keys))
    return table


def workloads(table: opwire.Table) -> dict[str, Callable[[], object]]:
    random = np.random.default_rng(0)
    keys, grads = random.integers(ROWS, size=BATCH), random.standard_normal((BATCH, DIM), np.float32)
    return {
        "lookup of 1 key": partial(table.lookup, keys[:1]),
        f"lookup of {BATCH:,} keys": partial(table.lookup, keys),
        f"pool of {BATCH:,} keys in {BAGS} bags": partial(table.pool, keys.reshape(BAGS, -1)),
        f"step of {BATCH:,} keys": partial(table.step, keys, grads),
    }


def count_bytes() -> dict[str, tuple[float, float]]:
    """The pickled size of what goes to a shard and comes back, as a mean over the shards that are called."""
    with tempfile.TemporaryDirectory() as folder, LocalShards(Path(folder), SHARDS).serving() as shards:
        crossed = {}
        for label, call in workloads(create(opwire.Client(shards.url), 0)).items():
            shards.sent.clear()
            shards.received.clear()
            call()
            crossed[label] = shards.sent.total() / len(shards.sent), shards.received.total() / len(shards.sent)
        return crossed


@contextmanager
def contenders() -> Iterator[dict[str, opwire.Table]]:
    """The same table on one server, and on shards by each of the two ways to them."""
    with Server("--threads", "1") as server, two_nodes(2) as nodes:
        folders = [nodes.folder / f"shard-{number}" for number in range(SHARDS)]
        for folder in folders:
            folder.mkdir()
        nodes.start_shards(folders)
        wait_for(is_ready)
        yield {
            "one server": create(opwire.Client(server.url), ROWS),
            "added at the direct port": create(opwire.Client(DIRECT_URL), ROWS),
            "added through Ray's proxy": opwire.Client(URL).table("items"),
        }


def compare(tables: dict[str, opwire.Table], crossed: dict[str, tuple[float, float]]) -> None:
    contests = {name: workloads(table) for name, table in tables.items()}
    print_heading("call", *tables, "to each shard", "from each shard")
    for label, sizes in crossed.items():
        calls = {name: contest[label] for name, contest in contests.items()}
        expected, found, _ = (call() for call in calls.values())
        np.testing.assert_allclose(found, expected, atol=1e-5)
        alone, *sharded = median_milliseconds(calls, rounds=6, repeats=5).values()
        times = alone, *(time - alone for time in sharded)
        print_row(label, *(f"{time:.1f} ms" for time in times), *(f"{size / 1000:,.1f} kB" for size in sizes))
    (summary,) = opwire.Client(URL).tables()
    print(f"\nThe shards hold {summary['bytes'] / summary['size']:.0f} bytes for each row.")


if __name__ == "__main__":
    if not is_on_loopback():
        sys.exit(subprocess.call(on_loopback(sys.executable, "-m", "benchmarks.shards")))
    crossed = count_bytes()
    with contenders() as tables:
        compare(tables, crossed)
