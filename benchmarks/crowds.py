"""Results a second when far more clients call than the server has room for, and each retries at once.

Run from the repository's root: python -m benchmarks.crowds
"""

import asyncio
import time

import msgpack
import numpy as np
import uvloop

from benchmarks.overload_clients import RIGHT, Clients
from benchmarks.overload_mix import MIB, Kind
from benchmarks.timing import print_heading, print_row
from opwire_ops.core.machine import allow_many_open_files
from tests.support.servers import MSGPACK, Server, packed

WARM_UP_SECONDS, SECONDS = 2, 6
MAX_QUEUE = 1024


def merge_of(size: int) -> Kind:
    x = np.ones(size // 8, np.float32)
    body = msgpack.packb({"op": {"name": "mergeadd"}, "inputs": [packed(x), packed(x)]})
    return Kind("mergeadd", 1000, "/exec", MSGPACK, body, [2 * x])


async def results_a_second(server: Server, kind: Kind, connections: int) -> float:
    clients, results = Clients(server, [kind], seed=0), 0
    start = time.monotonic() + WARM_UP_SECONDS

    async def keep_calling() -> None:
        nonlocal results
        while time.monotonic() < start + SECONDS:
            outcome = await clients.request(kind, "honest")
            results += outcome == RIGHT and start <= time.monotonic() < start + SECONDS

    await asyncio.gather(*(keep_calling() for _ in range(connections)))
    clients.finish()
    assert not clients.wrong, clients.wrong
    return results / SECONDS


if __name__ == "__main__":
    allow_many_open_files()
    print_heading("mergeadd", "few connections", "results a second", "many connections", "results a second", "ratio")
    for label, size, flags, counts in [
        (f"128 B, with a max_queue of {MAX_QUEUE}", 128, ("--max-queue", MAX_QUEUE), (64, 2 * MAX_QUEUE)),
        ("4 MiB, with a budget of 128 MiB", 4 * MIB, ("--max-memory-bytes", "128MiB"), (8, 64)),
    ]:
        with Server(*flags) as running:
            few, many = (uvloop.run(results_a_second(running, merge_of(size), count)) for count in counts)
        print_row(label, str(counts[0]), f"{few:.0f}", str(counts[1]), f"{many:.0f}", f"{many / few:.0%}")
