"""Measure whether a lookup, an update and an append cost what their rows do, or what their stored tensor does.

Run from the repository's root: python -m benchmarks.store
The store is in the temporary directory, so $TMPDIR chooses the disk.
"""

from collections.abc import Callable

import numpy as np

import opwire
from benchmarks.timing import median_milliseconds, print_heading, print_row
from tests.support.servers import Server

LENGTHS, WIDTH, ROWS = (50_000, 5_000_000), 64, 100
ROUNDS, REPEATS = 15, 30

random = np.random.default_rng(0)


class StoredTensor:
    """A stored tensor and a copy here. Every call takes fresh rows, so that a large one gets no help from a cache."""

    def __init__(self, client: opwire.Client, length: int) -> None:
        self._client = client
        self._copy = random.integers(100, size=(length, WIDTH), dtype=np.int8).astype(np.float32)
        self._stored = client.put(f"table-{length}", self._copy)
        self._ones = np.ones((ROWS, WIDTH), np.float32)
        self._updated: list[np.ndarray] = []
        self._appended = 0

    def look_up(self) -> tuple[np.ndarray, np.ndarray]:
        ids = self._ids()
        return ids, self._client.run(opwire.GatherNd(self._stored, ids))

    def update(self) -> None:
        self._updated.append(ids := self._ids())
        self._client.run(opwire.ScatterNdAdd(self._stored, ids, self._ones), into=self._stored)

    def append(self) -> None:
        self._client.run(opwire.Concat(self._stored, self._ones[:1]), into=self._stored)
        self._appended += 1

    def check(self) -> None:
        while self._updated:
            np.add.at(self._copy, self._updated.pop()[:, 0], 1)
        old, new = np.split(self._client.get(self._stored), [len(self._copy)])
        assert np.array_equal(old, self._copy)
        assert np.array_equal(new, np.ones((self._appended, WIDTH)))
        ids, rows = self.look_up()
        assert np.array_equal(rows, self._copy[ids[:, 0]])

    def _ids(self) -> np.ndarray:
        return random.integers(len(self._copy), size=(ROWS, 1))


def compare(label: str, small: Callable[[], object], large: Callable[[], object]) -> None:
    times = median_milliseconds({"small": small, "large": large}, ROUNDS, REPEATS)
    print_row(label, *(f"{time:.3g} ms" for time in times.values()), f"{times['large'] / times['small']:.2f}x")


if __name__ == "__main__":
    with Server() as server, opwire.Client(server.url) as client:
        small, large = tensors = [StoredTensor(client, length) for length in LENGTHS]
        for tensor in tensors:
            tensor.update()
        print_heading("float32 tensor", *(f"{length:,} x {WIDTH}" for length in LENGTHS), "ratio")
        compare(f"look up {ROWS} rows", small.look_up, large.look_up)
        compare(f"update {ROWS} rows", small.update, large.update)
        compare("append a row", small.append, large.append)
        for tensor in tensors:
            tensor.check()
