"""Reader-writer locks on a store's files, between threads and between processes.

Files hash to a fixed number of stripes, and a stripe is two empty files. Whoever waits for its `lock` holds its
`gate`, so a waiting writer keeps new readers out, and waiting readers keep the next writer out.
"""

import math
import os
import random
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from opwire_ops.core.deadline import Blocked, Deadline
from opwire_ops.store.disk import try_lock
from opwire_ops.store.layout import LOCKS

STRIPES = range(128)


def stripes_of(files: Iterable[str]) -> set[int]:
    return {zlib.crc32(file.lower().encode()) % len(STRIPES) for file in files}  # some disks ignore letter case


def create_locks(root: Path) -> None:
    present = {entry.name for entry in os.scandir(root / LOCKS)}
    for stripe in STRIPES:
        for name in (f"{stripe}.lock", f"{stripe}.gate"):  # a read-only store takes a gate to mean that both are there
            if name not in present:
                os.close(os.open(f"{root}/{LOCKS}/{name}", os.O_RDONLY | os.O_CREAT, 0o666))


def clear_marks(root: Path) -> None:
    """The caller holds the journal, so nothing is half made."""
    for marked in [entry for entry in os.scandir(root / LOCKS) if entry.stat().st_size]:
        os.truncate(marked, 0)


def wait_for_lock(descriptor: int, deadline: Deadline, *, exclusive: bool, patience: float = math.inf) -> None:
    """By polling, since a blocking flock has no time limit."""
    pause, start = 0.0001, time.monotonic()
    while not try_lock(descriptor, exclusive=exclusive):
        deadline.before_waiting()
        if time.monotonic() - start > patience:
            raise Blocked
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, 0.002)


class Locks:
    """Some stripes, taken in order so that no two holders wait for each other.

    A writer marks its stripes while its changes are half made, by giving their lock files a length, which takes
    no disk space. So whoever gets a stripe that is marked knows that its last writer died.
    """

    def __init__(self, root: Path, shared: set[int], exclusive: set[int], deadline: Deadline, read_only: bool) -> None:
        self._held: dict[int, int] = {}
        self._exclusive = exclusive
        folder, flags = f"{root}/{LOCKS}", os.O_RDONLY if read_only else os.O_RDWR
        try:
            for stripe in sorted(shared | exclusive):
                try:
                    gate = os.open(f"{folder}/{stripe}.gate", flags)
                except FileNotFoundError:
                    if read_only:  # no writer has opened this folder, as with a backup
                        continue
                    raise
                try:
                    self._held[stripe] = os.open(f"{folder}/{stripe}.lock", flags)
                    for descriptor in (gate, self._held[stripe]):
                        wait_for_lock(descriptor, deadline, exclusive=stripe in exclusive, patience=deadline.patience)
                finally:
                    os.close(gate)
        except BaseException:
            self.release()
            raise

    def any_marked(self) -> bool:
        return any(os.lseek(lock, 0, os.SEEK_END) for lock in self._held.values())

    def mark(self) -> None:
        for stripe in self._exclusive:
            os.ftruncate(self._held[stripe], 1)

    def unmark(self) -> None:
        for lock in self._held.values():
            os.ftruncate(lock, 0)

    def release(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
