"""How long a request's work is still wanted, and what it may do on the present thread."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar

from opwire_ops.core.errors import DeadlineExceeded

# Work is counted in elements that a kernel moves, of about a nanosecond each.
A_WAIT = 1 << 20  # on a lock or a disk


class TooHeavy(Exception):
    """Raised in place of doing `work` on a thread that is kept for less. Nothing has been written yet."""

    def __init__(self, work: float) -> None:
        self.work = work


class Blocked(Exception):
    """Raised in place of waiting longer for a stored tensor than this thread may. Nothing has been written yet."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self.at = time.monotonic() + seconds
        self.abandoned = False  # its client has gone
        # A server sets these for each thread that it runs the work on.
        self.most_work = math.inf
        self.patience = math.inf  # seconds of waiting for a stored tensor
        self.give_way: Callable[[], object] = _carry_on

    def check(self) -> None:
        if self.abandoned:
            raise DeadlineExceeded("the client has gone")
        if time.monotonic() > self.at:
            raise DeadlineExceeded("the request ran past the server's time limit (timeout)")

    def afford(self, work: float) -> None:
        if work > self.most_work:
            raise TooHeavy(work)

    def before_waiting(self) -> None:
        self.afford(A_WAIT)
        self.check()


def _carry_on() -> None:
    pass


# That of the work on this thread, for the loops that lie too deep to be passed one.
CURRENT: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def give_way() -> None:
    """Call it between the blocks of long work that holds the GIL. A server's thread waits there for its event loop."""
    if deadline := CURRENT.get():
        deadline.check()
        deadline.give_way()
