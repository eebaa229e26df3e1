"""uvicorn's HTTP/1.1 protocol, with bounds on a request's head, fewer writes, and a mend for offers to upgrade."""

import asyncio
from typing import cast

import httptools
import msgspec
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from opwire_app.server.corking import Corked
from opwire_app.server.transfer import ARRIVED
from opwire_ops.errors import Malformed

_SERVER = "opwire.server"  # a key of the scope's state
_LONGEST_HEAD = 1 << 16
_HEAD_SECONDS = 30


def is_stopping(scope: Scope) -> bool:
    """Whether uvicorn has been told to stop, and serves only for long enough that a load balancer sees that."""
    server = scope.get("state", {}).get(_SERVER)
    return bool(server and server.lame_duck)


class Protocol(HttpToolsProtocol):
    """Java's HttpClient and `curl --http2` send `Upgrade: h2c`. A server may ignore that, but the parser takes
    the body for the new protocol's and drops it. So such a request is parsed again without the header.
    """

    _head: tuple[int, float] | None = None  # of one that is arriving: its bytes so far, and when it is due

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._corked = Corked(transport, self.loop)
        self.transport = cast(asyncio.Transport, self._corked)
        self.app_state[_SERVER] = self.server_state
        self.timeout_keep_alive_task = self.loop.call_later(_HEAD_SECONDS, transport.close)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        continues_a_head = self._head
        self._parse(data)
        if self._head is None:
            if self.cycle is None or self.cycle.response_complete:  # the rest of a refused body, or blank lines
                self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
            return
        size, due = self._head
        self._head = size + (len(data) if self._head is continues_a_head else 0), due
        if self._head[0] > _LONGEST_HEAD:
            self._refuse(f"the request's head is over {_LONGEST_HEAD} bytes")
        elif self.cycle is None or self.cycle.response_complete:
            self.timeout_keep_alive_task = self.loop.call_at(due, self.transport.close)

    def on_message_begin(self) -> None:
        self._begin_head()
        super().on_message_begin()

    def _begin_head(self) -> None:
        self._head = 0, self.loop.time() + _HEAD_SECONDS

    def _parse(self, data: bytes) -> None:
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

    def on_headers_complete(self) -> None:
        self._head = None
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_chunk_header(self) -> None:
        """If this is the last chunk, trailers may follow. They are bounded as a head is, and then dropped."""
        self._begin_head()
        self.headers = []

    def on_body(self, body: bytes) -> None:
        self._head = None
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head = None
        if not self.parser.should_upgrade():
            super().on_message_complete()
            cast(Scope, self.scope)[ARRIVED] = True

    def on_response_complete(self) -> None:
        if len(self.tasks) == 1 or self.cycle.scope["method"] != "POST":  # it is alone, or may be a probe
            self._corked.flush()
        super().on_response_complete()

    def _head_without_upgrade(self) -> bytes:
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [start, *(b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"), b"\r\n"]
        )

    def _refuse(self, message: str = "the request is not valid HTTP/1.1") -> None:
        body = msgspec.json.encode({"error": message, "code": Malformed.code})
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close"
        self.transport.write(head % len(body) + b"\r\n\r\n" + body)
        self.transport.close()
