"""How long a request's work is still wanted."""

import math
import time

from opwire_ops.errors import DeadlineExceeded


class WouldWait(Exception):
    """Raised in place of waiting, on a thread that must not."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self.at = time.monotonic() + seconds
        self.abandoned = False  # its client has gone
        self.may_wait = True

    def check(self) -> None:
        if self.abandoned:
            raise DeadlineExceeded("the client has gone")
        if time.monotonic() > self.at:
            raise DeadlineExceeded("the request ran past the server's time limit (timeout)")

    def before_waiting(self) -> None:
        if not self.may_wait:
            raise WouldWait
        self.check()
