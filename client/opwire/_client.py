"""The two clients: the same calls, with and without `await`."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, Self, TypeVar

import httpx

from opwire import _calls
from opwire._calls import Call, Into, Name, NamedInto
from opwire._endpoint import Endpoint, Verify
from opwire._exchange import Exchange
from opwire._messages import Reply
from opwire._pool import Pool
from opwire._transports import AsyncTransport, Transport
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import OpwireError
from opwire_ops.core.spec import Spec
from opwire_ops.graph.feeds import Feeds
from opwire_ops.graph.tensors import Stored, Tensor
from opwire_ops.runtime.planning import Backend, check_backend
from opwire_ops.runtime.results import Wanted

T = TypeVar("T")


class Client:
    """Runs ops on a server. It keeps its connections open, and is safe to share between threads and across a fork.

    `url` and `token` default to $OPWIRE_URL and $OPWIRE_TOKEN. `timeout` is the seconds that one call may take,
    retries included; `put` and `get` may take longer while bytes keep moving. `verify` says whom to trust for an
    https URL: a CA file, an `SSLContext`, or a bool. `transport` is any of httpx's, for tests or a Unix socket.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float | None = 120.0,
        backend: Backend = "auto",
        verify: Verify = True,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, token, timeout, verify)
        self._backend = check_backend(backend)
        self._transport = (
            Transport(self._endpoint, transport) if transport or self._endpoint.proxy() else Pool(self._endpoint)
        )

    def run(
        self,
        ops: Wanted,
        *,
        feeds: Feeds | None = None,
        out: Any = None,
        into: Into = None,
        backend: Backend | None = None,
    ) -> Any:
        """As `opwire.run`, in one request. An input that several ops share is sent once.

        `into` is a stored tensor's name, or a list with a name or None for each output. Those outputs stay on the
        server, all written or none, and each comes back as a `Stored`.
        """
        return self._send(_calls.run(ops, feeds, out, into, backend or self._backend))

    def infer(self, ops: Wanted, *, feeds: Feeds | None = None) -> list[Spec]:
        """The dtype and shape of every output. Nothing is computed, and only data that sets a shape is sent."""
        return self._send(_calls.infer(ops, feeds))

    def ops(self) -> list[dict[str, Any]]:
        """The schema of each op that the server has."""
        return self._send(_calls.ops())

    def put(self, name: Name, data: Any) -> Stored:
        """Stores a tensor, in place of any of that name. It is streamed, so it may be a large memory map."""
        return self._send(_calls.put(name, data))

    def get(self, name: Name) -> Array:
        """A copy of a stored tensor."""
        return self._send(_calls.get(name))

    def delete(self, name: Name) -> None:
        """Removes a stored tensor."""
        self._send(_calls.delete(name))

    def tensors(self) -> list[dict[str, Any]]:
        """Each stored tensor's `name`, `dtype`, `shape` and `bytes`, or its `name` and `error` if it is damaged."""
        return self._send(_calls.tensors())

    def put_graph(self, name: str, outputs: Mapping[str, Tensor], *, into: NamedInto = None) -> dict[str, Any]:
        """Saves a graph whose inputs are its placeholders, and returns its entry in `graphs()`.

        With `into`, as for `run_graph`, every run stores those outputs.
        """
        return self._send(_calls.put_graph(name, outputs, into))

    def run_graph(
        self, name: str, feeds: Feeds | None = None, *, into: NamedInto = None, backend: Backend | None = None
    ) -> dict[str, Any]:
        """A saved graph's outputs by name. `into` is as for `run`, or maps outputs' names to stored tensors'."""
        return self._send(_calls.run_graph(name, feeds, into, backend or self._backend))

    def graphs(self) -> list[dict[str, Any]]:
        """Each saved graph's `name`, `inputs` and `outputs`, or its `name` and `error` if it is damaged."""
        return self._send(_calls.graphs())

    def delete_graph(self, name: str) -> None:
        """Removes a saved graph."""
        self._send(_calls.delete_graph(name))

    def close(self) -> None:
        """Closes its connections."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[T]) -> T:
        step: T | Call[T] = call
        while isinstance(step, Call):
            step = self._exchange(step)
        return step

    def _exchange(self, call: Call[T], read: Callable[[Reply], T] | None = None) -> T | Call[T]:
        """`read` takes a successful reply as it comes, in place of the call's own, and anew if the connection drops."""
        exchange = Exchange(self._endpoint, call)
        while True:
            try:
                with closing(self._transport.send(exchange.request())) as reply:
                    if read and reply.status == call.success:
                        return read(reply)
                    body = reply.read(exchange.check_time)
                return exchange.result(reply.status, reply.headers, body)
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
        verify: Verify = True,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, token, timeout, verify)
        self._backend = check_backend(backend)
        self._transport = AsyncTransport(self._endpoint, transport)

    async def run(
        self,
        ops: Wanted,
        *,
        feeds: Feeds | None = None,
        out: Any = None,
        into: Into = None,
        backend: Backend | None = None,
    ) -> Any:
        """See `Client.run`."""
        return await self._send(_calls.run(ops, feeds, out, into, backend or self._backend))

    async def infer(self, ops: Wanted, *, feeds: Feeds | None = None) -> list[Spec]:
        """See `Client.infer`."""
        return await self._send(_calls.infer(ops, feeds))

    async def ops(self) -> list[dict[str, Any]]:
        """See `Client.ops`."""
        return await self._send(_calls.ops())

    async def put(self, name: Name, data: Any) -> Stored:
        """See `Client.put`."""
        return await self._send(_calls.put(name, data))

    async def get(self, name: Name) -> Array:
        """See `Client.get`."""
        return await self._send(_calls.get(name))

    async def delete(self, name: Name) -> None:
        """See `Client.delete`."""
        await self._send(_calls.delete(name))

    async def tensors(self) -> list[dict[str, Any]]:
        """See `Client.tensors`."""
        return await self._send(_calls.tensors())

    async def put_graph(self, name: str, outputs: Mapping[str, Tensor], *, into: NamedInto = None) -> dict[str, Any]:
        """See `Client.put_graph`."""
        return await self._send(_calls.put_graph(name, outputs, into))

    async def run_graph(
        self, name: str, feeds: Feeds | None = None, *, into: NamedInto = None, backend: Backend | None = None
    ) -> dict[str, Any]:
        """See `Client.run_graph`."""
        return await self._send(_calls.run_graph(name, feeds, into, backend or self._backend))

    async def graphs(self) -> list[dict[str, Any]]:
        """See `Client.graphs`."""
        return await self._send(_calls.graphs())

    async def delete_graph(self, name: str) -> None:
        """See `Client.delete_graph`."""
        await self._send(_calls.delete_graph(name))

    async def aclose(self) -> None:
        """See `Client.close`. It has both names, for `contextlib.aclosing`."""
        await self._transport.aclose()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, call: Call[T]) -> T:
        step: T | Call[T] = call
        while isinstance(step, Call):
            step = await self._exchange(step)
        return step

    async def _exchange(self, call: Call[T]) -> T | Call[T]:
        exchange = Exchange(self._endpoint, call)
        while True:
            try:
                return exchange.result(*await self._transport.ask(exchange.request(), exchange.check_time))
            except (OpwireError, httpx.RequestError) as error:
                await asyncio.sleep(exchange.pause_after(error))
