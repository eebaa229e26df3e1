"""Reading a request's body into one buffer, within the limits on its size and its time."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import numpy as np
from fastapi import Request
from starlette.requests import ClientDisconnect

from opwire_app.service.admission import INLINE_COST
from opwire_app.service.jobs import Job
from opwire_ops.core.errors import DeadlineExceeded, Malformed, TooLarge, UnsupportedMediaType, show
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.values import Allowance, Value
from opwire_ops.wire.writing import JSON

_TINY_BYTES = 1 << 11  # a body that is quick to decode whatever it holds
_JSON_COST, _BINARY_COST = 32, 2  # of one byte
_STALL_SECONDS = 10
_INFLATED_BYTES = 1 << 20  # at a time


def declared_length(request: Request) -> int | None:
    length = request.headers.get("content-length")
    return None if length is None else int(length[-20:])  # a parser lets through any number of leading zeros


def has_body(request: Request) -> bool:
    return bool(declared_length(request)) or "transfer-encoding" in request.headers


def decoding_cost(size: int, media: str) -> int:
    return 0 if size <= _TINY_BYTES else INLINE_COST + size * (_JSON_COST if media == JSON else _BINARY_COST)


def undecoded(job: Job, body: memoryview, media: str) -> Value:
    """The body after a check of its syntax. Its parts are decoded as they are asked for."""
    allowance = Allowance(job.service.settings.max_json_bytes, job.lease)
    return (JsonValue if media == JSON else MsgpackValue).root(body, allowance)


class BodyReader:
    """A request's body, inflated if it is compressed. Each read may take `timeout`, or less if the body stalls."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._job: Job = request.state.job
        self._settings = self._job.service.settings
        self._due = 0.0
        self._unread = memoryview(b"")
        encoding = request.headers.get("content-encoding", "").lower()
        if encoding in ("gzip", "deflate"):
            self.length, self._chunks = None, self._inflated(encoding)
        elif encoding in ("", "identity"):
            self.length, self._chunks = declared_length(request), self._received()
        else:
            raise UnsupportedMediaType(f"Content-Encoding is {show(encoding)}; send gzip, deflate or no compression")

    async def read(self, media: str) -> memoryview:
        """All of it. A size that is declared is checked and reserved before any of the body is read."""
        if self.length is not None:
            self._reserve(self.length, media)
            body = await self.read_into(np.empty(self.length, np.uint8).data)
        else:
            growing, self._due = bytearray(), time.monotonic() + self._settings.timeout
            async for chunk in self._chunks:
                self._reserve(len(growing) + len(chunk), media)
                growing += chunk
            body = memoryview(growing)
        self._job.body_cost = decoding_cost(len(body), media)
        self._job.restart_clock()
        return body

    async def read_into(self, buffer: memoryview) -> memoryview:
        """The next part of the body, in `buffer`, which it fills unless it ends."""
        filled, self._due = 0, time.monotonic() + self._settings.timeout
        while True:
            part = self._unread[: len(buffer) - filled]
            buffer[filled : filled + len(part)] = part
            filled += len(part)
            self._unread = self._unread[len(part) :] or memoryview(b"")  # an empty view would keep its chunk alive
            if self._unread or (chunk := await anext(self._chunks, None)) is None:
                return buffer[:filled]
            self._unread = memoryview(chunk)

    def _reserve(self, size: int, media: str) -> None:
        for setting in ("max_request_bytes", "max_json_bytes") if media == JSON else ("max_request_bytes",):
            if size > (limit := getattr(self._settings, setting)):
                raise TooLarge(f"the body is over the limit of {limit} bytes ({setting})")
        self._job.hold_body(size)

    async def _received(self) -> AsyncIterator[bytes]:
        """A body holds its memory from the start, so one that has stalled is given up on before it is due."""
        stream, stall = self._request.stream(), max(_STALL_SECONDS, self._settings.timeout / 6)
        while (left := self._due - time.monotonic()) > 0:
            try:
                async with asyncio.timeout(min(left, stall)):
                    chunk = await anext(stream, b"")
            except ClientDisconnect:
                raise Malformed("the body is truncated: the connection closed") from None
            except TimeoutError:
                if stall < left:
                    raise DeadlineExceeded(f"the body stalled: no more of it arrived for {stall:g} s") from None
                break
            if not chunk:
                self._request.state.body_is_read = True
                watch_for_disconnect(self._request)
                return
            yield chunk
        raise DeadlineExceeded(f"the body did not arrive within {self._settings.timeout} s (timeout)")

    async def _inflated(self, encoding: str) -> AsyncIterator[bytes]:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # the flag allows gzip's header as well as zlib's
        try:
            async for chunk in self._received():
                while chunk and not inflater.eof:
                    self._job.restart_clock()
                    yield await self._job.run(partial(inflater.decompress, chunk, _INFLATED_BYTES), _INFLATED_BYTES)
                    chunk = inflater.unconsumed_tail
                if inflater.unused_data or chunk:
                    raise zlib.error("there is more after its end")
            yield inflater.flush()
            if not inflater.eof:
                raise zlib.error("it is truncated")
        except zlib.error as error:
            raise Malformed(f"the body is not valid {encoding}: {error}") from None


def watch_for_disconnect(request: Request) -> None:
    """Abandons the request's job if its client goes. The body, if there is one, must have been read."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        request.state.job.abandon()

    request.state.job.cleanup.callback(asyncio.create_task(watch()).cancel)


async def discard(request: Request) -> None:
    """Lets the rest of a refused body pass, unless it pauses for half a second or goes on for long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_STALL_SECONDS):
            while (await asyncio.wait_for(request.receive(), 0.5)).get("more_body"):
                pass
