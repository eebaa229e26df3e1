"""The exception handlers. Every error is JSON with a message and a code."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from opwire_app.api.bodies import discard
from opwire_app.api.schemas.results import Error
from opwire_ops.core.errors import MethodNotAllowed, NotFound, OpwireError, show
from opwire_ops.wire.writing import JSON

_RETRY = {"Retry-After": "1"}
_HEADERS = {"overloaded": _RETRY, "unfinished": _RETRY, "unauthorized": {"WWW-Authenticate": "Bearer"}}


class ErrorResponse(Response):
    """An error, which may be sent before the request's body has been read."""

    media_type = JSON

    def __init__(self, error: OpwireError, headers: Mapping[str, str] | None = None) -> None:
        body = Error(error=str(error), code=error.code).model_dump_json()
        super().__init__(body, error.status, headers or _HEADERS.get(error.code))
        self._code = error.code

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        request.state.opwire.code = self._code
        is_unread = not request.state.opwire.body_is_read
        if is_unread and "expect" in request.headers:  # what comes next may be its body, or may not
            self.headers["Connection"] = "close"
        closes = "close" in request.headers.get("connection", "").lower() + self.headers.get("connection", "")
        # Closing a socket with a body unread resets it, and a client that is still sending would lose the reply.
        lingers = is_unread and (closes or scope["http_version"] == "1.0")
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": lingers})
        if lingers:
            await discard(request)
            await send({"type": "http.response.body"})


def route_path(request: Request) -> str:
    """The path within this application, which may be mounted or behind a proxy's prefix."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def no_route(request: Request) -> NotFound:
    return NotFound(f"there is no route {show(request.scope['path'])}; /docs lists the routes")


async def _handle_ours(request: Request, error: OpwireError) -> Response:
    """The request's memory is freed first, since the reply may linger over a body that is still arriving."""
    traceback.clear_frames(error.__traceback__)
    request.state.opwire.job.close()
    return ErrorResponse(error)


async def _handle_routing(request: Request, error: HTTPException) -> Response:
    """The router's own 404 and 405, in our form. What an added route raises is left to FastAPI."""
    route = request.scope.get("route")
    if error.status_code not in (404, 405) or (isinstance(route, APIRoute) and request.method in (route.methods or ())):
        return await http_exception_handler(request, error)
    if error.status_code == 404:
        return ErrorResponse(no_route(request))
    routes = [route for route in iter_route_contexts(request.app.routes) if route.methods]
    methods = {method for x in routes if x.path_regex.match(route_path(request)) for method in x.methods or ()}
    allowed = ", ".join(sorted(methods)) or "GET"
    message = f"{show(request.scope['path'])} takes {allowed}, not {request.method}"
    return ErrorResponse(MethodNotAllowed(message), {"Allow": allowed})


HANDLERS: dict[Any, Callable[..., Any]] = {OpwireError: _handle_ours, HTTPException: _handle_routing}
