"""What every request passes through: its id, its token, its memory lease, its failure, its metrics and its log line."""

import logging
import time

import msgspec
from starlette.exceptions import HTTPException
from starlette.routing import Match, Router, get_route_path  # type: ignore[attr-defined]
from starlette.types import Receive, Scope, Send

from opwire_app.api.access import HEALTH, Access
from opwire_app.api.call import CALL, Call
from opwire_app.service.service import Service
from opwire_ops.core.errors import MethodNotAllowed, NotFound, OpwireError, show
from opwire_ops.core.memory import out_of_memory

_NEVER_WAIT = {*HEALTH, "/metrics"}
_HEADERS = {"overloaded": [(b"retry-after", b"1")], "unauthorized": [(b"www-authenticate", b"Bearer")]}

_log = logging.getLogger("opwire")


class Gateway:
    def __init__(self, router: Router, service: Service) -> None:
        self._router, self._service = router, service
        self._access, self._pacer = Access(service.settings), service.scheduler.pacer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._router(scope, receive, send)
            return
        start, code = time.perf_counter(), "ok"
        if (path := get_route_path(scope)) not in _NEVER_WAIT and not self._pacer.may_start():
            await self._pacer.start_later()
        scope[CALL] = call = Call(self._service, scope, receive, send)
        try:
            with call.lease:
                call.why_read_only = self._access.check(path, call.headers)
                if not path.isprintable():  # a route's pattern would overlook a line break at the end
                    raise HTTPException(404)
                await self._router(scope, receive, call.send)
        except Exception as cause:
            code = await self._refuse(call, cause)
        finally:
            del scope[CALL]
        seconds = time.perf_counter() - start
        self._service.metrics.count(call.label, code, seconds)
        if call.traced or self._service.settings.access_log or code not in ("ok", "overloaded"):
            _log.info("%s %s %s: %s in %.1f ms", call.id, scope["method"], show(scope["path"]), code, 1000 * seconds)

    async def _refuse(self, call: Call, cause: Exception) -> str:
        error, headers = self._explain(call, cause)
        body = msgspec.json.encode({"error": str(error), "code": error.code})
        status, code = error.status, error.code
        cause.__traceback__ = None  # its frames hold the request's tensors, whose lease has ended
        await call.refuse(status, body, headers)
        return code

    def _explain(self, call: Call, cause: Exception) -> tuple[OpwireError, list[tuple[bytes, bytes]]]:
        if isinstance(cause, OpwireError):
            return cause, _HEADERS.get(cause.code, [])
        if isinstance(cause, MemoryError):
            return out_of_memory(), []
        path = show(call.scope["path"])
        if not isinstance(cause, HTTPException):
            _log.error("%s %s failed.", call.id, path, exc_info=cause)
            return OpwireError(f"the server failed; its log has the cause under request id {call.id}"), []
        if cause.status_code != MethodNotAllowed.status:
            return NotFound(f"there is no route {path}; /docs lists the routes"), []
        routes = [route for route in self._router.routes if route.matches(call.scope)[0] is Match.PARTIAL]
        allowed = ", ".join(sorted({method for route in routes for method in getattr(route, "methods", ())})) or "GET"
        return MethodNotAllowed(f"{path} takes {allowed}, not {call.scope['method']}"), [(b"allow", allowed.encode())]
