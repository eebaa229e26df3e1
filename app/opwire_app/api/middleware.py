"""What every request passes through: its id, its admission, its metrics and its log line."""

import asyncio
import logging
import random
import re
import time
from dataclasses import dataclass
from functools import partial

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwire_app.api.bodies import declared_length, decoding_cost, until_disconnect
from opwire_app.api.errors import ErrorResponse, no_route, route_path
from opwire_app.api.idempotency import HONOURED
from opwire_app.api.media import declared_type
from opwire_app.api.routing import Route
from opwire_app.service.jobs import Job
from opwire_app.service.service import Service
from opwire_ops.core.errors import DeadlineExceeded, Overloaded, show
from opwire_ops.graph import registry

_ALWAYS_ADMITTED = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready", "/metrics"}

# A refusal is held back for about ten times the work of the others that are being held, since their bodies must
# be read and thrown away. benchmarks/crowds.py sets these.
_HOLD_SECONDS, _HOLD_SECONDS_A_BYTE, _LONGEST_HOLD_SECONDS = 0.002, 1e-8, 2.0

_is_request_id = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII).fullmatch
_log = logging.getLogger("opwire")


@dataclass
class RequestState:
    """What the routes and the handlers find in `request.state.opwire`."""

    request_id: str
    job: Job
    body_is_read: bool
    code: str | None = None  # of the error that it was answered with


class RequestMiddleware:
    """Gives each request an id and a `Job`, or refuses it on arrival if the server is full."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._held_seconds = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        self._service.start()
        request, start = Request(scope, receive), time.perf_counter()
        size, given_id = declared_length(request) or 0, _is_request_id(request.headers.get("x-request-id", ""))
        request.state.opwire = state = RequestState(
            request_id=given_id[0] if given_id else f"{random.getrandbits(128):032x}",
            job=Job(self._service, partial(until_disconnect, request)),
            body_is_read=not size and "transfer-encoding" not in request.headers,
        )

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                request_id = b"x-request-id", state.request_id.encode()
                message["headers"] = [*message.get("headers", ()), request_id, HONOURED]
                state.code = state.code or ("ok" if message["status"] < 400 else "other")
            await send(message)

        try:
            app = await self._refusal(request, size) or self._app
            await app(scope, receive, send_with_id)
        except asyncio.CancelledError:  # which is how Ray Serve says that the client has gone
            state.code = state.code or DeadlineExceeded.code
            raise
        finally:
            state.job.close()
            code, seconds = state.code or "other", time.perf_counter() - start
            self._service.metrics.count(state.job.op_name or _subject(request), code, seconds)
            if given_id or self._service.settings.access_log or code not in ("ok", "overloaded"):
                line = state.request_id, request.method, show(scope["path"]), code, 1000 * seconds
                _log.info("%s %s %s: %s in %.1f ms", *line)

    async def _refusal(self, request: Request, size: int) -> ErrorResponse | None:
        if not (path := route_path(request)).isprintable():  # a route's pattern overlooks a line break at the end
            return ErrorResponse(no_route(request))
        try:
            if path not in _ALWAYS_ADMITTED:
                await request.state.opwire.job.admit(size, decoding_cost(size, declared_type(request)))
        except Overloaded as error:
            await self._hold_back(size)
            return ErrorResponse(error)
        if path == request.app.openapi_url:
            await asyncio.to_thread(request.app.openapi)  # FastAPI would make it on the event loop, in a second or so
        return None

    async def _hold_back(self, size: int) -> None:
        """Slows a storm of refusals, or clients that retry at once would keep the server busy refusing them."""
        own = min(_HOLD_SECONDS + size * _HOLD_SECONDS_A_BYTE, _LONGEST_HOLD_SECONDS)
        others, self._held_seconds = self._held_seconds, self._held_seconds + own
        try:
            await asyncio.sleep(min(others, _LONGEST_HOLD_SECONDS))
        finally:
            self._held_seconds -= own


def _subject(request: Request) -> str:
    """The `op` label of a request that did not run one op. It is never a user's text."""
    if isinstance(route := request.scope.get("route"), Route):
        return route.name if registry.has(route.name) else str(route.tags[0])
    return "docs" if route_path(request).startswith(("/docs", "/openapi.json")) else "none"
