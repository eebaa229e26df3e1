"""The response classes: a model as JSON or msgpack, and bodies that are sent from where their arrays lie."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from opwire_app.api.media import ReplyFormat, reply_format
from opwire_app.service.jobs import Job
from opwire_ops.core.errors import DeadlineExceeded, OpwireError
from opwire_ops.wire.writing import JSON, MSGPACK, Payload, Piece, json_bound, to_json, to_msgpack

_SMALL_BYTES = 1 << 14  # a body that is cheaper to join than to send in pieces
_SLICE_BYTES = 1 << 22  # given to the socket at a time; an event loop may copy what it cannot send at once
_VARY = {"Vary": "Accept"}


class NegotiatedResponse(JSONResponse):
    """What a path operation returns, as JSON, or as msgpack if the request prefers that."""

    def render(self, content: Any) -> bytes:
        self._content = content
        return msgspec.json.encode(content)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if reply_format(Request(scope)).media == MSGPACK:
            self.body = msgspec.msgpack.encode(self._content)
            self.headers.update({"Content-Type": MSGPACK, "Content-Length": str(len(self.body))})
        self.headers.add_vary_header("Accept")
        await super().__call__(scope, receive, send)


class PiecesResponse(Response):
    """A body that is sent piece by piece, with no copy. A client that takes none of it for `timeout` is given up on."""

    def __init__(
        self, pieces: AsyncIterable[Piece], media: str, length: int | None, headers: Mapping[str, str] = _VARY
    ) -> None:
        super().__init__(media_type=media, headers={**headers, "Content-Length": str(length)})
        self._pieces = pieces
        if length is None:
            del self.headers["Content-Length"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = Request(scope).state.opwire
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        try:
            if scope["method"] != "HEAD":
                async for piece in self._pieces:
                    async with asyncio.timeout(state.job.service.settings.timeout):
                        for start in range(0, len(piece), _SLICE_BYTES):
                            part = piece[start : start + _SLICE_BYTES]
                            await send({"type": "http.response.body", "body": part, "more_body": True})
        except (TimeoutError, OpwireError):
            state.code = DeadlineExceeded.code
            return  # the server breaks the connection off, which is all that can still tell the client
        await send({"type": "http.response.body"})
        if self.background:
            await self.background()


def respond(pieces: list[Piece], media: str, headers: Mapping[str, str] = _VARY) -> Response:
    """A response whose body is in memory."""

    async def each() -> AsyncIterator[Piece]:
        for piece in pieces:
            yield piece

    if (length := sum(map(len, pieces))) <= _SMALL_BYTES:
        return Response(b"".join(pieces), media_type=media, headers=headers)
    return PiecesResponse(each(), media, length, headers)


def with_tensors(
    job: Job, wanted: ReplyFormat, key: str, tensors: list[Payload] | dict[str, Payload], rest: Mapping[str, Any]
) -> Response:
    """A response that holds `tensors` under `key`, and then the plain values of `rest`."""
    if wanted.media == MSGPACK:
        return respond(to_msgpack(key, tensors, rest), MSGPACK)
    size = sum(map(json_bound, tensors.values() if isinstance(tensors, dict) else tensors))
    job.lease.reserve(size, "the reply as JSON (msgpack needs none)")
    return respond(to_json(key, tensors, rest, wanted.quote_int64), JSON)


def download(job: Job, chunks: Iterator[bytes], media: str, length: int | None) -> Response:
    """A response that is read from the disk as it is sent, and may take any time while it keeps moving."""

    async def each() -> AsyncIterator[bytes]:
        job.restart_clock()
        while (chunk := await job.on_disk(partial(next, chunks, None))) is not None:
            yield chunk
            job.restart_clock()

    return PiecesResponse(each(), media, length)
