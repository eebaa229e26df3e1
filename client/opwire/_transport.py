"""The transports that the clients use unless they are given one.

httpx's own costs about 1 ms a call and copies every body twice (benchmarks/wire.py), so `Client` has a lean one.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import httpx
import numpy as np

from opwire._bodies import Body
from opwire._connection import IDLE_SECONDS, Connection, Head
from opwire._endpoint import Endpoint
from opwire_ops.errors import InvalidArgument, TooLarge

Stock = TypeVar("Stock", httpx.HTTPTransport, httpx.AsyncHTTPTransport)

_MOST_IDLE = 64
_SMALL = 1 << 15  # bytes that are cheaper to copy behind the head than to send apart


def sync_transport(endpoint: Endpoint) -> httpx.BaseTransport:
    return _stock(httpx.HTTPTransport, endpoint) if endpoint.proxy() else DirectTransport(endpoint)


def async_transport(endpoint: Endpoint) -> httpx.AsyncBaseTransport:
    return _stock(httpx.AsyncHTTPTransport, endpoint)


def _stock(kind: type[Stock], endpoint: Endpoint) -> Stock:
    limits = httpx.Limits(max_connections=100, max_keepalive_connections=_MOST_IDLE, keepalive_expiry=IDLE_SECONDS)
    try:
        # An http URL has no certificate to verify, and loading the CAs takes longer than a command's whole call.
        return kind(verify=endpoint.tls or False, proxy=endpoint.proxy(), limits=limits)
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise InvalidArgument(f"cannot use the proxy that the environment names: {error}") from None


class DirectTransport(httpx.BaseTransport):
    """A pool of connections to one server. It has no lock for a fork to leave held: a deque's ends are atomic."""

    def __init__(self, endpoint: Endpoint) -> None:
        base, tls = endpoint.base, endpoint.tls
        self._address = base.raw_host.decode(), base.port or (443 if tls else 80), tls
        self._idle: deque[Connection] = deque()
        self._closed = False

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        body = request.stream
        assert isinstance(body, Body)
        start = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
        head = b"\r\n".join([start, *map(b": ".join, request.headers.raw), b"\r\n"])
        pieces = [b"".join([head, *body.pieces()])] if body.size < _SMALL else chain([head], body.pieces())
        timeout = request.extensions["timeout"]["read"]
        connection = self._take_idle() or Connection(*self._address, timeout)
        connection.timeout = timeout
        try:
            answer = connection.ask(pieces)
            reply = _Reply(connection, answer, self._release)
        except BaseException:
            connection.close()
            raise
        return httpx.Response(answer.status, headers=list(answer.headers.items()), stream=reply)

    def close(self) -> None:
        self._closed = True
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if connection.is_fresh():
                return connection
            connection.close()

    def _release(self, connection: Connection) -> None:
        if self._closed or len(self._idle) >= _MOST_IDLE:
            connection.close()
        else:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)


class _Reply(httpx.SyncByteStream):
    """A reply's body. Its connection goes back to the pool only if all of it was read."""

    def __init__(self, connection: Connection, head: Head, release: Callable[[Connection], None]) -> None:
        self._connection, self._release, self._keeps_alive = connection, release, head.keeps_alive
        self._chunked = b"chunked" in head.headers.get(b"transfer-encoding", b"").lower()
        self._reusable = False
        length = b"0" if head.status in (204, 304) else None if self._chunked else head.headers.get(b"content-length")
        if length is not None and not (length.isdigit() and len(length) < 19):
            raise httpx.RemoteProtocolError("the reply's Content-Length is not a number")
        self.size = None if length is None else int(length)

    def __iter__(self) -> Iterator[bytes]:
        if self.size is None and not self._chunked:
            yield from self._connection.read_to_close()
            return
        yield from self._connection.read_chunked() if self.size is None else self._connection.read_sized(self.size)
        self._reusable = self._keeps_alive

    def fill(self, target: memoryview) -> Iterator[None]:
        yield from self._connection.fill(target)
        self._reusable = self._keeps_alive

    def close(self) -> None:
        if self._reusable:
            self._release(self._connection)
        else:
            self._connection.close()


def read_body(response: httpx.Response, check_time: Callable[[], None]) -> memoryview:
    """The whole body, in writable memory. From our transport it goes there straight from the socket."""
    if isinstance(reply := response.stream, _Reply) and reply.size is not None:
        try:
            body = np.empty(reply.size, np.uint8).data
        except MemoryError:
            raise TooLarge(f"a reply of {reply.size} bytes does not fit in this machine's memory") from None
        for _ in reply.fill(body):
            check_time()
        return body
    grown = bytearray()
    for chunk in response.iter_bytes():
        check_time()
        grown += chunk
    return memoryview(grown)


async def aread_body(response: httpx.Response, check_time: Callable[[], None]) -> memoryview:
    grown = bytearray()
    async for chunk in response.aiter_bytes():
        check_time()
        grown += chunk
    return memoryview(grown)
