"""The two clients: the same calls, with and without `await`."""

import asyncio
import time
from contextlib import aclosing, closing
from typing import Any, Self, TypeVar

import httpx

from opwire import _calls
from opwire._exchange import Endpoint, Exchange
from opwire_ops.errors import OpwireError
from opwire_ops.inference import Feeds
from opwire_ops.planning import Backend, check_backend
from opwire_ops.results import Wanted
from opwire_ops.spec import Spec

T = TypeVar("T")


class Client:
    """Runs ops on a server. It keeps its connections open, and is safe to share between threads.

    `url` and `token` default to $OPWIRE_URL and $OPWIRE_TOKEN. `timeout` is the seconds that one call may take,
    retries included. `transport` replaces httpx's own, for tests, TLS settings or a Unix socket.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float | None = 120.0,
        backend: Backend = "auto",
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, token, timeout)
        self._backend = check_backend(backend)
        self._http = httpx.Client(transport=transport)

    def run(self, ops: Wanted, *, feeds: Feeds | None = None, out: Any = None, backend: Backend | None = None) -> Any:
        """As `opwire.run`, in one request. An input that several ops share is sent once."""
        return self._send(_calls.run(ops, feeds, out, backend or self._backend))

    def infer(self, ops: Wanted, *, feeds: Feeds | None = None) -> list[Spec]:
        """The dtype and shape of every output. Nothing is computed, and only data that sets a shape is sent."""
        return self._send(_calls.infer(ops, feeds))

    def ops(self) -> list[dict[str, Any]]:
        """The schema of each op that the server has."""
        return self._send(_calls.ops())

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: _calls.Call[T]) -> T:
        exchange = Exchange(self._endpoint, call)
        while True:
            try:
                with closing(self._http.send(exchange.request(), stream=True)) as response:
                    for chunk in response.iter_bytes():
                        exchange.receive(chunk)
                return exchange.result(response)
            except (OpwireError, httpx.RequestError) as error:
                time.sleep(exchange.pause_after(error))


class AsyncClient:
    """`Client` for asyncio."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float | None = 120.0,
        backend: Backend = "auto",
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, token, timeout)
        self._backend = check_backend(backend)
        self._http = httpx.AsyncClient(transport=transport)

    async def run(
        self, ops: Wanted, *, feeds: Feeds | None = None, out: Any = None, backend: Backend | None = None
    ) -> Any:
        """See `Client.run`."""
        return await self._send(_calls.run(ops, feeds, out, backend or self._backend))

    async def infer(self, ops: Wanted, *, feeds: Feeds | None = None) -> list[Spec]:
        """See `Client.infer`."""
        return await self._send(_calls.infer(ops, feeds))

    async def ops(self) -> list[dict[str, Any]]:
        """See `Client.ops`."""
        return await self._send(_calls.ops())

    async def aclose(self) -> None:
        await self._http.aclose()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, call: _calls.Call[T]) -> T:
        exchange = Exchange(self._endpoint, call)
        while True:
            try:
                async with aclosing(await self._http.send(exchange.request(), stream=True)) as response:
                    async for chunk in response.aiter_bytes():
                        exchange.receive(chunk)
                return exchange.result(response)
            except (OpwireError, httpx.RequestError) as error:
                await asyncio.sleep(exchange.pause_after(error))
