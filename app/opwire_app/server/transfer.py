"""Moving bodies between the socket and memory, without a second copy of either."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import numpy as np
from starlette.types import Receive, Send

from opwire_app.settings import Settings
from opwire_ops.errors import DeadlineExceeded, Malformed, TooLarge
from opwire_ops.memory import Lease
from opwire_ops.wire.writing import JSON, Piece

BODY_READ = "opwire.body_read"  # a key of the scope

_PAUSE, _LINGER = 0.5, 10  # seconds
_SLICE = 1 << 22  # bytes given to the socket at a time; an event loop may copy what it cannot send at once


async def receive_body(
    receive: Receive, length: str | None, media: str, lease: Lease, settings: Settings
) -> memoryview:
    """The whole body. It is admitted by its declared `length` before any is read, or else chunk by chunk."""

    def admit(size: int) -> None:
        for setting in ["max_request_bytes", "max_json_bytes"] if media == JSON else ["max_request_bytes"]:
            if size > (limit := getattr(settings, setting)):
                raise TooLarge(f"the body is over the limit of {limit} bytes ({setting})")
        lease.reserve(size - lease.held, "the body")

    try:
        async with asyncio.timeout(settings.timeout):
            if length is None:
                grown = bytearray()
                async for chunk in _chunks(receive):
                    admit(len(grown) + len(chunk))
                    grown += chunk
                return memoryview(grown)
            admit(int(length))
            body, filled = np.empty(int(length), np.uint8).data, 0
            async for chunk in _chunks(receive):
                body[filled : filled + len(chunk)] = chunk
                filled += len(chunk)
            return body[:filled]
    except TimeoutError:
        raise DeadlineExceeded(f"the body did not arrive within {settings.timeout} s (timeout)") from None


async def discard_body(receive: Receive) -> None:
    """Let the rest of a refused body pass, unless it pauses or goes on for long."""
    loop = asyncio.get_running_loop()
    latest = loop.time() + _LINGER
    with suppress(TimeoutError, Malformed):
        async with asyncio.timeout(_PAUSE) as limit:
            async for _ in _chunks(receive):
                limit.reschedule(min(loop.time() + _PAUSE, latest))


async def _chunks(receive: Receive) -> AsyncIterator[bytes]:
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Malformed("the body is truncated: the connection closed")
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


async def send_body(send: Send, pieces: list[Piece], media: str, timeout: float) -> None:
    """Returns when the socket has taken all of it, or when a reader that is too slow has been given up on."""
    headers = [(b"content-type", media.encode()), (b"content-length", b"%d" % sum(map(len, pieces)))]
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            for piece in pieces:
                for start in range(0, len(piece), _SLICE):
                    await send(
                        {
                            "type": "http.response.body",
                            "body": piece[start : start + _SLICE],
                            "more_body": True,
                        }
                    )
            await send({"type": "http.response.body"})
