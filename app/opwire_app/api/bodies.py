"""Reading a request's body into one buffer, within the limits on its size and its time."""

import asyncio
import time
import zlib
from contextlib import suppress
from functools import partial

import numpy as np
from fastapi import Request

from opwire_app.service.admission import INLINE_COST
from opwire_app.service.jobs import Job
from opwire_ops.core.errors import DeadlineExceeded, Malformed, TooLarge, UnsupportedMediaType, show
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue, is_all_binary_but
from opwire_ops.wire.values import Allowance, Value
from opwire_ops.wire.writing import JSON, MSGPACK

_TINY_BYTES = 1 << 11  # a body that is quick to decode whatever it holds
_JSON_COST, _MSGPACK_COST, _BIN_COST = 32, 2, 1 / 16  # of one byte; at most, a `bin` value is scanned once
_STALL_SECONDS = 10
_INFLATED_BYTES = 1 << 20  # at a time


def declared_length(request: Request) -> int | None:
    length = request.headers.get("content-length")
    return None if length is None else int(length[-20:])  # a parser lets through any number of leading zeros


def decoding_cost(size: int, media: str) -> int:
    return 0 if size <= _TINY_BYTES else INLINE_COST + size * (_JSON_COST if media == JSON else _MSGPACK_COST)


def undecoded(job: Job, body: memoryview, media: str) -> Value:
    """The body after a check of its syntax. Its parts are decoded as they are asked for."""
    allowance = Allowance(job.service.settings.max_json_bytes, job.lease)
    return (JsonValue if media == JSON else MsgpackValue).root(body, allowance)


class BodyReader:
    """A request's body, inflated if it is compressed. Each read may take `timeout`, or less if the body stalls."""

    def __init__(self, request: Request) -> None:
        self._state, self._stream = request.state.opwire, request.stream()
        self._job: Job = request.state.opwire.job
        self._settings = self._job.service.settings
        self._due, self._unread = 0.0, memoryview(b"")
        self._encoding = request.headers.get("content-encoding", "").lower() or "identity"
        if self._encoding not in ("identity", "gzip", "deflate"):
            raise UnsupportedMediaType(f"Content-Encoding is {show(self._encoding)}; send gzip, deflate or identity")
        # The flag allows gzip's header as well as zlib's.
        self._inflater = None if self._encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._declared, self._received = declared_length(request), 0
        self.length = None if self._inflater else self._declared

    async def read(self, media: str) -> memoryview:
        """All of it. A size that is declared is checked and reserved before any of the body is read."""
        if self.length is not None:
            self._reserve(self.length, media)
            body = await self.read_into(np.empty(self.length, np.uint8).data)
        else:
            growing, self._due = bytearray(), time.monotonic() + self._settings.timeout
            while chunk := await self._next_chunk():
                self._reserve(len(growing) + len(chunk), media)
                growing += chunk
            body = memoryview(growing)
        self._job.restart_clock()
        is_cheap = media == MSGPACK and len(body) > _TINY_BYTES and is_all_binary_but(_TINY_BYTES // 2, body)
        self._job.body_cost = len(body) * _BIN_COST if is_cheap else decoding_cost(len(body), media)
        return body

    async def read_into(self, buffer: memoryview) -> memoryview:
        """The next part of the body, in `buffer`, which it fills unless it ends."""
        filled, self._due = 0, time.monotonic() + self._settings.timeout
        while True:
            part = self._unread[: len(buffer) - filled]
            buffer[filled : filled + len(part)] = part
            filled += len(part)
            self._unread = self._unread[len(part) :] or memoryview(b"")  # an empty view would keep its chunk alive
            if self._unread or not (chunk := await self._next_chunk()):
                self._job.restart_clock()
                return buffer[:filled]
            self._unread = memoryview(chunk)

    def _reserve(self, size: int, media: str) -> None:
        for setting in ("max_request_bytes", "max_json_bytes") if media == JSON else ("max_request_bytes",):
            if size > (limit := getattr(self._settings, setting)):
                raise TooLarge(f"the body is over the limit of {limit} bytes ({setting})")
        self._job.hold_body(size)

    async def _next_chunk(self) -> bytes:
        """Some more of the body, or nothing at its end."""
        if (inflater := self._inflater) is None:
            return await self._receive()
        try:
            while not inflater.eof:
                data = inflater.unconsumed_tail or await self._receive()
                self._job.restart_clock()
                if chunk := await self._job.run(partial(inflater.decompress, data, _INFLATED_BYTES), _INFLATED_BYTES):
                    return chunk
                if not (data or inflater.eof):
                    raise zlib.error("it is truncated")
            if inflater.unused_data or await self._receive():
                raise zlib.error("there is more after its end")
        except zlib.error as error:
            raise Malformed(f"the body is not valid {self._encoding}: {error}") from None
        return b""

    async def _receive(self) -> bytes:
        """A body holds its memory from the start, so one that has stalled is given up on before it is due."""
        if self._received == self._declared:
            self._state.body_is_read = True
            await self._stream.aclose()
            return b""
        left, stall = self._due - time.monotonic(), max(_STALL_SECONDS, self._settings.timeout / 6)
        with suppress(TimeoutError):
            if left > 0:
                async with asyncio.timeout(min(left, stall)):
                    chunk = await anext(self._stream, b"")
                self._received += len(chunk)
                self._state.body_is_read = not chunk
                return chunk
        if stall < left:
            raise DeadlineExceeded(f"the body stalled: no more of it arrived for {stall:g} s")
        raise DeadlineExceeded(f"the body did not arrive within {self._settings.timeout} s (timeout)")


async def until_disconnect(request: Request) -> bool:
    """Waits for the client to go. While the body is unread that cannot be seen, and it returns False at once."""
    while request.state.opwire.body_is_read:
        if (await request.receive())["type"] == "http.disconnect":
            return True
    return False


async def discard(request: Request) -> None:
    """Lets the rest of a refused body pass, unless it pauses for half a second or goes on for long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_STALL_SECONDS):
            while (await asyncio.wait_for(request.receive(), 0.5)).get("more_body"):
                pass
