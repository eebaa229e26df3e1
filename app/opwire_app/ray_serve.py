"""The app as a Ray Serve deployment: `serve run deploy/ray-serve.yaml`.

Replicas read their settings from OPWIRE_ variables. They take no application `args`, since Ray logs those, tokens too.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from opwire_app import can_serve
from opwire_ops.core.errors import InvalidArgument, missing_extra, show

if not find_spec("ray"):
    sys.exit(f"opwire: {missing_extra('Ray Serve', 'ray')}")
if not can_serve():  # a Ray worker may be importing this, and would take an exit for its own death
    raise missing_extra("Ray Serve", "ray")

import ray
from pydantic import ByteSize
from ray import serve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwire_app.launch import read_settings
from opwire_app.main import create_app
from opwire_app.settings import Settings
from opwire_ops.core.machine import usable_cpus

_log = logging.getLogger("ray.serve")


def replica_settings(cpus: float) -> Settings:
    """Replicas share a node, so each has the part of its threads and memory that goes with its CPUs."""
    given = read_settings([])
    if not given.store.expanduser().is_dir():  # or a node that lacks the volume would say that every name is unknown
        raise InvalidArgument(f"the store {show(str(given.store))} (OPWIRE_STORE) is not a folder on this node")
    share = {
        "threads": max(1, int(cpus)),
        "max_memory_bytes": ByteSize(given.max_memory_bytes * min(1, cpus / usable_cpus())),
    }
    defaults = {name: value for name, value in share.items() if name not in given.model_fields_set}
    return given.model_copy(update={**defaults, "read_only": True, "workers": 1})


def _replica_app() -> ASGIApp:
    settings = replica_settings(ray.get_runtime_context().get_assigned_resources().get("CPU", 1))
    _log.info("Serving %s with %d thread(s) and %d bytes.", settings.store, settings.threads, settings.max_memory_bytes)
    app = create_app(settings)
    running = app.router.lifespan_context

    @asynccontextmanager
    async def running_once_warm(_: object) -> AsyncIterator[None]:
        """Ray sends a replica requests as soon as its lifespan has started, so that waits for the kernels."""
        async with running(app):
            await asyncio.wrap_future(app.state.service.warmed_up)
            yield

    app.router.lifespan_context = running_once_warm
    app.add_middleware(_ForTheProxy)
    return app


class _ForTheProxy:
    """Adapts replies to Ray's proxy, which adds the request's id itself, and cannot pickle a memoryview."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, lambda message: send(_adapted(message)))


def _adapted(message: Message) -> Message:
    if message["type"] == "http.response.start":
        return {**message, "headers": [header for header in message["headers"] if header[0] != b"x-request-id"]}
    if message["type"] == "http.response.body":
        return {**message, "body": bytes(message.get("body", b""))}
    return message


app = serve.deployment(serve.ingress(_replica_app)(), name="opwire").bind()
