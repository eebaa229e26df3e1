"""How a `Client` reaches its server, unless it has a transport or a proxy: over a pool of our own connections.

httpx's transport costs about 1 ms a call and copies every body twice, which benchmarks/wire.py would show.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

import httpx
import numpy as np

from opwire._connection import Connection, Head
from opwire._endpoint import Endpoint
from opwire._messages import Request, collect
from opwire_ops.core.errors import TooLarge

MOST_IDLE = 64

_SMALL = 1 << 15  # bytes that are cheaper to copy behind the head than to send apart


class Pool:
    """It has no lock that a fork could leave held: a deque's `pop` and `append` are atomic."""

    def __init__(self, endpoint: Endpoint) -> None:
        base, tls = endpoint.base, endpoint.tls
        self._address = base.raw_host.decode(), base.port or (443 if tls else 80), tls
        self._idle: deque[Connection] = deque()
        self._closed = False

    def send(self, request: Request) -> "_Reply":
        method, target, headers, body, timeout = request
        head = "\r\n".join([f"{method} {target} HTTP/1.1", *map(": ".join, headers.items()), "\r\n"]).encode()
        pieces = [b"".join([head, *body.pieces()])] if body.size < _SMALL else chain([head], body.pieces())
        connection = self._take_idle() or Connection(*self._address, timeout)
        connection.timeout = timeout
        try:
            return _Reply(connection, connection.ask(pieces), self._release)
        except BaseException:
            connection.close()
            raise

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
        if self._closed or len(self._idle) >= MOST_IDLE:
            connection.close()
        else:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)


class _Reply:
    """Its connection goes back to the pool only if all of the body was read."""

    def __init__(self, connection: Connection, head: Head, release: Callable[[Connection], None]) -> None:
        self._connection, self._release = connection, release
        self.status, self.headers, self._keeps_alive = head
        self._chunked = "chunked" in self.headers.get("transfer-encoding", "")
        self._reusable = False
        self._size: int | None = None
        if self.status in (204, 304):
            self._size = 0
        elif not self._chunked and (length := self.headers.get("content-length")) is not None:
            if not (length.isdecimal() and len(length) < 19):
                raise httpx.RemoteProtocolError("the reply's Content-Length is not a number")
            self._size = int(length)

    def chunks(self) -> Iterator[bytes]:
        if self._size is not None:
            yield from self._connection.read_sized(self._size)
        else:
            yield from self._connection.read_chunked() if self._chunked else self._connection.read_to_close()
        self._reusable = self._keeps_alive and (self._chunked or self._size is not None)

    def read(self, check_time: Callable[[], None]) -> memoryview:
        """A body of known size goes from the socket straight into the memory that the caller's arrays will use."""
        if self._size is None:
            return collect(self.chunks(), check_time)
        try:
            body = np.empty(self._size, np.uint8).data
        except MemoryError:
            raise TooLarge(f"a reply of {self._size} bytes does not fit in this machine's memory") from None
        self._connection.fill(body, check_time)
        self._reusable = self._keeps_alive
        return body

    def close(self) -> None:
        if self._reusable:
            self._release(self._connection)
        else:
            self._connection.close()
