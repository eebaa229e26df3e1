"""Reaching the server through an httpx transport: the caller's own, or httpx's for a proxy and for asyncio."""

from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import TypeVar

import httpx

from opwire._connection import IDLE_SECONDS
from opwire._endpoint import Endpoint
from opwire._messages import Request, collect
from opwire._pool import MOST_IDLE
from opwire_ops.core.errors import InvalidArgument

Stock = TypeVar("Stock", httpx.HTTPTransport, httpx.AsyncHTTPTransport)


class Transport:
    def __init__(self, endpoint: Endpoint, transport: httpx.BaseTransport | None) -> None:
        self._base, self._transport = endpoint.base, transport or _stock(httpx.HTTPTransport, endpoint)

    def send(self, request: Request) -> "_Reply":
        return _Reply(self._transport.handle_request(_for_httpx(self._base, request)))

    def close(self) -> None:
        self._transport.close()


class _Reply:
    def __init__(self, response: httpx.Response) -> None:
        self.status, self.headers = response.status_code, response.headers
        self.chunks, self.close = response.iter_bytes, response.close

    def read(self, check_time: Callable[[], None]) -> memoryview:
        return collect(self.chunks(), check_time)


class AsyncTransport:
    def __init__(self, endpoint: Endpoint, transport: httpx.AsyncBaseTransport | None) -> None:
        self._base, self._transport = endpoint.base, transport or _stock(httpx.AsyncHTTPTransport, endpoint)

    async def ask(self, request: Request, check_time: Callable[[], None]) -> tuple[int, Mapping[str, str], memoryview]:
        """The reply's status, headers and whole body."""
        body = bytearray()
        async with aclosing(await self._transport.handle_async_request(_for_httpx(self._base, request))) as response:
            async for chunk in response.aiter_bytes():
                check_time()
                body += chunk
        return response.status_code, response.headers, memoryview(body)

    async def aclose(self) -> None:
        await self._transport.aclose()


def _stock(kind: type[Stock], endpoint: Endpoint) -> Stock:
    limits = httpx.Limits(max_connections=100, max_keepalive_connections=MOST_IDLE, keepalive_expiry=IDLE_SECONDS)
    try:
        # An http URL has no certificate to verify, and loading the CAs takes longer than a command's whole call.
        return kind(verify=endpoint.tls or False, proxy=endpoint.proxy(), limits=limits)
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise InvalidArgument(f"cannot use the proxy that the environment names: {error}") from None


def _for_httpx(base: httpx.URL, request: Request) -> httpx.Request:
    return httpx.Request(
        request.method,
        base.copy_with(raw_path=request.target.encode()),
        headers=request.headers,
        stream=request.body,
        extensions={"timeout": httpx.Timeout(request.timeout).as_dict()},
    )
