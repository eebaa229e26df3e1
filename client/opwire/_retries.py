"""The attempts at one call, with no I/O: each request, what its response means, and whether to try again."""

import random
import secrets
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
_MAX_KEYED_DROPS = 16  # about ten seconds of pauses, in which a server can restart
_KEY_SECONDS = 300  # half of the time for which a server remembers a key
KEYS_HEADER = "opwire-idempotency"
_FINAL_STATUSES = (404, 409, 422, 507)  # a server sends these only after it has looked for a request's key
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
        self._key = secrets.token_hex(16)
        self._keyed = False  # whether the server had shown, by the time of the doubt, that it honours keys
        self._patience = self.deadline  # the time in which the call may be sent again

    def request(self) -> httpx.Request:
        call, deadline = self._call, self.deadline
        headers = {"accept": call.accept, "content-type": call.body.media, "content-length": str(call.body.size)}
        if call.writes is not Writes.NO:
            headers["idempotency-key"] = self._key
        if self._doubt and not self._keyed:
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
        if (honours_keys := KEYS_HEADER in response.headers) or status == self._call.success:
            self._endpoint.honours_keys = honours_keys
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            if status == self._call.success:
                if isinstance(result := self._call.decode(body), Call):
                    self._call = result
                return result
            self._retry_after = _seconds_until(response.headers.get("retry-after", ""))
            error = _decoding.error(body)
            if status == 503 and honours_keys and not isinstance(error, Overloaded):  # some shards may have written
                self._note_doubt(str(error))
                raise Overloaded(str(error))
            known = type(error) is not OpwireError or error.code == OpwireError.code
            if known or status not in (*_PROXY_ERRORS, 500, 502, 504):  # a proxy's error may have the same fields
                raise error
        raise self._foreign_error(response)

    def pause_after(self, error: OpwireError | httpx.RequestError) -> float:
        """Returns the seconds to wait before sending again. Raises if that would be unsafe, of no use, or too late."""
        if isinstance(error, httpx.RequestError) and not isinstance(error, _UNSENT):
            self._note_doubt(self._explain(error))
        if (pause := self._pause(error)) is not None and pause < self._patience.left():
            return pause
        if self._doubt and not self._settles_doubt(error):
            raise ConnectionFailed(f"{self._doubt}; the write may or may not have been applied") from error
        if isinstance(error, OpwireError):
            raise error
        raise ConnectionFailed(self._explain(error)) from error

    def _pause(self, error: OpwireError | httpx.RequestError) -> float | None:
        if self._doubt and not self._keyed and self._call.writes is not Writes.MAYBE:
            return None
        if isinstance(error, Overloaded):
            self._refusals += 1
            return self._retry_after + _backoff(self._refusals)
        if isinstance(error, _DROPPED) or (self._keyed and isinstance(error, httpx.ConnectError)):
            self._drops += 1
            if self._drops <= _MAX_DROPS:
                return 0.0
            if self._drops <= _MAX_KEYED_DROPS and self._honours_keys():
                return _backoff(self._drops - _MAX_DROPS)
        return None

    def _honours_keys(self) -> bool:
        return self._endpoint.honours_keys or self._call.writes is Writes.KEYED

    def _note_doubt(self, failure: str) -> None:
        if self._call.writes is not Writes.NO and not self._doubt:
            self._doubt, self._keyed = failure, self._honours_keys()
            seconds = self._endpoint.timeout if self._call.streamed else self.deadline.left()
            self._patience = Deadline(min(seconds, _KEY_SECONDS), streamed=False)

    def _settles_doubt(self, error: OpwireError | httpx.RequestError) -> bool:
        """Without a key, a 422 shows that the server went on to run a read-only repeat: the graph does not write."""
        return isinstance(error, OpwireError) and error.status in (_FINAL_STATUSES if self._keyed else [422])

    def _foreign_error(self, response: httpx.Response) -> OpwireError | httpx.RequestError:
        """The error for a response that no opwire server wrote, such as a proxy's own."""
        status, name = response.status_code, self._endpoint.name
        if response.has_redirect_location:
            return ConnectionFailed(f"{name} redirects to {show(response.headers['location'])}; check the URL")
        answered = f"answered {status}, but not as an opwire server does"
        # These are a proxy's ways to say that it lost the reply. Only a key makes a slow call worth sending again.
        if status in (500, 502) or (status == 504 and self._call.writes is not Writes.NO and self._honours_keys()):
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
        elif self._drops > _MAX_DROPS and not (endpoint.tls or endpoint.proxy or endpoint.honours_keys):
            reason += ", each time; if the server has TLS, use an https URL"
        return f"no answer from {endpoint.name}: {reason}"


def _backoff(failures: int) -> float:
    """The jitter keeps clients that failed together from coming back together."""
    return random.uniform(0.5, 1) * min(0.02 * 2.0 ** min(failures, 6), 1.0)


def _seconds_until(retry_after: str) -> float:
    """A Retry-After header is a number of seconds or a date. Anything else asks for no wait."""
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(mktime_tz(date) - time.time(), 0.0)
    return float(retry_after) if retry_after.isdecimal() else 0.0
