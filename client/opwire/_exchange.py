"""One call's HTTP side, with no I/O: its request, its reply, and whether and when to try again."""

import random
import ssl
import time
from collections.abc import Mapping
from typing import Generic, TypeVar

import httpx
import msgspec

from opwire._calls import Call, Writes
from opwire._endpoint import Endpoint
from opwire._messages import Request
from opwire_ops.core.errors import ConnectionFailed, DeadlineExceeded, Forbidden, OpwireError, Overloaded, from_code

T = TypeVar("T")

_DROPPED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_MOST_DROPS = 2
_LONGEST_WAIT = 2**20  # seconds; poll() counts milliseconds in 31 bits
_DOUBT = "; the write may or may not have been applied"


class _Refusal(msgspec.Struct):
    error: str
    code: str


class Exchange(Generic[T]):
    """A client sends `request()`, calls `check_time()` as the reply comes in, and passes that to `result`.

    If any of that raises, it sleeps for `pause_after(error)` and starts again.
    """

    def __init__(self, endpoint: Endpoint, call: Call[T]) -> None:
        self._endpoint, self._call = endpoint, call
        self._deadline = time.monotonic() + endpoint.timeout
        self._drops = self._refusals = 0
        self._retry_after = 0.0

    def request(self) -> Request:
        call, endpoint, body = self._call, self._endpoint, self._call.body
        headers = endpoint.headers | {
            "accept": call.accept,
            "content-type": body.media,
            "content-length": str(body.size),
        }
        if self._may_have_written:
            headers["opwire-read-only"] = "1"  # the server then refuses a saved graph that would write again
        left = endpoint.timeout if call.streams else max(self._deadline - time.monotonic(), 0.001)
        return Request(call.method, endpoint.prefix + call.path, headers, body, None if left > _LONGEST_WAIT else left)

    def check_time(self) -> None:
        """A transport's own timeout starts anew whenever bytes move, which is all that a streamed call asks."""
        if not self._call.streams and time.monotonic() > self._deadline:
            raise httpx.ReadTimeout("timed out")

    def result(self, status: int, headers: Mapping[str, str], body: memoryview) -> T | Call[T]:
        try:
            if status == self._call.success:
                return self._call.read(body)
            wait = headers.get("retry-after", "")
            self._retry_after = float(wait) if wait.isdecimal() else 0.0
            refusal = msgspec.json.decode(body, type=_Refusal)
        except (msgspec.DecodeError, UnicodeDecodeError):
            stranger = f"{self._endpoint.name} answered {status}, but not as an opwire server does"
            if status == 503:
                raise Overloaded(stranger) from None
            if status in (500, 502):  # a proxy's word for a connection that its server dropped
                raise httpx.RemoteProtocolError(f"it answered {status}, but not as an opwire server does") from None
            raise ConnectionFailed(stranger + (_DOUBT if self._call.writes is not Writes.NO else "")) from None
        raise from_code(refusal.code, refusal.error)

    def pause_after(self, error: OpwireError | httpx.RequestError) -> float:
        """The seconds to wait before sending again. Raises if that would be unsafe, of no use, or too late."""
        left = self._deadline - time.monotonic()
        if isinstance(error, Overloaded):
            self._refusals += 1
            # Spread out, so that clients that were refused together do not come back together.
            pause = self._retry_after + random.uniform(0.5, 1) * min(0.02 * 2 ** min(self._refusals, 6), 1.0)
            if pause < left:
                return pause
        if self._may_have_written and isinstance(error, Forbidden | Overloaded | DeadlineExceeded):
            raise self._no_answer("the connection dropped") from error  # these say nothing of the first attempt
        if isinstance(error, OpwireError):
            raise error
        self._drops += not isinstance(error, _UNSENT)
        repeatable = self._call.writes is not Writes.YES
        if repeatable and isinstance(error, _DROPPED) and self._drops <= _MOST_DROPS and left > 0:
            return 0.0
        raise self._no_answer(self._explain(error)) from error

    @property
    def _may_have_written(self) -> bool:
        return self._drops > 0 and self._call.writes is not Writes.NO

    def _no_answer(self, reason: str) -> ConnectionFailed:
        doubt = _DOUBT if self._may_have_written else ""
        return ConnectionFailed(f"no answer from {self._endpoint.name}: {reason}{doubt}")

    def _explain(self, error: httpx.RequestError) -> str:
        if isinstance(error, httpx.TimeoutException):
            return f"none within {self._endpoint.timeout} s"
        reason = str(error) or type(error).__name__
        if isinstance(error, _DROPPED) and self._drops > _MOST_DROPS and not self._endpoint.tls:
            return f"{reason}, each time; if the server has TLS, use an https URL"
        if not isinstance(error, httpx.ConnectError) or self._may_have_written:
            return reason
        if _comes_from(error, ssl.SSLCertVerificationError):
            return f"{reason}; name the certificate's authority in verify= or $SSL_CERT_FILE"
        if _comes_from(error, ssl.SSLError):
            return f"{reason}; if the server has no TLS, use an http URL"
        return f"{reason}; is `opwire serve` running there?"


def _comes_from(error: BaseException | None, kind: type[Exception]) -> bool:
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None
