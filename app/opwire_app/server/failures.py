"""Every failure, on every route, as the contract's JSON."""

import logging
import uuid
from collections.abc import Mapping

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Match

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


def _reply(error: OpwireError, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode({"error": str(error), "code": error.code}), error.status, headers, JSON)
