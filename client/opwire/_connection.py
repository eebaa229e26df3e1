"""HTTP/1.1 on one socket, with no copy of a large body in either direction.

The socket never blocks, so that a reply is noticed while its request is still going out. Failures are httpx's.
"""

import os
import re
import selectors
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from selectors import EVENT_READ, EVENT_WRITE
from typing import NamedTuple

import httpx

from opwire_ops.wire.writing import Piece

# uvicorn closes a connection after 5 idle seconds. A write that crossed that close could not be sent again.
IDLE_SECONDS = 3.0

_BUFFER = 1 << 16  # also the longest head or line
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_STATUS_LINE = re.compile(r"http/1\.([01]) ([1-5][0-9][0-9])\b")
_HEADER = re.compile(r"\n([^:\r]+):[ \t]*([^\r]*[^\s])")
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;.*)?")
# epoll would cost a descriptor for each connection, and share its state with a forked child.
_Selector: type[selectors.BaseSelector] = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Head(NamedTuple):
    status: int
    headers: dict[str, str]  # all in lower case
    keeps_alive: bool


class Connection:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, timeout: float | None) -> None:
        self._socket = _connect(host, port, tls, timeout)
        self._selector = _Selector()
        self._selector.register(self._socket, EVENT_READ)
        self._events = EVENT_READ
        self._scratch = memoryview(bytearray(_BUFFER))
        self._unread = bytearray()  # received, but not yet asked for
        self._process = os.getpid()
        self.idle_since = time.monotonic()
        self.timeout = timeout  # of each wait for the socket

    def close(self) -> None:
        self._socket.close()

    def is_fresh(self) -> bool:
        """Whether an idle connection can take a request: it is this process's own, and open at the other end."""
        if self._process != os.getpid() or time.monotonic() - self.idle_since > IDLE_SECONDS:
            return False
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, _WOULD_BLOCK) and not self._unread
        return False  # the server has closed it, or has said something unasked

    def ask(self, pieces: Iterable[Piece]) -> Head:
        """Sends a request, or as much of it as the server takes before it answers."""
        try:
            early = self._send(pieces)
        except OSError:  # the server has closed, but it may have said why
            early = self._read_head()
        if early:
            return early._replace(keeps_alive=False)
        self._await_reply()
        while (head := self._read_head()).status < 200:
            pass
        return head

    def _send(self, pieces: Iterable[Piece]) -> Head | None:
        started = False
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                if started and self._is_answered() and (head := self._read_head()).status >= 200:
                    return head
                started = True
                try:
                    rest = rest[self._socket.send(rest) :]
                except _WOULD_BLOCK:
                    continue
        return None

    def _is_answered(self) -> bool:
        """Waits until there is either room to send or something to read."""
        if not self._unread:
            if not (ready := self._wait(EVENT_READ | EVENT_WRITE, self.timeout)):
                raise httpx.WriteTimeout("timed out")
            if not ready & EVENT_READ:
                return False
            try:
                self._unread += self._socket.recv(_BUFFER)
            except _WOULD_BLOCK:  # TLS had a message of its own, such as a session ticket
                return False
        return True

    def _read_head(self) -> Head:
        text = self._read_until(b"\r\n\r\n").lower().decode("latin-1")
        if not (status := _STATUS_LINE.match(text)):
            raise httpx.RemoteProtocolError("the reply is not HTTP/1.1")
        headers = dict(_HEADER.findall(text))
        return Head(int(status[2]), headers, status[1] == "1" and "close" not in headers.get("connection", ""))

    def fill(self, target: memoryview, check_time: Callable[[], None]) -> None:
        while target:
            target = target[self._read_some(target) :]
            check_time()

    def read_sized(self, size: int) -> Iterator[bytes]:
        while size:
            count = self._read_some(self._scratch[:size])
            size -= count
            yield bytes(self._scratch[:count])

    def read_chunked(self) -> Iterator[bytes]:
        while line := _CHUNK_LINE.fullmatch(self._read_until(b"\r\n")):
            if not (size := int(line[1], 16)):
                while self._read_until(b"\r\n"):  # trailers
                    pass
                return
            yield from self.read_sized(size)
            if self._read_until(b"\r\n"):
                break
        raise httpx.RemoteProtocolError("the reply has a malformed chunk")

    def read_to_close(self) -> Iterator[bytes]:
        while count := self._read_into(self._scratch):
            yield bytes(self._scratch[:count])

    def _read_until(self, mark: bytes) -> bytes:
        while (end := self._unread.find(mark)) < 0:
            if len(self._unread) > _BUFFER:
                raise httpx.RemoteProtocolError("the reply is not HTTP/1.1")
            if not (count := self._receive(self._scratch)):
                raise httpx.RemoteProtocolError("the connection closed before the reply was complete")
            self._unread += self._scratch[:count]
        text = bytes(self._unread[:end])
        del self._unread[: end + len(mark)]
        return text

    def _read_some(self, target: memoryview) -> int:
        if not (count := self._read_into(target)):
            raise httpx.RemoteProtocolError("the connection closed in the middle of the reply")
        return count

    def _read_into(self, target: memoryview) -> int:
        if not self._unread:
            return self._receive(target)
        count = min(len(target), len(self._unread))
        target[:count] = self._unread[:count]
        del self._unread[:count]
        return count

    def _receive(self, target: memoryview) -> int:
        while True:
            try:
                return self._socket.recv_into(target)
            except _WOULD_BLOCK:
                self._await_reply()
            except OSError as error:
                raise httpx.ReadError(str(error)) from error

    def _await_reply(self) -> None:
        if not self._wait(EVENT_READ, self.timeout):
            raise httpx.ReadTimeout("timed out")

    def _wait(self, events: int, timeout: float | None) -> int:
        if events != self._events:
            self._events = self._selector.modify(self._socket, events).events
        ready = self._selector.select(timeout)
        return ready[0][1] if ready else 0


def _connect(host: str, port: int, tls: ssl.SSLContext | None, timeout: float | None) -> socket.socket:
    try:
        with socket.create_connection((host, port), timeout) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Either takes over the descriptor, which a failure before then leaves to be closed.
            connected = tls.wrap_socket(plain, server_hostname=host) if tls else socket.socket(fileno=plain.detach())
    except TimeoutError as error:
        raise httpx.ConnectTimeout("timed out") from error
    except (OSError, UnicodeError) as error:
        raise httpx.ConnectError(str(error)) from error
    connected.setblocking(False)
    return connected
