"""Measure what durability costs a table: a large step, writers side by side, a search among them, and a start.

Run from the repository's root: python -m benchmarks.writes [step] [writers] [search] [start]
The store is in the temporary directory, so $TMPDIR chooses the disk.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

import opwire
from benchmarks.timing import print_heading, print_row
from tests.support.servers import Server

DIM, LARGE_STEP, SMALL_STEP = 64, 10_240, 100
LARGE_STEPS = 260  # which fill the journal at least twice
ROUNDS, SECONDS = 3, 1.0

random = np.random.default_rng(0)


def fill(client: opwire.Client, length: int) -> opwire.Table:
    table = client.create_table("items", dim=DIM, optimizer=opwire.Adagrad(lr=0.1))
    rows = random.standard_normal((100_000, DIM), np.float32)
    for first in range(0, length, len(rows)):
        table.upsert(np.arange(first, first + len(rows)), rows)
    return table


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def step(server: Server, table: opwire.Table) -> None:
    """Each step is followed by a plain write of as many bytes as its rows and their state, to the end of a file."""
    grads, data, size = (
        random.standard_normal((LARGE_STEP, DIM), np.float32),
        os.urandom(LARGE_STEP * DIM * 8),
        table.size(),
    )
    steps, writes, journal_sizes = [], [], []
    with (server.store.parent / "plain").open("wb", buffering=0) as file:
        for _ in range(LARGE_STEPS):
            steps.append(milliseconds(partial(table.step, random.choice(size, LARGE_STEP, replace=False), grads)))
            writes.append(milliseconds(lambda: (file.write(data), os.fsync(file.fileno()))))
            journal_sizes.append((server.store / ".opwire/journal").stat().st_size)
    first, *_, last = checkpoints = np.flatnonzero(np.diff(journal_sizes) < 0) + 1
    timed = slice(first + 1, last + 1)  # whole turns of the journal
    label = (
        f"a step of {LARGE_STEP:,} keys, over {len(checkpoints) - 1} checkpoints; a write and a flush of as many bytes"
    )
    report(label, statistics.mean(steps[timed]), statistics.mean(writes[timed]), "ms")


def keep_stepping(url: str, seed: int, wanted, count) -> None:
    """A writer's process. It steps while more than `seed` writers are wanted."""
    chance, grads = np.random.default_rng(seed), np.ones((SMALL_STEP, DIM), np.float32)
    with opwire.Client(url) as client:
        table = client.table("items")
        size = table.size()
        while wanted.value >= 0:
            if wanted.value > seed or not count.value:
                table.step(chance.integers(size, size=SMALL_STEP), grads)
                count.value += 1
            else:
                time.sleep(0.05)


@contextmanager
def writing(server: Server, most: int) -> Iterator[Callable[[int], int]]:
    """A function that sets how many processes write, and returns the steps that they have made so far."""
    context = multiprocessing.get_context("spawn")
    wanted, counts = context.RawValue("i", 0), [context.RawValue("q", 0) for _ in range(most)]
    processes = [context.Process(target=keep_stepping, args=(server.url, n, wanted, counts[n])) for n in range(most)]

    def use(writers: int) -> int:
        wanted.value = writers
        time.sleep(0.1)
        return sum(count.value for count in counts)

    for process in processes:
        process.start()
    try:
        while not all(count.value for count in counts):
            assert all(process.is_alive() for process in processes)
            time.sleep(0.05)
        yield use
    finally:
        wanted.value = -1
        for process in processes:
            process.join()


def writers(server: Server, _: opwire.Table) -> None:
    rates: dict[int, list[float]] = {1: [], 4: []}
    with writing(server, 4) as use:
        for count in [*rates] * ROUNDS:
            before, start = use(count), time.perf_counter()
            time.sleep(SECONDS)
            rates[count].append((use(count) - before) / (time.perf_counter() - start))
    label = f"steps of {SMALL_STEP} keys from four writers; from one"
    report(label, statistics.median(rates[4]), statistics.median(rates[1]), "a second")


def search(server: Server, table: opwire.Table) -> None:
    times: dict[int, list[float]] = {0: [], 2: []}
    table.search(query := random.standard_normal(DIM, np.float32))
    with writing(server, 2) as use:
        for count in [*times] * ROUNDS:
            use(count)
            times[count] += [milliseconds(partial(table.search, query)) for _ in range(20)]
    report("a search beside two writers; alone", statistics.median(times[2]), statistics.median(times[0]), "ms")


def start(server: Server, _: opwire.Table) -> None:
    def restart(each: Server) -> float:
        each.process.terminate()
        each.process.wait()
        return milliseconds(each.start) / 1000

    with Server() as empty:
        times = [(restart(server), restart(empty)) for _ in range(ROUNDS)]
    report("ready, with the table; with an empty store", *np.median(times, axis=0), "s")


def report(label: str, first: float, second: float, unit: str) -> None:
    print_row(label, f"{first:.3g} {unit}", f"{second:.3g} {unit}", f"{first / second:.2f}x")


if __name__ == "__main__":
    measures = {each.__name__: each for each in (step, writers, search, start)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measures", nargs="*", default=list(measures), help=", ".join(measures))
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of 100,000")
    asked = parser.parse_args()
    with Server() as running, opwire.Client(running.url) as connected:
        items = fill(connected, asked.rows)
        print_heading(f"Adagrad on {asked.rows:,} x {DIM}", "first", "second", "ratio")
        for name in asked.measures:
            measures[name](running, items)
