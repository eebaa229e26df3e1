"""One call's HTTP side, with no I/O: its request, its reply, and whether and when to try again."""

import math
import os
import random
import time
from collections.abc import AsyncIterator, Iterator
from typing import Generic, TypeVar

import httpx
import msgspec

from opwire._calls import Call
from opwire_ops.errors import ConnectionFailed, InvalidArgument, OpwireError, Overloaded, from_code, show
from opwire_ops.wire.writing import MSGPACK, Piece

T = TypeVar("T")

_DEFAULT_URL = "http://127.0.0.1:8000"
_DROPPED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_MOST_DROPS = 2
_SLICE = 1 << 20  # httpx copies what it sends, so it gets a large array a little at a time


class Endpoint:
    """A server, and how long a call to it may take."""

    def __init__(self, url: str | None, token: str | None, timeout: float | None) -> None:
        url = (url or os.environ.get("OPWIRE_URL") or _DEFAULT_URL).strip()
        try:
            self._base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InvalidArgument(f"{show(url)} is not a URL: {error}") from None
        if not 0 <= (self._base.port or 0) <= 65535:
            raise InvalidArgument(f"port {self._base.port} is out of range, expected at most 65535")
        if not (timeout is None or (isinstance(timeout, int | float) and timeout > 0)):
            raise InvalidArgument(f"timeout is {show(timeout)}, expected a positive number of seconds or None")
        self.name = str(self._base.copy_with(userinfo=b""))
        self.timeout = math.inf if timeout is None else timeout
        self.headers = {"accept": MSGPACK, "content-type": MSGPACK}
        if token := (os.environ.get("OPWIRE_TOKEN", "") if token is None else token).strip():
            if not (token.isascii() and token.isprintable()):
                raise InvalidArgument("a token is one line of ASCII text")
            self.headers["authorization"] = f"Bearer {token}"
        self._urls: dict[str, httpx.URL] = {}

    def url(self, path: str) -> httpx.URL:
        if path not in self._urls:  # parsing one takes as long as a small op
            self._urls[path] = self._base.copy_with(path=self._base.path.rstrip("/") + path)
        return self._urls[path]


class _Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._pieces:
            for start in range(0, len(piece), _SLICE):
                yield bytes(piece[start : start + _SLICE])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for part in self:
            yield part


class _Refusal(msgspec.Struct):
    error: str
    code: str


class Exchange(Generic[T]):
    """A client sends `request()`, passes the reply's chunks to `receive`, and returns `result(response)`.

    If any of that raises, it sleeps for `pause_after(error)` and starts again.
    """

    def __init__(self, endpoint: Endpoint, call: Call[T]) -> None:
        self._endpoint, self._call = endpoint, call
        self._deadline = time.monotonic() + endpoint.timeout
        self._drops = self._refusals = 0
        self._retry_after = 0.0
        self._body = bytearray()

    def request(self) -> httpx.Request:
        call, left = self._call, max(self._deadline - time.monotonic(), 0.001)
        url = self._endpoint.url(call.path)
        headers = {"host": url.netloc.decode(), "content-length": str(sum(map(len, call.body)))}
        timeout = dict.fromkeys(("connect", "read", "write", "pool"), None if left == math.inf else left)
        self._body = bytearray()
        return httpx.Request(
            call.method,
            url,
            headers=headers | self._endpoint.headers,
            stream=_Pieces(call.body),
            extensions={"timeout": timeout},
        )

    def receive(self, chunk: bytes) -> None:
        if time.monotonic() > self._deadline:  # httpx's own timeout starts anew with every chunk
            raise httpx.ReadTimeout("timed out")
        self._body += chunk

    def result(self, response: httpx.Response) -> T:
        wait = response.headers.get("retry-after", "")
        self._retry_after = float(wait) if wait.isdecimal() else 0.0
        try:
            if response.status_code == 200:
                return self._call.read(memoryview(self._body))
            refusal = msgspec.json.decode(self._body, type=_Refusal)
        except (msgspec.DecodeError, UnicodeDecodeError):
            stranger = f"{self._endpoint.name} answered {response.status_code}, but not as an opwire server does"
            raise (Overloaded if response.status_code == 503 else ConnectionFailed)(stranger) from None
        raise from_code(refusal.code, refusal.error)

    def pause_after(self, error: OpwireError | httpx.RequestError) -> float:
        """The seconds to wait before sending again. Raises if that would be of no use, or too late."""
        left = self._deadline - time.monotonic()
        if isinstance(error, Overloaded):
            self._refusals += 1
            # Spread out, so that clients that were refused together do not come back together.
            pause = self._retry_after + random.uniform(0.5, 1) * min(0.02 * 2 ** min(self._refusals, 6), 1.0)
            if pause < left:
                return pause
        if isinstance(error, OpwireError):
            raise error
        self._drops += 1
        if isinstance(error, _DROPPED) and self._drops <= _MOST_DROPS and left > 0:
            return 0.0
        timed_out = isinstance(error, httpx.TimeoutException)
        reason = f"none within {self._endpoint.timeout} s" if timed_out else str(error) or type(error).__name__
        hint = "; is `opwire serve` running there?" if isinstance(error, httpx.ConnectError) else ""
        raise ConnectionFailed(f"no answer from {self._endpoint.name}: {reason}{hint}") from error
