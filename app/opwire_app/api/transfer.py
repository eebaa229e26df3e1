"""Moving bodies between the socket and memory, without a second copy of either."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from starlette.types import Message, Receive, Send

from opwire_ops.core.errors import DeadlineExceeded, Malformed
from opwire_ops.wire.writing import Piece

ARRIVED = "opwire.arrived"  # a key of the scope, where the server knows that all of the body has

_PAUSE, _LINGER, _STALL = 0.5, 10, 10  # seconds
_SLICE = 1 << 22  # bytes given to the socket at a time; an event loop may copy what it cannot send at once


class Incoming:
    """A request's body. Each method waits for at most `timeout` seconds, and less for a body that has stalled."""

    def __init__(self, receive: Receive, length: bytes | None, timeout: float) -> None:
        self.length = None if length is None else int(length[-20:])  # a parser lets through any number of leading zeros
        self.ended = False
        self._receive, self._timeout = receive, timeout
        self._unread = memoryview(b"")

    async def whole(self, admit: Callable[[int], None], arrived: bool) -> memoryview:
        """`admit` gets its size: the declared one before any of it is read, or else the size so far."""
        if self.length is not None:
            admit(self.length)
            if arrived:  # so there is nothing to time, and no parts to join
                return memoryview(self._open(await self._receive()))
            return await self.fill(np.empty(self.length, np.uint8).data)
        body = bytearray()
        due = time.monotonic() + self._timeout
        while not self.ended:
            chunk = await self._next(due)
            admit(len(body) + len(chunk))
            body += chunk
        return memoryview(body)

    async def fill(self, buffer: memoryview) -> memoryview:
        """The next part of the body, in `buffer`, which it fills unless it ends."""
        filled, due = 0, time.monotonic() + self._timeout
        while True:
            part = self._unread[: len(buffer) - filled]
            buffer[filled : filled + len(part)] = part
            filled += len(part)
            self._unread = self._unread[len(part) :] or memoryview(b"")  # an empty view would keep its chunk alive
            if self._unread or self.ended:
                return buffer[:filled]
            self._unread = memoryview(await self._next(due))

    async def discard(self) -> None:
        """Let the rest of a refused body pass, unless it pauses or goes on for long."""
        latest = time.monotonic() + _LINGER
        with suppress(DeadlineExceeded, Malformed):
            while not self.ended:
                await self._next(min(time.monotonic() + _PAUSE, latest))

    async def until_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _next(self, due: float) -> bytes:
        """A body holds its room in the budget from the start, so one that has stalled does not get until it is due."""
        left, stall = due - time.monotonic(), max(_STALL, self._timeout / 6)
        with suppress(TimeoutError):
            if left > 0:
                async with asyncio.timeout(min(left, stall)):
                    return self._open(await self._receive())
        if stall < left:
            raise DeadlineExceeded(f"the body stalled: no more of it arrived for {stall:g} s")
        raise DeadlineExceeded(f"the body did not arrive within {self._timeout} s (timeout)")

    def _open(self, message: Message) -> bytes:
        if message["type"] != "http.request":
            raise Malformed("the body is truncated: the connection closed")
        self.ended = not message.get("more_body")
        body: bytes = message.get("body", b"")
        return body


async def send_pieces(send: Send, pieces: list[Piece], timeout: float, *, more: bool = False) -> None:
    """A reader that does not take all of it in time is given up on."""
    try:
        async with asyncio.timeout(timeout):
            for piece in pieces:
                for start in range(0, len(piece), _SLICE):
                    await send({"type": "http.response.body", "body": piece[start : start + _SLICE], "more_body": True})
            if not more:
                await send({"type": "http.response.body"})
    except TimeoutError:
        raise DeadlineExceeded(f"the reply was not taken within {timeout} s (timeout)") from None
