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
_STARTS = 48
_SLICE = 0.001  # seconds of jobs


class Pacer:
    def __init__(self) -> None:
        self._starts, self._starting = asyncio.Semaphore(_STARTS), 0
        self._jobs: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._slice_ends: float | None = None

    @property
    def waiting(self) -> int:
        return self._starting + len(self._jobs)

    async def start(self) -> None:
        """Wait until a request may start. Even refusing takes time, so a backlog starts a part at a time, in order."""
        self._starting += 1
        try:
            await self._starts.acquire()
        finally:
            self._starting -= 1
        asyncio.get_running_loop().call_soon(self._starts.release)

    def has_time(self) -> bool:
        """Whether a job may run at once, in this turn of the loop."""
        if self._slice_ends is None:
            self._start_slice()
            return True
        return not self._jobs and time.monotonic() < self._slice_ends

    def later(self, job: Callable[[], T]) -> asyncio.Future[T]:
        self._jobs.append((job, result := asyncio.get_running_loop().create_future()))
        return result

    def _start_slice(self) -> float:
        self._slice_ends = time.monotonic() + _SLICE
        asyncio.get_running_loop().call_soon(self._next_turn)
        return self._slice_ends

    def _next_turn(self) -> None:
        self._slice_ends = None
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
