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

import httpx
import ray
from pydantic import ByteSize
from ray import serve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwire_app.launch import read_settings
from opwire_app.main import create_app
from opwire_app.settings import Settings
from opwire_ops.core.machine import usable_cpus

_GONE: Message = {"type": "http.disconnect"}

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
        """Ray sends a replica requests as soon as its lifespan has started."""
        async with running(app):
            async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://replica") as itself:
                while (await itself.get("/health/ready")).is_error:
                    await asyncio.sleep(0.1)
            yield

    app.router.lifespan_context = running_once_warm
    return _BehindTheProxy(app)


class _BehindTheProxy:
    """Makes Ray treat a request as uvicorn does."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        inbox = _Inbox(receive)
        answering = asyncio.ensure_future(self._app(scope, inbox.receive, lambda message: send(_for_proxy(message))))
        try:
            # Ray cancels a request whose client has gone, but a job on a thread would go on, reserving memory on a
            # lease that had ended. So the app only hears of a disconnect, and stops in its own time.
            await asyncio.shield(answering)
        finally:
            inbox.close()
            await asyncio.wait([answering])


class _Inbox:
    """A request's messages, which end in a disconnect once it is closed. Ray's own would never end."""

    def __init__(self, receive: Receive) -> None:
        self._messages: asyncio.Queue[Message] = asyncio.Queue()
        self._filling = asyncio.create_task(self._fill(receive))
        self._filling.add_done_callback(lambda _: self._messages.put_nowait(_GONE))

    async def _fill(self, receive: Receive) -> None:
        while (message := await receive())["type"] != _GONE["type"]:
            self._messages.put_nowait(message)

    async def receive(self) -> Message:
        if (message := await self._messages.get()) is _GONE:
            self._messages.put_nowait(message)
        return message

    def close(self) -> None:
        self._filling.cancel()


def _for_proxy(message: Message) -> Message:
    if message["type"] == "http.response.start":  # the proxy adds the same id
        return {**message, "headers": [header for header in message["headers"] if header[0] != b"x-request-id"]}
    return {**message, "body": bytes(message.get("body", b""))}  # it is pickled, which a memoryview cannot be


app = serve.deployment(serve.ingress(_replica_app)(), name="opwire").bind()
