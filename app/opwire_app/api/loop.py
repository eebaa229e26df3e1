"""uvloop's event loop, mended so that a busy server still lets new connections in."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

_HEAD_START = 0.01  # seconds in which idle workers take their shares of a burst


class Loop(uvloop.Loop):
    """libuv accepts one connection in each turn of the loop. Under load the turns grow long, and new connections,
    health probes among them, would wait in the kernel for tens of seconds. So soon after one, we take all that wait.
    """

    async def create_server(self, factory: Callable[[], Any], *address: Any, **options: Any) -> Any:  # type: ignore[override]
        opening: set[asyncio.Task[Any]] = set()
        is_due = False

        def on_accept() -> Any:
            nonlocal is_due
            if not is_due:
                is_due = True
                self.call_later(_HEAD_START, accept_the_rest)
            return factory()

        def accept_the_rest() -> None:
            nonlocal is_due
            is_due = False
            for shared in server.sockets:
                with suppress(OSError), shared.dup() as listener:  # until none waits, or no descriptor is left
                    for _ in range(options.get("backlog", 100)):
                        opening.add(task := self.create_task(serve(listener.accept()[0])))
                        task.add_done_callback(opening.discard)

        async def serve(connection: Any) -> None:
            with suppress(OSError):  # a failed TLS handshake
                await self.connect_accepted_socket(factory, connection, ssl=options.get("ssl"))

        server: Any = await super().create_server(on_accept, *address, **options)
        return server
