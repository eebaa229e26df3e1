"""Every failure, on every route, as the contract's JSON."""

import logging
import uuid
from collections.abc import Mapping

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from opwire_app.server.transfer import BODY_READ, discard_body
from opwire_ops.errors import MethodNotAllowed, NotFound, OpwireError, Overloaded, show
from opwire_ops.wire.writing import JSON

_log = logging.getLogger("uvicorn.error")


def handle_failures(app: FastAPI) -> None:
    @app.exception_handler(OpwireError)
    async def refused(_: Request, error: OpwireError) -> Response:
        return _reply(error, {"retry-after": "1"} if isinstance(error, Overloaded) else None)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        path = show(request.scope["path"])
        if error.status_code != MethodNotAllowed.status:
            return _reply(NotFound(f"there is no route {path}; /docs lists the routes"))
        routes = [route for route in app.routes if route.matches(request.scope)[0] is Match.PARTIAL]
        allowed = ", ".join(sorted({method for route in routes for method in getattr(route, "methods", ())})) or "GET"
        return _reply(MethodNotAllowed(f"{path} takes {allowed}, not {request.method}"), {"allow": allowed})

    @app.exception_handler(Exception)
    async def broken(request: Request, _: Exception) -> Response:
        request_id = uuid.uuid4().hex
        _log.error("Request %s to %s failed; its traceback follows.", request_id, show(request.scope["path"]))
        return _reply(OpwireError(f"the server failed; its log has the cause under request id {request_id}"))


class _Refusal(Response):
    """Closing a socket with a body unread resets it, and a client that is still sending would lose the reply.
    So where the connection is to close, the reply goes out at once, and the close waits for the body to pass.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        closes = scope["http_version"] == "1.0" or "close" in Headers(scope=scope).get("connection", "").lower()
        if closes and not scope.get(BODY_READ):
            await discard_body(receive)
        await send({"type": "http.response.body"})


def _reply(error: OpwireError, headers: Mapping[str, str] | None = None) -> Response:
    return _Refusal(msgspec.json.encode({"error": str(error), "code": error.code}), error.status, headers, JSON)
