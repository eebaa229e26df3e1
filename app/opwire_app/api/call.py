"""One HTTP request as a route sees it, and how a function of one becomes a route."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from opwire_app.api.media import ENCODERS, reply_type
from opwire_app.api.transfer import ARRIVED, Incoming, send_pieces
from opwire_app.service.service import Service
from opwire_ops.core.deadline import A_WAIT, Deadline
from opwire_ops.core.errors import DeadlineExceeded, Forbidden, TooLarge, within
from opwire_ops.core.memory import Lease
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.values import Allowance, Value
from opwire_ops.wire.writing import JSON, Piece

T = TypeVar("T")
Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

CALL = "opwire.call"  # a key of the scope

_SMALL_REPLY = 1 << 14

_is_request_id = re.compile(rb"[\w.:/+=@-]{1,128}").fullmatch


def work_of(body_size: int) -> int:
    """The least that a job with such a body does."""
    return 2 * body_size


class Call:
    deadline: Deadline  # of the job that it runs

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self.service, self.scope, self._send = service, scope, send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.traced = bool(given and _is_request_id(given))
        self.id = given.decode() if given and self.traced else f"{random.getrandbits(128):032x}"
        self.label = "none"  # the `op` of its metrics
        self.why_read_only: str | None = None
        self.lease = Lease(service.budget)
        self.incoming = Incoming(receive, self.headers.get(b"content-length"), service.settings.timeout)
        self._answered = False

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def require_write(self) -> None:
        if self.why_read_only:
            raise Forbidden(f"the request writes to the store, but {self.why_read_only}")
        self.service.store.require_writable()

    def body(self, media: str) -> Awaitable[memoryview]:
        return self.incoming.whole(partial(self._admit, media), ARRIVED in self.scope)

    def _admit(self, media: str, size: int) -> None:
        for setting in ("max_request_bytes", "max_json_bytes") if media == JSON else ("max_request_bytes",):
            if size > (limit := getattr(self.service.settings, setting)):
                raise TooLarge(f"the body is over the limit of {limit} bytes ({setting})")
        if not self.lease.held:  # before any of it is read, when refusing is cheapest
            self.service.scheduler.admit(work_of(size))
        self.lease.reserve(size - self.lease.held, "the body")

    def decode(self, body: memoryview, media: str) -> Value:
        allowance = Allowance(self.service.settings.max_json_bytes, self.lease, self.deadline)
        return (JsonValue if media == JSON else MsgpackValue).root(body, allowance)

    def fields(self, body: memoryview, media: str) -> dict[str, Value]:
        with within("the body"):
            return self.decode(body, media).entries()

    def run(self, job: Callable[[], T], work: float = A_WAIT) -> Awaitable[T]:
        """The job's result, within the timeout. `work` is the least that it will do; see `Scheduler`."""
        self.deadline = Deadline(self.service.settings.timeout)
        has_no_body = not self.incoming.length and b"transfer-encoding" not in self.headers
        gone = self.incoming.until_disconnect if self.incoming.ended or has_no_body else None
        return self.service.scheduler.run(job, work, self.deadline, self.lease, gone)

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self._answered = True
            message["headers"] = [*message["headers"], (b"x-request-id", self.id.encode())]
        return self._send(message)

    async def reply(self, pieces: list[Piece], media: str | None, status: int = 200, headers: Headers = ()) -> None:
        await self._start(status, media, size := sum(map(len, pieces)), headers)
        if size <= _SMALL_REPLY:
            await self._send({"type": "http.response.body", "body": b"".join(pieces)})
        else:
            await send_pieces(self._send, pieces, self.service.settings.timeout)

    async def reply_with(self, content: object, default: str = JSON) -> None:
        """Plain values, as JSON or msgpack."""
        media = reply_type(self.header(b"accept"), default)
        await self.reply([ENCODERS[media](content)], media)

    async def stream(self, chunks: Iterator[bytes], media: str, length: int | None) -> None:
        """A reply of any size, which takes as long as it needs if each chunk is taken within the timeout."""
        await self._start(200, media, length)
        gone = asyncio.ensure_future(self.incoming.until_disconnect())
        try:
            while self.scope["method"] != "HEAD" and (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
                if gone.done():
                    raise DeadlineExceeded("the client has gone")
                await send_pieces(self._send, [chunk], self.service.settings.timeout, more=True)
            await send_pieces(self._send, [], self.service.settings.timeout)
        finally:
            gone.cancel()

    async def refuse(self, status: int, body: bytes, headers: Headers) -> None:
        """Closing a socket with a body unread resets it, and a client that is still sending would lose the reply.
        So where the connection is to close, the reply goes out at once, and the close waits for the body to pass.
        """
        if self._answered:
            return  # the server breaks the connection off, which is all that can still tell the client
        closes = self.scope["http_version"] == "1.0" or "close" in self.header(b"connection").lower()
        if b"expect" in self.headers and not self.incoming.ended:  # what comes next may be its body, or may not
            closes, headers = True, [*headers, (b"connection", b"close")]
        await self._start(status, JSON, len(body), headers)
        await self._send({"type": "http.response.body", "body": body, "more_body": closes})
        if closes:
            await self.incoming.discard()
            await self._send({"type": "http.response.body"})

    def _start(self, status: int, media: str | None, length: int | None, headers: Headers = ()) -> Awaitable[None]:
        described = [(b"content-type", media.encode())] if media else []
        if length is not None and status != 204:
            described.append((b"content-length", b"%d" % length))
        return self.send({"type": "http.response.start", "status": status, "headers": [*described, *headers]})


def route(method: str, path: str, handler: Callable[..., Awaitable[None]], label: str) -> Route:
    """`handler` takes a `Call` and the path's parameters, and replies through the call.

    FastAPI's own routes would copy and decode each body, and cost more than a small op does.
    """
    return Route(path, _Endpoint(handler, label, method in ("PUT", "DELETE")), methods=[method])


@dataclass(frozen=True)
class _Endpoint:
    handler: Callable[..., Awaitable[None]]
    label: str
    writes: bool

    def __call__(self, scope: Scope, *_: Any) -> Awaitable[None]:
        call = scope[CALL]
        call.label = self.label
        if self.writes:
            call.require_write()
        return self.handler(call, **scope["path_params"])
