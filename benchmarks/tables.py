"""Embedding tables through the SDK: `python -m benchmarks.tables [search] [size] [keys] [input]`.

`search` needs Faiss and PyTorch, which search the same rows in this process with as many threads as the server has.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import opwire
from benchmarks.timing import median_milliseconds, print_heading, print_row
from opwire_ops.core.machine import usable_cpus
from tests.support.servers import Server

DIM, KEYS, BATCH = 64, 100, 250_000
RANDOM = np.random.default_rng(0)


def keys_of(numbers: np.ndarray) -> np.ndarray:
    """Distinct keys that are spread over all 64 bits."""
    return numbers * 0x2545F4914F6CDD1D


def vectors(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal((*shape, DIM), np.float32)


def filled(client: opwire.Client, name: str, size: int, spell: Callable = keys_of) -> opwire.Table:
    """A table with Adagrad's state and at least `size` rows. One that a kept store has already is used as it is."""
    table = client.create_table(name, dim=DIM, optimizer=opwire.Adagrad(0.1), exist_ok=True)
    for first in range(table.size(), size, BATCH):
        keys = spell(np.arange(first, min(first + BATCH, size)))
        table.upsert(keys, vectors(len(keys)))
    return table


def small_calls(table: opwire.Table, size: int, spell: Callable = keys_of) -> dict[str, Callable[[], object]]:
    """Calls on 100 keys, which are other ones each time."""
    values, unused = vectors(KEYS), itertools.count(table.size(), KEYS)
    return {
        "lookup": lambda: table.lookup(spell(RANDOM.integers(size, size=KEYS))),
        "step": lambda: table.step(spell(RANDOM.integers(size, size=KEYS)), values),
        "insert": lambda: table.upsert(spell(next(unused) + np.arange(KEYS)), values),
    }


def compare(title: str, contenders: dict[str, dict[str, Callable[[], object]]], rounds: int, repeats: int) -> None:
    """A row for each call, with each contender's time and the ratio of the slowest of the others to the first."""
    print_heading(title, *(f"{name}, ms" for name in contenders), "ratio")
    for call in next(iter(contenders.values())):
        times = median_milliseconds({name: calls[call] for name, calls in contenders.items()}, rounds, repeats)
        first, *others = times.values()
        print_row(call, *(f"{time:.2f}" for time in times.values()), f"{max(others) / first:.2f}")


def search(client: opwire.Client, store: Path, scale: float) -> None:
    import faiss
    import torch

    table = filled(client, "searched", int(1_000_000 * scale))
    keys, rows = table.export()
    faiss.omp_set_num_threads(usable_cpus())
    torch.set_num_threads(usable_cpus())
    index, matrix = faiss.IndexFlatIP(DIM), torch.tensor(rows)
    index.add(rows)
    print_heading(f"top 10 of {len(keys):,} x {DIM}", "opwire, ms", "Faiss, ms", "PyTorch, ms", "speed of the faster")
    for count in 1, 64:
        queries = vectors(count)
        calls = {
            "opwire": partial(table.search, queries, 10),
            "faiss": partial(index.search, queries, 10),
            "torch": lambda queries=queries: (torch.from_numpy(queries) @ matrix.T).topk(10),
        }
        np.testing.assert_array_equal(calls["opwire"]()[0], keys[calls["faiss"]()[1]])
        times = median_milliseconds(calls, rounds=7, repeats=max(1, 8 // count))
        ratio = min(times["faiss"], times["torch"]) / times["opwire"]
        print_row(f"queries: {count}", *(f"{time:.1f}" for time in times.values()), f"{ratio:.2f}x")


def size(client: opwire.Client, store: Path, scale: float) -> None:
    tables = {rows: filled(client, f"rows-{rows}", rows) for rows in (int(50_000 * scale), int(5_000_000 * scale))}
    for path in store.glob("tables/rows-*"):  # so that both are in the page cache, even if they were kept
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    compare("100 keys", {f"{rows:,} rows": small_calls(table, rows) for rows, table in tables.items()}, 10, 15)
    print_heading("rows", "files, over the rows and their state")
    for table in tables.values():
        on_disk = sum(file.stat().st_size for file in store.glob(f"tables/{table.name}.*"))
        print_row(f"{table.size():,}", f"{on_disk / (table.size() * 2 * DIM * 4):.2f}")


def keys(client: opwire.Client, store: Path, scale: float) -> None:
    rows, contenders = int(200_000 * scale), {}
    spellings = {"scattered": keys_of, "0, -1, -2": np.negative, "multiples of 2^40": lambda numbers: numbers << 40}
    for number, (name, spell) in enumerate(spellings.items()):
        table = filled(client, f"keys-{number}", rows, spell)
        contenders[name] = small_calls(table, rows, spell)
        contenders[name]["contains, of all"] = partial(table.contains, spell(RANDOM.permutation(rows)))
    compare("keys", contenders, 7, 10)


def inputs(client: opwire.Client, store: Path, scale: float) -> None:
    rows, contenders = int(1_000_000 * scale), {}
    table = filled(client, "searched", rows)
    for factor in 1, 10:
        count = rows * factor // 100
        some, values = keys_of(RANDOM.integers(rows, size=count)), vectors(count)
        contenders[f"{factor}x"] = {
            f"lookup of {count // factor:,} keys": partial(table.lookup, some),
            "lookup of as many unseen keys": partial(table.lookup, some + 1),
            "pool, in bags of 20": partial(table.pool, some, np.arange(0, count, 20)),
            "step": partial(table.step, some, values),
            "search for 16 queries": partial(table.search, vectors(16 * factor)),
            "search for the top 1,000": partial(table.search, vectors(1), 1000 * factor),
            f"search of {rows // 10:,} rows": partial(
                (table if factor == 10 else filled(client, "tenth", rows // 10)).search, vectors(64)
            ),
        }
    compare("input", contenders, 5, 1)


SECTIONS = {"search": search, "size": size, "keys": keys, "input": inputs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the number of rows")
    parser.add_argument("--store", type=Path, help="a folder in which to keep the tables for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = options.store or Path(folder)
        with Server("--store", store) as server, opwire.Client(server.url) as client:
            for name in options.sections or SECTIONS:
                SECTIONS[name](client, store, options.scale)


if __name__ == "__main__":
    main()
