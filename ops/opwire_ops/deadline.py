"""How long a request's work is still wanted, and how much of it may be done on the present thread."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar

from opwire_ops.errors import DeadlineExceeded

# Work is counted in elements that a kernel moves, of about a nanosecond each.
A_WAIT = 1 << 20  # the work that one wait for a lock or a disk counts as

GIVE_WAY: ContextVar[Callable[[], object]] = ContextVar("give_way", default=lambda: None)


def give_way() -> None:
    """Call it between the blocks of long work that holds the GIL. A server's thread waits there for its event loop."""
    GIVE_WAY.get()()


class TooHeavy(Exception):
    """Raised in place of doing `work` on a thread that is kept for less. Nothing has been written yet."""

    def __init__(self, work: float) -> None:
        self.work = work


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self.at = time.monotonic() + seconds
        self.abandoned = False  # its client has gone
        self.most_work = math.inf  # that the thread on which the request is running now may take on

    def check(self) -> None:
        if self.abandoned:
            raise DeadlineExceeded("the client has gone")
        if time.monotonic() > self.at:
            raise DeadlineExceeded("the request ran past the server's time limit (timeout)")

    def afford(self, work: float) -> None:
        """Call it before `work` begins, so that the request can start again on a thread that is kept for as much."""
        if work > self.most_work:
            raise TooHeavy(work)

    def before_waiting(self) -> None:
        self.afford(A_WAIT)
        self.check()
