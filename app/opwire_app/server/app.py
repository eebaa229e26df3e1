"""The FastAPI application."""

from fastapi import FastAPI

from opwire_app.server.gateway import Gateway
from opwire_app.server.routes import graphs, ops, status, tensors
from opwire_app.server.service import Service
from opwire_app.settings import Settings


def create_app(settings: Settings | None = None) -> FastAPI:
    service = Service(settings or Settings())
    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=service.running)
    app.router.routes += [*ops.ROUTES, *graphs.ROUTES, *tensors.ROUTES, *status.ROUTES]  # tried in order
    app.middleware_stack = Gateway(app.router, service)
    return app
