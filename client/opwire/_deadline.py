"""Holding a whole call to its timeout. httpx's own timeouts apply to each wait, and start anew when bytes move."""

import time
from collections.abc import AsyncIterator, Iterator

import httpx

from opwire._encoding import Body

CHUNK_BYTES = 1 << 18
_LONGEST_WAIT_SECONDS = 2**20  # poll() counts milliseconds in 31 bits


class Deadline:
    """The time that one call has, for all its requests and retries. A streamed call has it anew for each wait."""

    def __init__(self, seconds: float, streamed: bool) -> None:
        self._seconds, self._end, self.streamed = seconds, time.monotonic() + seconds, streamed
        self.timeouts: dict[str, float | None] = {}  # a request's "timeout" extension, which httpx reads at each phase

    def left(self) -> float:
        return self._end - time.monotonic()

    def next_wait(self, expired: type[httpx.TimeoutException] = httpx.ReadTimeout) -> float | None:
        """Returns the seconds that the next wait may take, and puts them in `timeouts`. Raises if none are left."""
        seconds = self._seconds if self.streamed else self.left()
        if seconds <= 0:
            raise expired("timed out")
        wait = None if seconds > _LONGEST_WAIT_SECONDS else seconds
        self.timeouts.update(pool=wait, connect=wait, write=wait, read=wait)
        return wait


class TimedBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A request's body as an httpx stream, which checks the deadline after each chunk."""

    def __init__(self, body: Body, deadline: Deadline) -> None:
        self.body, self.deadline = body, deadline

    def __iter__(self) -> Iterator[bytes]:
        for piece in self.body.pieces():
            for start in range(0, len(piece), CHUNK_BYTES):
                yield bytes(piece[start : start + CHUNK_BYTES])
                self.deadline.next_wait(httpx.WriteTimeout)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk
