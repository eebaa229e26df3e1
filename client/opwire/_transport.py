"""An httpx transport on `http.client`, which sends from and reads into the memory of arrays.

httpx's own transport copies each body several times, and sees a refusal only once the upload is over.
"""

import http.client
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import cast

import httpx
import numpy as np

from opwire._deadline import CHUNK_BYTES, TimedBody
from opwire_ops.core.errors import TooLarge
from opwire_ops.wire.writing import Piece

# uvicorn closes a connection after 5 idle seconds. A write that crossed that close could not be sent again.
IDLE_SECONDS = 3.0
_SMALL_BYTES = 1 << 15  # a body that the socket takes at once, and that is cheaper to copy than to send apart
_CUT_SHORT = "the connection closed in the middle of the response"
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class ArrayTransport(httpx.BaseTransport):
    """Sends requests with a `TimedBody` to one server. A response's "read_array" extension reads a sized body."""

    def __init__(self, url: httpx.URL, tls: ssl.SSLContext | None) -> None:
        self._host, self._port, self._tls = url.raw_host.decode(), url.port or (443 if tls else 80), tls
        self._idle: deque[tuple[socket.socket, float]] = deque()  # pop and append are atomic, so threads need no lock

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        timed = cast(TimedBody, request.stream)
        sock = self._take_idle() or self._connect(timed.deadline.next_wait(httpx.ConnectTimeout))
        exchange = _Exchange(sock, timed, self._idle)
        try:
            return exchange.start(request)
        except BaseException:
            exchange.close()
            raise

    def close(self) -> None:
        while sock := self._take_idle():
            sock.close()

    def _connect(self, timeout: float | None) -> socket.socket:
        with _as_httpx_errors(httpx.ConnectTimeout, httpx.ConnectError):
            sock = socket.create_connection((self._host, self._port), timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self._tls.wrap_socket(sock, server_hostname=self._host) if self._tls else sock

    def _take_idle(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                sock, expiry = self._idle.pop()
                if time.monotonic() < expiry and _is_open(sock):
                    return sock
                sock.close()
        return None


class _Exchange(httpx.SyncByteStream):
    """One request and its response's stream. The connection goes back to `idle` only if both were complete."""

    def __init__(self, sock: socket.socket, timed: TimedBody, idle: deque[tuple[socket.socket, float]]) -> None:
        self._sock, self._body, self._deadline, self._idle = sock, timed.body, timed.deadline, idle
        self._response = http.client.HTTPResponse(sock)
        self._sent = self._received = False

    def start(self, request: httpx.Request) -> httpx.Response:
        request_line = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
        head = b"\r\n".join([request_line, *map(b": ".join, request.headers.raw), b"\r\n"])
        with _as_httpx_errors():
            self._set_timeout()
            with suppress(ConnectionError, ssl.SSLError):  # a server that has closed may have said why
                self._sent = self._send(chain([head], self._body.pieces()))
            self._set_timeout()
            while self._skip_interim():
                pass
            self._response.begin()
            if self._response.status == 200 and self._response.length is None and not self._response.fp.peek():
                raise ConnectionError(_CUT_SHORT)  # http.client takes a head that is cut short for a whole one
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in self._response.getheaders()]
        extensions = {"read_array": self._read_array} if self._response.length else {}
        return httpx.Response(self._response.status, headers=headers, stream=self, extensions=extensions)

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            while chunk := self._response.read1(CHUNK_BYTES):
                yield chunk
                self._set_timeout()
            if self._response.length:
                raise ConnectionError(_CUT_SHORT)
        self._received = True

    def close(self) -> None:
        self._response.close()
        if self._sent and self._received and not self._response.will_close:
            self._idle.append((self._sock, time.monotonic() + IDLE_SECONDS))
        else:
            self._sock.close()

    def _send(self, pieces: Iterable[Piece]) -> bool:
        """Sends as much of the request as the server takes before it answers. Returns whether that was all."""
        if self._body.size < _SMALL_BYTES:
            self._sock.sendall(b"".join(pieces))
            return True
        self._sock.setblocking(False)
        with DefaultSelector() as selector:
            selector.register(self._sock, EVENT_READ | EVENT_WRITE)
            for rest in (memoryview(piece) for piece in pieces):
                while rest:
                    if not (ready := selector.select(self._deadline.next_wait())):
                        raise TimeoutError
                    with suppress(*_WOULD_BLOCK):  # what was readable may be TLS's own, such as a session ticket
                        if ready[0][1] & EVENT_READ and not self._skip_interim():
                            return False
                        rest = rest[self._sock.send(rest) :]
        return True

    def _skip_interim(self) -> bool:
        """Skips a 1xx response if that is what comes next, and returns whether it did."""
        if interim := self._response.fp.peek().startswith(b"HTTP/1.1 1"):
            http.client.parse_headers(self._response.fp)  # which reads up to the blank line
        return interim

    def _read_array(self) -> memoryview:
        try:
            body = rest = np.empty(self._response.length or 0, np.uint8).data
        except (MemoryError, ValueError):
            raise TooLarge(f"a response of {self._response.length} bytes does not fit in memory") from None
        with _as_httpx_errors():
            while rest:
                self._set_timeout()
                if not (count := self._response.fp.readinto1(rest)):
                    raise ConnectionError(_CUT_SHORT)
                rest = rest[count:]
        self._received = True
        return body

    def _set_timeout(self) -> None:
        self._sock.settimeout(self._deadline.next_wait())


def _is_open(sock: socket.socket) -> bool:
    """An idle connection has nothing to read, unless the server has closed it."""
    sock.setblocking(False)
    try:
        sock.recv(1)
    except OSError as error:
        return isinstance(error, _WOULD_BLOCK)
    return False


@contextmanager
def _as_httpx_errors(
    timeout: type[Exception] = httpx.ReadTimeout, failure: type[Exception] = httpx.ReadError
) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise timeout("timed out") from error
    except (OSError, UnicodeError) as error:
        raise failure(str(error)) from error
    except http.client.HTTPException as error:
        raise httpx.RemoteProtocolError(f"the response is not valid HTTP ({type(error).__name__})") from error
