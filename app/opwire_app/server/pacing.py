"""Sharing the event loop between tiny jobs and everything else.

Unpaced, the loop would run every job that had arrived before it looked at a socket again. Under overload its turns
would then grow to seconds, and a health probe needs several.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_SLICE = 0.001  # seconds of jobs in one turn; benchmarks/overload.py sets it


class Pacer:
    def __init__(self) -> None:
        self.queue: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._slice_ends: float | None = None

    def has_time(self) -> bool:
        """Whether a job may run at once, in this turn of the loop."""
        if self._slice_ends is None:
            self._start_slice()
            return True
        return not self.queue and time.monotonic() < self._slice_ends

    def later(self, job: Callable[[], T]) -> asyncio.Future[T]:
        self.queue.append((job, result := asyncio.get_running_loop().create_future()))
        return result

    def _start_slice(self) -> float:
        self._slice_ends = time.monotonic() + _SLICE
        asyncio.get_running_loop().call_soon(self._next_turn)
        return self._slice_ends

    def _next_turn(self) -> None:
        self._slice_ends = None
        if self.queue:
            ends = self._start_slice()
            self._run_first()
            while self.queue and time.monotonic() < ends:
                self._run_first()

    def _run_first(self) -> None:
        job, result = self.queue.popleft()
        if not result.cancelled():
            try:
                result.set_result(job())
            except Exception as error:
                result.set_exception(error)
        del job, result  # a failure's traceback holds this frame, which would then hold the failure
