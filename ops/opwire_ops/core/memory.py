"""A bound on the bytes that requests in flight hold together."""

import threading
from functools import cache
from typing import Self

from opwire_ops.core.errors import Overloaded, TooLarge
from opwire_ops.core.machine import usable_memory


@cache
def default_limit() -> int:
    return usable_memory() // 2


def out_of_memory() -> TooLarge:
    return TooLarge("the system refused memory that the limit allows (max_memory_bytes)")


class Budget:
    """The bytes that all leases may hold together, and those that they hold now."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.lock = threading.Lock()


class Lease:
    """One request's share of a budget. Leaving the `with` block gives all of it back."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.held = 0

    def reserve(self, size: int, purpose: str) -> None:
        """Hold `size` bytes more, or raise. A negative size corrects an estimate that was too high."""
        budget = self._budget
        if self.held + size > budget.limit:
            beside = f" beside the {self.held} in use" if size <= budget.limit else ""
            raise TooLarge(f"{purpose} needs {size} bytes{beside}, over the limit of {budget.limit} (max_memory_bytes)")
        with budget.lock:
            if budget.used + size > budget.limit:
                raise Overloaded(f"{purpose} needs {size} bytes, which other requests hold now; try again")
            budget.used += size
        self.held += size

    def release(self, size: int) -> None:
        if size:
            with self._budget.lock:
                self._budget.used -= size
            self.held -= size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release(self.held)
