"""How long a request's work is still wanted."""

import math
import time
from contextvars import ContextVar

from opwire_ops.core.errors import DeadlineExceeded


class Deadline:
    """The moment at which a request is given up. Long work calls `check` between its steps."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.at = time.monotonic() + seconds
        self.abandoned = False  # its client has gone

    def check(self) -> None:
        """Raises `DeadlineExceeded` if the time is up or the client has gone."""
        if self.abandoned:
            raise DeadlineExceeded("the client has gone")
        if time.monotonic() > self.at:
            raise DeadlineExceeded("the request ran past the server's time limit (timeout)")


# The running request's deadline. Kernel loops read it from here.
CURRENT: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def check_deadline() -> None:
    """Raises `DeadlineExceeded` if the request that this thread works for is no longer wanted."""
    if deadline := CURRENT.get():
        deadline.check()
