"""Moving bodies between the socket and memory, without a second copy of either."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import numpy as np
from starlette.types import Message, Receive, Send

from opwire_ops.errors import DeadlineExceeded, Malformed
from opwire_ops.wire.writing import Piece

ARRIVED = "opwire.arrived"  # a key of the scope, where the server knows that all of the body has

_PAUSE, _LINGER = 0.5, 10  # seconds
_SLICE = 1 << 22  # bytes given to the socket at a time; an event loop may copy what it cannot send at once


class Incoming:
    """A request's body. Each method waits for at most `timeout` seconds."""

    def __init__(self, receive: Receive, length: bytes | None, timeout: float) -> None:
        self.length = None if length is None else int(length)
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
        try:
            async with asyncio.timeout(self._timeout):
                async for chunk in self._chunks():
                    admit(len(body) + len(chunk))
                    body += chunk
        except TimeoutError:
            raise self._late() from None
        return memoryview(body)

    async def fill(self, buffer: memoryview) -> memoryview:
        """The next part of the body, in `buffer`, which it fills unless it ends."""
        filled = 0
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    part = self._unread[: len(buffer) - filled]
                    buffer[filled : filled + len(part)] = part
                    filled, self._unread = filled + len(part), self._unread[len(part) :]
                    if self._unread or self.ended:
                        return buffer[:filled]
                    self._unread = memoryview(self._open(await self._receive()))
        except TimeoutError:
            raise self._late() from None

    async def discard(self) -> None:
        """Let the rest of a refused body pass, unless it pauses or goes on for long."""
        loop = asyncio.get_running_loop()
        latest = loop.time() + _LINGER
        with suppress(TimeoutError, Malformed):
            async with asyncio.timeout(_PAUSE) as limit:
                async for _ in self._chunks():
                    limit.reschedule(min(loop.time() + _PAUSE, latest))

    async def until_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _chunks(self) -> AsyncIterator[bytes]:
        while not self.ended:
            yield self._open(await self._receive())

    def _open(self, message: Message) -> bytes:
        if message["type"] != "http.request":
            raise Malformed("the body is truncated: the connection closed")
        self.ended = not message.get("more_body")
        body: bytes = message.get("body", b"")
        return body

    def _late(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"the body did not arrive within {self._timeout} s (timeout)")


async def send_pieces(send: Send, pieces: list[Piece], timeout: float, *, more: bool = False) -> bool:
    """Returns whether the socket took all of it in time. A reader that is slower is given up on."""
    try:
        async with asyncio.timeout(timeout):
            for piece in pieces:
                for start in range(0, len(piece), _SLICE):
                    await send({"type": "http.response.body", "body": piece[start : start + _SLICE], "more_body": True})
            if not more:
                await send({"type": "http.response.body"})
    except TimeoutError:
        return False
    return True
