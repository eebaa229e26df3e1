"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Header, Response
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from opwire_app import VERSION
from opwire_app.server.endpoints import tensor_routes
from opwire_app.server.failures import handle_failures
from opwire_app.server.jobs import ENCODERS
from opwire_app.server.media import reply_type
from opwire_app.server.openapi import document
from opwire_app.server.scheduler import Scheduler
from opwire_app.settings import Settings
from opwire_ops import registry
from opwire_ops.errors import Overloaded
from opwire_ops.wire.writing import JSON

Accept = Annotated[str, Header()]


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    scheduler = Scheduler(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        scheduler.start_warming()
        yield

    app = FastAPIOffline(title="opwire", version=VERSION, lifespan=lifespan, redoc_url=None)
    app.router.routes[:0] = tensor_routes(settings, scheduler)  # first, since routes are tried in order
    app.openapi = document  # type: ignore[method-assign]
    handle_failures(app)

    @app.get("/ops")
    async def catalogue(accept: Accept = "") -> Response:
        return _reply({"ops": [op.schema for op in registry.all_ops()]}, accept)

    @app.get("/ops/{name}")
    async def schema(name: str, accept: Accept = "") -> Response:
        return _reply(registry.find(name).schema, accept)

    @app.api_route("/health/live", methods=["GET", "HEAD"])
    async def live(accept: Accept = "") -> Response:
        return _reply({"status": "live"}, accept)

    @app.api_route("/health/ready", methods=["GET", "HEAD"])
    async def ready(accept: Accept = "") -> Response:
        if not scheduler.ready:
            raise Overloaded("the kernels are still compiling; requests are served meanwhile, but slowly")
        return _reply({"status": "ready"}, accept)

    @app.get("/")
    async def home() -> Response:
        return RedirectResponse("docs")

    return app


def _reply(content: object, accept: str) -> Response:
    media = reply_type(accept, JSON)
    return Response(ENCODERS[media](content), media_type=media)
