"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI
from fastapi_offline import FastAPIOffline

from opwire_app import VERSION
from opwire_app.api import errors, openapi
from opwire_app.api.middleware import RequestMiddleware
from opwire_app.api.routers import backups, compute, graphs, open_inference, ops, status, tables, tensors
from opwire_app.service.backups import Backups, StoredBackups
from opwire_app.service.service import Service
from opwire_app.service.stored_tables import StoredTables
from opwire_app.service.tables import Tables
from opwire_app.settings import Settings
from opwire_ops.graph.plugins import load_plugins

__all__ = ["Settings", "create_app"]


def create_app(settings: Settings | None = None) -> FastAPI:
    """Makes the server as an ordinary FastAPI application, to serve, extend or mount.

    Args:
        settings: Its store, tokens and limits. By default they are read from the `OPWIRE_` variables.

    Returns:
        The application. Its store is open, and its kernels start to compile with its lifespan or its first request.

    Raises:
        InvalidArgument: The store's folder cannot be opened, or a plugin fails to load.
    """
    settings = settings or Settings()
    load_plugins(settings.plugins)
    # Routes are tried in this order, which is also that of /docs.
    routers = [subject.router for subject in (compute, status, tensors, tables, backups, graphs, open_inference)]
    return assemble(settings, [*routers, *ops.routers_of_families(), ops.router], StoredTables(), StoredBackups())


def assemble(settings: Settings, routers: Iterable[APIRouter], tables: Tables, backups: Backups) -> FastAPI:
    """An application with these routers, and with the tokens, limits and errors that every server has."""
    service = Service(settings)
    app = FastAPIOffline(  # FastAPI, with the scripts of /docs served from here
        title="opwire",
        version=VERSION,
        description="ND4J's tensor ops as a service. A body is `application/json` or `application/msgpack`.",
        lifespan=_lifespan,
        redirect_slashes=False,
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"docExpansion": "none", "defaultModelsExpandDepth": 0, "filter": True},
        exception_handlers=errors.HANDLERS,
    )
    app.state.service, app.state.tables, app.state.backups = service, tables, backups
    app.add_middleware(RequestMiddleware, service=service)
    for router in routers:
        app.include_router(router)
    openapi.describe_bodies(app)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.service.start()
    try:
        yield
    finally:
        await asyncio.to_thread(app.state.service.close)
