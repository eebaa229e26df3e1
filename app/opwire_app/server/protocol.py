"""uvicorn's fast HTTP/1.1 protocol, mended for clients that offer to upgrade."""

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from opwire_ops.errors import Malformed


class Protocol(HttpToolsProtocol):
    """Java's HttpClient and `curl --http2` send `Upgrade: h2c`. A server may ignore that, but the parser takes
    the body for the new protocol's and drops it. So such a request is parsed again without the header.
    """

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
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
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _head_without_upgrade(self) -> bytes:
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [start, *(b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"), b"\r\n"]
        )

    def _refuse(self) -> None:
        body = msgspec.json.encode({"error": "the request is not valid HTTP/1.1", "code": Malformed.code})
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close"
        self.transport.write(head % len(body) + b"\r\n\r\n" + body)
        self.transport.close()
