"""The clients' I/O: sending a call through httpx, on connections that belong to this process and event loop."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, closing
from typing import Any, TypeVar, cast

import httpx

from opwire._calls import Call
from opwire._deadline import Deadline
from opwire._endpoint import Endpoint
from opwire._retries import Attempts
from opwire._transport import IDLE_SECONDS, ArrayTransport
from opwire_ops.core.errors import OpwireError

T = TypeVar("T")

_LIMITS = httpx.Limits(keepalive_expiry=IDLE_SECONDS)
_MAX_ASYNC_REQUESTS = 100
_GRACE_SECONDS = 0.05  # lets httpx time out first, since its error says whether the request was sent


class Session:
    """Sends calls through an `httpx.Client`. A copy or a forked process opens connections of its own."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._open()

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self._endpoint,)

    def send(self, call: Call[T]) -> T:
        self._reopen_after_fork()
        attempts = Attempts(self._endpoint, call)
        while True:
            try:
                with closing(self._http.send(attempts.request(), stream=True)) as response:
                    if call.consume and response.status_code == call.success:
                        return call.consume(response.iter_bytes(), response.headers)
                    body = _read(response, attempts.deadline)
                if not isinstance(result := attempts.result(response, body), Call):
                    return result
            except (OpwireError, httpx.RequestError) as error:
                time.sleep(attempts.pause_after(error))

    def close(self) -> None:
        self._reopen_after_fork()
        self._transport.close()  # closing the httpx client would forbid later calls

    def _open(self) -> None:
        endpoint = self._endpoint
        self._transport: httpx.BaseTransport = endpoint.transport or ArrayTransport(endpoint.url, endpoint.tls)
        if endpoint.proxy:
            self._transport = httpx.HTTPTransport(endpoint.tls or False, proxy=endpoint.proxy, limits=_LIMITS)
        self._http, self._pid = httpx.Client(transport=self._transport), os.getpid()

    def _reopen_after_fork(self) -> None:
        if self._pid != os.getpid():
            if self._endpoint.transport:  # it cannot be made anew, but this makes it forget the parent's connections
                self._transport.close()
            self._open()


def _read(response: httpx.Response, deadline: Deadline) -> memoryview:
    """Reads a whole body into the writable memory that the caller's arrays will keep."""
    if "read_array" in response.extensions and "content-encoding" not in response.headers:
        return cast(memoryview, response.extensions["read_array"]())
    body = bytearray()
    for chunk in response.iter_bytes():
        deadline.next_wait()
        body += chunk
    return memoryview(body)


class AsyncSession:
    """Sends calls through a pool for each event loop. A copy opens connections of its own."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pools: dict[asyncio.AbstractEventLoop, _AsyncPool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return AsyncSession, (self._endpoint,)

    async def send(self, call: Call[T]) -> T:
        loop, attempts = asyncio.get_running_loop(), Attempts(self._endpoint, call)
        if (pool := self._pools.get(loop)) is None or pool.closed:
            for ended in [other for other in list(self._pools) if other.is_closed()]:
                self._pools.pop(ended, None)
            pool = self._pools[loop] = _AsyncPool(self._endpoint)
            await anext(pool.lifetime)
        while True:
            try:
                async with pool.exchange(attempts) as response:
                    if call.consume and response.status_code == call.success:
                        return await asyncio.to_thread(call.consume, _chunks_for_a_thread(response), response.headers)
                    body = bytearray()
                    async for chunk in response.aiter_bytes():
                        body += chunk
                if not isinstance(result := attempts.result(response, memoryview(body)), Call):
                    return result
            except (OpwireError, httpx.RequestError) as error:
                await asyncio.sleep(attempts.pause_after(error))

    async def aclose(self) -> None:
        if pool := self._pools.get(asyncio.get_running_loop()):
            await pool.lifetime.aclose()
        elif self._endpoint.transport:
            await self._endpoint.transport.aclose()


def _chunks_for_a_thread(response: httpx.Response) -> Iterator[bytes]:
    """A response's body, each chunk of which the running loop reads when another thread asks for it."""
    loop, chunks = asyncio.get_running_loop(), response.aiter_bytes()

    async def read() -> bytes:
        return await anext(chunks, b"")

    return iter(lambda: asyncio.run_coroutine_threadsafe(read(), loop).result(), b"")


class _AsyncPool:
    """One event loop's `httpx.AsyncClient`s, each of which carries one request at a time.

    One shared client would take time quadratic in its requests, and lose connections to those that are cancelled.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._slots, self.closed = endpoint, asyncio.Semaphore(_MAX_ASYNC_REQUESTS), False
        self._idle: list[httpx.AsyncClient] = []
        self.lifetime = self._close_as_the_loop_ends()

    @asynccontextmanager
    async def exchange(self, attempts: Attempts[T]) -> AsyncIterator[httpx.Response]:
        """Sends a request, and yields its response for the block to read."""
        given, deadline = self._endpoint.transport, attempts.deadline
        http, complete = None, False
        try:
            async with asyncio.timeout(None if deadline.streamed else deadline.left() + _GRACE_SECONDS), self._slots:
                http = self._idle.pop() if self._idle else httpx.AsyncClient(transport=given or self._new_transport())
                async with aclosing(await http.send(attempts.request(), stream=True)) as response:
                    yield response
            complete = True
        except TimeoutError:
            raise (httpx.ReadTimeout if http else httpx.PoolTimeout)("timed out") from None
        finally:
            if http and complete and not self.closed:
                self._idle.append(http)
            elif http and not given:  # other requests are using the caller's transport
                await http.aclose()

    def _new_transport(self) -> httpx.AsyncHTTPTransport:
        return httpx.AsyncHTTPTransport(self._endpoint.tls or False, proxy=self._endpoint.proxy, limits=_LIMITS)

    async def _close_as_the_loop_ends(self) -> AsyncGenerator[None, None]:
        """asyncio closes unfinished generators as a loop ends, the last moment at which its sockets can be closed."""
        try:
            yield
        finally:
            self.closed, idle, self._idle = True, self._idle, []
            for owner in [self._endpoint.transport] if self._endpoint.transport else idle:
                await owner.aclose()
