"""Sending small writes together."""

import asyncio
import socket
from contextlib import suppress

_SMALL_WRITE = 1 << 14
_LAST_CHANCE = 60  # seconds


class Corked:
    """A transport whose small writes wait until the event loop has run the other requests that are ready.

    A reply's head and body then leave in one system call, and a batch of replies wakes a client once, not each time.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self.is_closing = transport, loop, transport.is_closing
        self._held: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._held.append(data)
        if len(data) > _SMALL_WRITE or len(self._held) > 2:
            self.flush()
        elif len(self._held) == 1:
            self._loop.call_soon(self.flush)

    def close(self) -> None:
        """A transport closes only once all is sent, so a client that never reads would keep a reply in memory."""
        self.flush()
        if self.is_closing():
            return
        if self._transport.get_extra_info("sslcontext"):  # TLS would wait 30 s for an idle client's own goodbye
            with suppress(OSError), self._transport.get_extra_info("socket").dup() as connection:
                connection.shutdown(socket.SHUT_RD)
        if unsent := self._transport.get_write_buffer_size():
            given_up = unsent > 2 * self._transport.get_write_buffer_limits()[1]  # a finished reply has drained to that
            self._loop.call_later(0 if given_up else _LAST_CHANCE, self._transport.abort)
        self._transport.close()

    def flush(self) -> None:
        held, self._held = self._held, []
        if held and not self.is_closing():
            self._transport.writelines(held)
