"""The FastAPI application."""

from fastapi import FastAPI

from opwire_app.api.middleware import Gateway
from opwire_app.api.routers import graphs, open_inference, ops, status, tensors
from opwire_app.service.service import Service
from opwire_app.settings import Settings


def create_app(settings: Settings | None = None) -> FastAPI:
    service = Service(settings or Settings())
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        lifespan=service.running,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # looking for it costs a twentieth of a small op
    )
    for subject in (ops, graphs, open_inference, tensors, status):  # routes are tried in order
        app.router.routes += subject.ROUTES
    app.middleware_stack = Gateway(app.router, service)
    return app
