"""Offer a server four times what it can do, and check its answers, its memory and its health probe. Linux only.

Run from the repository's root: python -m benchmarks.overload --minutes 10
The server, the clients and the probe share the machine. The exit status is 1 if any check fails.
"""

import argparse
import http.client
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.overload_clients import LEFT, RIGHT, Clients
from benchmarks.overload_mix import MIB, mix
from benchmarks.timing import print_heading, print_row
from opwire_ops.core.machine import allow_many_open_files
from tests.support.servers import JSON, Server

_PROBE_EVERY = 0.05  # seconds
_HEALTH_P99 = 0.25
_CREEP = 0.05  # of the budget, between the medians of the run's first and last thirds
_PROBES = {"health": ("GET", "/health/live", None), "small request": ("POST", "/ops/neg", '{"x": [1, 2]}')}


def memory(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def probe(port: int, pid: int, name: str, seconds: float) -> np.ndarray:
    """Rows of latency, status and the server's resident memory.

    Each probe opens a connection, as an orchestrator's does. It starts when it is due, whatever became of the last,
    so a long stall is not one slow sample among many quick ones.
    """

    def one(due: float) -> tuple[float, int, int]:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            try:
                connection.request(*_PROBES[name], headers={"Content-Type": JSON})
                (response := connection.getresponse()).read()
                status = response.status
            except OSError:
                status = 0
        return time.monotonic() - due, status, memory(pid, "VmRSS")

    rows, start = [], time.monotonic()
    with ThreadPoolExecutor(256) as threads:
        for due in np.arange(start, start + seconds, _PROBE_EVERY):
            time.sleep(max(0, due - time.monotonic()))
            rows.append(threads.submit(one, due))
    return np.array([row.result() for row in rows])


def soak(seconds: float, times: float, budget: int, largest: int, calibration: int) -> bool:
    kinds = mix(largest)
    probing = ProcessPoolExecutor(len(_PROBES), multiprocessing.get_context("spawn"))
    with probing, Server("--max-memory-bytes", budget) as server:
        pid, clients = server.process.pid, Clients(server, kinds, seed=0)
        list(probing.map(time.sleep, [1] * len(_PROBES)))  # starts their processes
        idle = memory(pid, "VmRSS")
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again from here
        uvloop.run(clients.capacity(1000, clients=4))  # each kind's first reply takes long to check
        capacity = uvloop.run(clients.capacity(calibration, clients=16))
        clients.outcomes.clear()
        probes = {name: probing.submit(probe, server.port, pid, name, seconds) for name in _PROBES}
        offered = uvloop.run(clients.offer(round(times * capacity * seconds), times * capacity))
        clients.finish()
        results = sum(count for (_, _, outcome), count in clients.outcomes.items() if outcome == RIGHT) / seconds
        samples = {name: future.result() for name, future in probes.items()}
        time.sleep(2)
        peak, after, failures = memory(pid, "VmHWM"), memory(pid, "VmRSS"), server.log.count(" failed.")

    _print_outcomes(clients.outcomes, {kind.name: len(kind.body) for kind in kinds})
    thirds = [np.median(part) for part in np.array_split(samples["health"][:, 2], 3)]
    print_heading("measure", "result")
    print_row("capacity; offered", f"{capacity:.0f}/s; {offered:.0f}/s, {offered / capacity:.2f} times")
    print_row("results", f"{results:.0f}/s, {results / capacity:.0%} of the capacity")
    print_row("memory: idle; budget; peak; afterwards", _in_mib(idle, budget, peak, after))
    print_row("median memory in each third of the run", _in_mib(*thirds))
    for name, rows in samples.items():
        latencies = "; ".join(f"{1000 * x:.0f}" for x in np.percentile(_admitted(rows), [50, 99, 100]))
        print_row(
            f"admitted {name}: median; p99; worst",
            f"{latencies} ms, {np.sum(rows[:, 1] != 200)} of {len(rows)} refused",
        )
    checks = {
        "the load was offered": offered > 0.95 * times * capacity,
        "every answer is right, or a proper refusal": not (clients.wrong or failures),
        "results are at least 70% of the capacity": results >= 0.7 * capacity,
        "an admitted small request has a p99 under 1 s": np.percentile(_admitted(samples["small request"]), 99) < 1,
        "memory stays within the budget and the idle size": peak <= idle + budget,
        "memory does not creep": thirds[2] - thirds[0] < _CREEP * budget,
        "health always answers, with a p99 under 250 ms": (samples["health"][:, 1] == 200).all()
        and np.percentile(samples["health"][:, 0], 99) < _HEALTH_P99,
    }
    for name, holds in checks.items():
        print_row(name, "yes" if holds else "NO")
    for outcome, count in clients.wrong.most_common(20):
        print(f"{count} times: {outcome}")
    return all(checks.values())


def _admitted(samples: np.ndarray) -> np.ndarray:
    """The latencies of the probes that got any answer but 503."""
    return samples[samples[:, 1] != 503, 0]


def _print_outcomes(outcomes: Counter[tuple[str, str, str]], sizes: dict[str, int]) -> None:
    columns = RIGHT, "4", "503", "504", LEFT
    print_heading("request", "bytes", RIGHT, "4xx", "503", "504", "client left")
    for name, size in sizes.items():
        mine = [(outcome, count) for (kind, _, outcome), count in outcomes.items() if kind == name]
        print_row(name, str(size), *(str(sum(n for got, n in mine if got.startswith(start))) for start in columns))


def _in_mib(*sizes: float) -> str:
    return "; ".join(f"{size / MIB:.0f}" for size in sizes) + " MiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--times", type=float, default=4, help="the load, as a multiple of the capacity")
    parser.add_argument("--budget-mib", type=int, default=512, help="the server's max_memory_bytes")
    parser.add_argument("--largest-mib", type=int, default=32, help="the largest body")
    parser.add_argument("--calibration", type=int, default=10, help="thousands of requests to measure the capacity on")
    asked = parser.parse_args()
    allow_many_open_files()
    sizes = asked.budget_mib * MIB, asked.largest_mib * MIB
    sys.exit(not soak(60 * asked.minutes, asked.times, *sizes, 1000 * asked.calibration))
