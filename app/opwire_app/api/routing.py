"""The router and route classes that every subject uses."""

import logging
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Scope

from opwire_app.api.idempotency import at_most_once
from opwire_app.api.responses import NegotiatedResponse
from opwire_app.api.schemas.results import Error
from opwire_ops.core.errors import Malformed, OpwireError, show
from opwire_ops.core.memory import out_of_memory

_log = logging.getLogger("opwire")


class Route(APIRoute):
    """A route on which even a fault of ours gives an error in the usual form, and keeps its cause for the log."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await at_most_once(request, handler, self.status_code or 200)
            except (OpwireError, HTTPException):
                raise
            except ClientDisconnect:
                raise Malformed("the body is truncated: the connection closed") from None
            except MemoryError:
                raise out_of_memory() from None
            except Exception:
                request_id = request.state.opwire.request_id
                _log.exception("%s %s failed.", request_id, show(request.scope["path"]))
                raise OpwireError(f"the server failed; its log has the cause under request id {request_id}") from None

        return handle


class Router(APIRouter):
    """A router that replies in JSON or msgpack, names each operation after its function, and takes HEAD for GET."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            route_class=Route,
            default_response_class=NegotiatedResponse,
            responses={"default": {"model": Error, "description": "Any failure"}},
            generate_unique_id_function=lambda route: route.name,
            **options,
        )

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(scope) if self.prefix in scope["path"] else (Match.NONE, {})

    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        options["response_model_exclude_unset"] = True
        super().add_api_route(path, endpoint, **options)
        if "GET" in options["methods"]:
            options.update(methods=["HEAD"], include_in_schema=False)
            super().add_api_route(path, endpoint, **options)
