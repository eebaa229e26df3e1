"""uvicorn's httptools protocol, mended for `Upgrade: h2c`, and with bounds on what one connection can hold.

uvicorn's other protocol, h11, needs less of this, but is slower: docs/performance.md has the figures.
"""

import asyncio
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from opwire_ops.core.errors import Malformed

_LONGEST_HEAD = 1 << 16  # bytes
_HEAD_SECONDS = 30
_MOST_PIPELINED = 256


class Protocol(HttpToolsProtocol):
    """One connection. It extends the callbacks of asyncio and of the parser."""

    def __init__(self, *, timeout: float, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self._timeout = timeout
        self._head_bytes: int | None = None  # of a head, or of a chunked body's trailers, while they arrive
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer("reading", _HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer("reading")
        self._stop_timer("writing")
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        """A client that stops reading is cut off at the timeout, since its reply would stay in memory."""
        super().pause_writing()
        self._start_timer("writing", self._timeout)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_timer("writing")

    def shutdown(self) -> None:
        super().shutdown()
        if self.transport.is_closing():  # TLS would wait 30 s for an idle client's own goodbye
            self._start_timer("writing", 1)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        self._parse(data)
        if (self._head_bytes or 0) > _LONGEST_HEAD:
            self._refuse(f"the request's head is over {_LONGEST_HEAD} bytes")
        elif self.cycle is None or self.cycle.response_complete:  # no request is running, so none keeps the time
            self._start_timer("reading", _HEAD_SECONDS)

    def _parse(self, data: bytes) -> None:
        """Java's HttpClient and `curl --http2` send `Upgrade: h2c`. A server may ignore that, but the parser takes
        the body for the new protocol's and drops it. So such a request is parsed again without the header.
        """
        while data:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version().encode()
                if method == b"CONNECT":
                    return self._refuse()
                headers = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
                lines = [b"%b %b HTTP/%b" % (method, self.url, version), *headers, b"", data[upgrade.args[0] :]]
                data, self.parser = b"\r\n".join(lines), httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                return self._refuse()
        return None

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise httptools.HttpParserError
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_timer("reading")
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_chunk_header(self) -> None:
        """If this is the last chunk, trailers may follow. They are bounded as a head is, and then dropped."""
        self._head_bytes, self.headers = 0, []

    def on_body(self, body: bytes) -> None:
        self._head_bytes = None
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = None
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _refuse(self, message: str = "the request is not valid HTTP/1.1") -> None:
        """Ends the connection. A 400 must not be taken for the answer to an earlier request, which may write."""
        self._is_refused = True
        if self.pipeline or (self.cycle and not (self.cycle.response_complete or self.cycle.more_body)):
            self.cycle.keep_alive = False
            return
        body = msgspec.json.encode({"error": message, "code": Malformed.code})
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close"
        self.transport.write(head % len(body) + b"\r\n\r\n" + body)
        self.transport.close()

    def _start_timer(self, name: str, seconds: float) -> None:
        if name not in self._timers:
            self._timers[name] = self.loop.call_later(seconds, self.transport.abort)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
