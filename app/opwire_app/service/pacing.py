"""Keeping the turns of the event loop short.

Unpaced, the loop would start every request and run every tiny job that had arrived before it looked at a socket again.
Under overload its turns would then grow to seconds, and a health probe needs several.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# The most of each in one turn; benchmarks/overload.py sets them.
_STARTS = 24  # requests, since even refusing one takes time
_SLICE = 0.001  # seconds of jobs


class Pacer:
    """What does not fit in this turn waits, in order, for a later one."""

    def __init__(self) -> None:
        self._starts: deque[asyncio.Future[None]] = deque()
        self._jobs: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._is_counting = False  # the two below are this turn's, and the next will reset them
        self._started = 0
        self._slice_ends: float | None = None

    @property
    def waiting(self) -> int:
        return len(self._starts) + len(self._jobs)

    def may_start(self) -> bool:
        """Whether one more request may start in this turn."""
        self._count_this_turn()
        self._started += 1
        return self._started <= _STARTS

    def start_later(self) -> asyncio.Future[None]:
        self._starts.append(turn := asyncio.get_running_loop().create_future())
        return turn

    def has_time(self) -> bool:
        """Whether a job may run in this turn."""
        if self._slice_ends is None:
            self._start_slice()
            return True
        return not self._jobs and time.monotonic() < self._slice_ends

    def run_later(self, job: Callable[[], T]) -> asyncio.Future[T]:
        self._jobs.append((job, result := asyncio.get_running_loop().create_future()))
        return result

    def _count_this_turn(self) -> None:
        if not self._is_counting:
            self._is_counting = True
            asyncio.get_running_loop().call_soon(self._next_turn)

    def _start_slice(self) -> float:
        self._count_this_turn()
        self._slice_ends = time.monotonic() + _SLICE
        return self._slice_ends

    def _next_turn(self) -> None:
        self._is_counting, self._started, self._slice_ends = False, 0, None
        while self._starts and self.may_start():
            if not (turn := self._starts.popleft()).cancelled():
                turn.set_result(None)
        if self._jobs:
            ends = self._start_slice()
            self._run_first()
            while self._jobs and time.monotonic() < ends:
                self._run_first()

    def _run_first(self) -> None:
        job, result = self._jobs.popleft()
        if not result.cancelled():
            try:
                result.set_result(job())
            except Exception as error:
                result.set_exception(error)
        del job, result  # a failure's traceback holds this frame, which would then hold the failure
