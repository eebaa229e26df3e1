"""Reader-writer locks on a store's files, between threads and between processes.

Files hash to a fixed number of stripes, and a stripe is two empty files. Whoever waits for its `lock` holds its
`gate`, so a waiting writer keeps new readers out, and waiting readers keep the next writer out.
"""

import os
import random
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from opwire_ops.core.deadline import Deadline
from opwire_ops.store.disk import try_lock
from opwire_ops.store.layout import LOCKS

STRIPES = range(128)
POLL_SECONDS = 0.002  # the longest pause between two tries; a blocking flock has no time limit, so waiters poll

_FIRST_HOLD_SECONDS = 0.02  # longer than a few writes that flush hold a table


def stripes_of(files: Iterable[str]) -> frozenset[int]:
    return frozenset(zlib.crc32(file.lower().encode()) % len(STRIPES) for file in files)  # some disks ignore case


def create_locks(root: Path) -> None:
    present = {entry.name for entry in os.scandir(root / LOCKS)}
    for stripe in STRIPES:
        for name in (f"{stripe}.lock", f"{stripe}.gate"):  # a read-only store takes a gate to mean that both are there
            if name not in present:
                os.close(os.open(f"{root}/{LOCKS}/{name}", os.O_RDONLY | os.O_CREAT, 0o666))


def clear_marks(root: Path) -> None:
    """Unmarks every stripe. The caller holds the journal, so nothing is half made."""
    for marked in [entry for entry in os.scandir(root / LOCKS) if entry.stat().st_size]:
        os.truncate(marked, 0)


def wait_for(try_acquire: Callable[[], bool], deadline: Deadline) -> None:
    """Blocks this thread until `try_acquire` succeeds, or the deadline passes."""
    pause = 0.0001
    while not try_acquire():
        deadline.check()
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, POLL_SECONDS)


class Locks:
    """The locks of some stripes, which are acquired by trying again and again, so that waiting needs no thread.

    While one stripe is busy, the others are kept for a moment and then let go: a long wait for one table
    holds up no other, and no two waiters can deadlock. That moment doubles each time, so that a request for many busy
    tables gets them all in the end.

    A writer marks its stripes while its changes are half made, by giving their lock files a length, which takes
    no disk space. So whoever gets a stripe that is marked knows that its last writer died.
    """

    def __init__(self, root: Path, shared: frozenset[int], exclusive: frozenset[int], read_only: bool) -> None:
        self.shared, self.exclusive = shared, exclusive
        self._folder, self._read_only = f"{root}/{LOCKS}", read_only
        self._held: dict[int, int] = {}  # each stripe's open lock file
        self._awaited: int | None = None  # the stripe that was busy at the last try
        self._gate: int | None = None  # that stripe's open gate file, if the gate is ours
        self._hold_seconds, self._let_go_at = _FIRST_HOLD_SECONDS, 0.0

    def try_acquire(self) -> bool:
        """Takes the stripes that are free, and says whether it now has them all. It never waits."""
        awaited = [] if self._awaited is None else [self._awaited]
        for stripe in (*awaited, *sorted(self.shared | self.exclusive)):
            if stripe not in self._held and not self._try_stripe(stripe):
                self._keep_waiting_for(stripe)
                return False
        return True

    def _try_stripe(self, stripe: int) -> bool:
        try:
            if self._gate is None:
                self._gate = self._try_file(stripe, "gate")
        except FileNotFoundError:
            if self._read_only:  # no writer has opened this folder, as with a backup
                return True
            raise
        if self._gate is None or (lock := self._try_file(stripe, "lock")) is None:
            return False
        self._held[stripe] = lock
        self._stop_waiting()
        return True

    def _try_file(self, stripe: int, suffix: str) -> int | None:
        descriptor = os.open(f"{self._folder}/{stripe}.{suffix}", os.O_RDONLY if self._read_only else os.O_RDWR)
        if try_lock(descriptor, exclusive=stripe in self.exclusive):
            return descriptor
        os.close(descriptor)
        return None

    def _keep_waiting_for(self, stripe: int) -> None:
        if self._awaited is None:
            self._awaited, self._let_go_at = stripe, time.monotonic() + self._hold_seconds
        elif self._held and time.monotonic() > self._let_go_at:
            self._let_go()
            self._hold_seconds *= 2

    def _stop_waiting(self) -> None:
        if self._gate is not None:
            os.close(self._gate)
        self._awaited = self._gate = None

    def _let_go(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])

    def release(self) -> None:
        """Gives up all that it holds or waits for. It may be called at any time, and more than once."""
        self._stop_waiting()
        self._let_go()

    def __enter__(self) -> None:
        """A block at whose end they are released, however far acquiring them has come."""

    def __exit__(self, *_: object) -> None:
        self.release()

    def any_marked(self) -> bool:
        return any(os.lseek(lock, 0, os.SEEK_END) for lock in self._held.values())

    def mark(self) -> None:
        for stripe in self.exclusive:
            os.ftruncate(self._held[stripe], 1)

    def unmark(self) -> None:
        for lock in self._held.values():
            os.ftruncate(lock, 0)
