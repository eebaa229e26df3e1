"""The attempts at one call, with no I/O: each request, what its response means, and whether to try again."""

import random
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Generic, TypeVar

import httpx
import msgspec

from opwire import _decoding
from opwire._calls import Call, Writes
from opwire._deadline import Deadline, TimedBody
from opwire._endpoint import Endpoint
from opwire_ops.core.errors import ConnectionFailed, Forbidden, OpwireError, Overloaded, TooLarge, Unauthorized, show

T = TypeVar("T")

_MAX_DROPS = 2
_DROPPED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_PROXY_ERRORS = {401: Unauthorized, 403: Forbidden, 413: TooLarge, 429: Overloaded, 503: Overloaded}


class Attempts(Generic[T]):
    """A session sends `request()` and passes the response to `result`. If that fails, it waits `pause_after(error)`."""

    def __init__(self, endpoint: Endpoint, call: Call[T]) -> None:
        self._endpoint, self._call = endpoint, call
        self.deadline = Deadline(endpoint.timeout, call.streamed)
        self._drops = self._refusals = 0
        self._retry_after = 0.0
        self._doubt: str | None = None  # the first failure after which a write may have been applied

    def request(self) -> httpx.Request:
        call, deadline = self._call, self.deadline
        headers = {"accept": call.accept, "content-type": call.body.media, "content-length": str(call.body.size)}
        if self._doubt:
            headers["opwire-read-only"] = "1"  # the server then refuses a saved graph that would write again
        deadline.next_wait(httpx.PoolTimeout)
        return httpx.Request(
            call.method,
            self._endpoint.url_of(call.path),
            headers=self._endpoint.headers | headers,
            stream=TimedBody(call.body, deadline),
            extensions={"timeout": deadline.timeouts},
        )

    def result(self, response: httpx.Response, body: memoryview) -> T | Call[T]:
        """Returns the call's result, or the call that follows it, which `request` then sends. Raises any error."""
        status = response.status_code
        response.stream = httpx.ByteStream(b"")  # ends a reference cycle of httpx's, which holds the caller's arrays
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            if status == self._call.success:
                if isinstance(result := self._call.decode(body), Call):
                    self._call = result
                return result
            self._retry_after = _seconds_until(response.headers.get("retry-after", ""))
            error = _decoding.error(body)
            known = type(error) is not OpwireError or error.code == OpwireError.code
            if known or status not in (*_PROXY_ERRORS, 500, 502, 504):  # a proxy's error may have the same fields
                raise error
        raise self._foreign_error(response)

    def pause_after(self, error: OpwireError | httpx.RequestError) -> float:
        """Returns the seconds to wait before sending again. Raises if that would be unsafe, of no use, or too late."""
        if isinstance(error, httpx.RequestError) and not isinstance(error, _UNSENT):
            self._drops += 1
            self._note_doubt(self._explain(error))
        repeatable = not (self._doubt and self._call.writes is Writes.YES)
        if repeatable and isinstance(error, Overloaded):
            self._refusals += 1
            # The jitter keeps clients that were refused together from coming back together.
            pause = self._retry_after + random.uniform(0.5, 1) * min(0.02 * 2 ** min(self._refusals, 6), 1.0)
            if pause < self.deadline.left():
                return pause
        if repeatable and isinstance(error, _DROPPED) and self._drops <= _MAX_DROPS and self.deadline.left() > 0:
            return 0.0
        # A 422 shows that the server went on to run a read-only repeat, and so that the graph does not write.
        if self._doubt and not (isinstance(error, OpwireError) and error.status == 422):
            raise ConnectionFailed(f"{self._doubt}; the write may or may not have been applied") from error
        if isinstance(error, OpwireError):
            raise error
        raise ConnectionFailed(self._explain(error)) from error

    def _note_doubt(self, failure: str) -> None:
        if self._call.writes is not Writes.NO:
            self._doubt = self._doubt or failure

    def _foreign_error(self, response: httpx.Response) -> OpwireError | httpx.RequestError:
        """The error for a response that no opwire server wrote, such as a proxy's own."""
        status, name = response.status_code, self._endpoint.name
        if response.has_redirect_location:
            return ConnectionFailed(f"{name} redirects to {show(response.headers['location'])}; check the URL")
        answered = f"answered {status}, but not as an opwire server does"
        if status in (500, 502):  # a proxy's way to say that the server dropped the connection
            return httpx.RemoteProtocolError(f"it {answered}")
        if not response.is_client_error:  # a proxy sends a 4xx instead of forwarding, but may send a 5xx after it
            self._note_doubt(f"{name} {answered}")
        return _PROXY_ERRORS.get(status, ConnectionFailed)(f"{name} {answered}")

    def _explain(self, error: httpx.RequestError) -> str:
        endpoint, reason = self._endpoint, str(error) or type(error).__name__
        if isinstance(error, httpx.TimeoutException):
            reason = f"none within {endpoint.timeout} s"
        elif "CERTIFICATE_VERIFY_FAILED" in reason:
            reason += "; name the certificate's authority in verify= or $SSL_CERT_FILE"
        elif isinstance(error, httpx.ConnectError) and "SSL" in reason:
            reason += "; if the server has no TLS, use an http URL"
        elif isinstance(error, httpx.ConnectError):
            reason += "; is that proxy running?" if endpoint.proxy else "; is `opwire serve` running there?"
        elif self._drops > _MAX_DROPS and not (endpoint.tls or endpoint.proxy):
            reason += ", each time; if the server has TLS, use an https URL"
        return f"no answer from {endpoint.name}: {reason}"


def _seconds_until(retry_after: str) -> float:
    """A Retry-After header is a number of seconds or a date. Anything else asks for no wait."""
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(mktime_tz(date) - time.time(), 0.0)
    return float(retry_after) if retry_after.isdecimal() else 0.0
