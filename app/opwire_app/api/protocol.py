"""uvicorn's HTTP/1.1 protocol, with a bound on all that one connection can make the server hold or wait for."""

import asyncio
from dataclasses import dataclass
from typing import Any, cast

import httptools
import msgspec
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from opwire_app.api.corking import Corked
from opwire_app.api.transfer import ARRIVED
from opwire_ops.core.errors import Malformed

_SERVER = "opwire.server"  # a key of the scope's state
_LONGEST_HEAD = 1 << 16
_HEAD_SECONDS = 30
_MOST_PIPELINED = 256


def is_stopping(scope: Scope) -> bool:
    """Whether uvicorn has been told to stop, and serves only for long enough that a load balancer sees that."""
    server = scope.get("state", {}).get(_SERVER)
    return bool(server and server.lame_duck)


@dataclass(slots=True)
class _Head:
    """A request's head, or a chunked body's trailers, while they arrive."""

    due: float
    size: int = 0


class Protocol(HttpToolsProtocol):
    """`self.cycle` is the last request that was read. It is the one that runs, unless the client pipelines."""

    def __init__(self, *, timeout: float, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self._timeout = timeout
        self._head: _Head | None = None
        self._running: RequestResponseCycle | None = None
        self._takes_more = True
        self._cut_off: asyncio.TimerHandle | None = None

    # The connection.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._corked, self._abort = Corked(transport, self.loop), transport.abort
        self.transport = cast(asyncio.Transport, self._corked)
        self.app_state[_SERVER] = self.server_state
        self._close_in(_HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._running and not self._running.response_complete:  # uvicorn tells only the last request
            self._running.disconnected = True
            self._running.message_event.set()
        self.resume_writing()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        """Every send now waits, and its request with it, so the client must read on within the timeout."""
        super().pause_writing()
        self._cut_off = self._cut_off or self.loop.call_later(self._timeout, self._abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._cut_off:
            self._cut_off.cancel()
            self._cut_off = None

    def shutdown(self) -> None:
        """To a request that outlasts the drain, uvicorn would answer 500, though it may yet be applied."""
        super().shutdown()
        self.loop.call_later(self.config.timeout_graceful_shutdown or 0, self._abort)

    def _close_in(self, seconds: float) -> None:
        """Unless more arrives first."""
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self.transport.close)

    # Reading.

    def data_received(self, data: bytes) -> None:
        if not self._takes_more:
            return
        self._unset_keepalive_if_required()
        earlier = self._head
        self._parse(data)
        if (head := self._head) and head is earlier:  # so all of this data is its own
            head.size += len(data)
        if head and head.size > _LONGEST_HEAD:
            self._refuse(f"the request's head is over {_LONGEST_HEAD} bytes")
        elif self.cycle is None or self.cycle.response_complete:  # no request is running, so none keeps the time
            self._close_in(head.due - self.loop.time() if head else self.timeout_keep_alive)

    def _parse(self, data: bytes) -> None:
        """Java's HttpClient and `curl --http2` send `Upgrade: h2c`. A server may ignore that, but the parser takes
        the body for the new protocol's and drops it. So such a request is parsed again without the header.
        """
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    self._refuse()
                    return
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets it
            except httptools.HttpParserError:
                self._refuse()
                return

    def _head_without_upgrade(self) -> bytes:
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [start, *(b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"), b"\r\n"]
        )

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise httptools.HttpParserError
        self._head = _Head(self.loop.time() + _HEAD_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head = None
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_chunk_header(self) -> None:
        """If this is the last chunk, trailers may follow. They are bounded as a head is, and then dropped."""
        self._head, self.headers = _Head(self.loop.time() + _HEAD_SECONDS), []

    def on_body(self, body: bytes) -> None:
        self._head = None
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head = None
        if not self.parser.should_upgrade():
            super().on_message_complete()
            cast(Scope, self.scope)[ARRIVED] = True

    # Answering.

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        if len(self.tasks) == 1 or self.cycle.scope["method"] != "POST":  # it is alone, or may be a probe
            self._corked.flush()
        super().on_response_complete()

    def _refuse(self, message: str = "the request is not valid HTTP/1.1") -> None:
        """The connection ends here. A 400 must not be taken for the answer to an earlier request, which may write."""
        self._takes_more = False
        if self._running and not self._running.response_complete and not self._running.more_body:
            self.cycle.keep_alive = False
            return
        body = msgspec.json.encode({"error": message, "code": Malformed.code})
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close"
        self.transport.write(head % len(body) + b"\r\n\r\n" + body)
        self.transport.close()
