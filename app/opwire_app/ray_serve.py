"""The server on Ray Serve: `app` is replicas that read one store, and `shards` splits tables over several.

They are what `serve run deploy/ray-serve.yaml` and `serve run deploy/ray-shards.yaml` start.
Settings come from OPWIRE_ variables, and not from the application's `args`, since Ray logs those, tokens too.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from opwire_app import can_serve
from opwire_ops.core.errors import ConnectionFailed, InvalidArgument, missing_extra, show

if not find_spec("ray"):
    sys.exit(f"opwire: {missing_extra('Ray Serve', 'ray')}")
if not can_serve():  # a Ray worker may be importing this, and would take an exit for its own death
    raise missing_extra("Ray Serve", "ray")

import ray
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, ByteSize, Field
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwire_app.launch import listen, read_settings, tune_the_interpreter, uvicorn_config
from opwire_app.main import create_app
from opwire_app.settings import Port, Settings
from opwire_app.shards.cluster import Cluster
from opwire_app.shards.folders import Stamp
from opwire_app.shards.ingress import create_ingress
from opwire_app.shards.shard import Shard
from opwire_ops.core.machine import usable_cpus

# A call with no answer after so long is followed by a ping, and a shard that does not answer that in time is down.
_PING_AFTER_SECONDS, _PING_SECONDS = 0.5, 3

_log = logging.getLogger("ray.serve")


def replica_settings(cpus: float) -> Settings:
    """The settings of a replica that reads a shared store."""
    settings = _share_of_the_node(cpus, read_only=True)
    if not settings.store.expanduser().is_dir():  # or a node that lacks the volume would say that every name is unknown
        raise InvalidArgument(f"the store {show(str(settings.store))} (OPWIRE_STORE) is not a folder on this node")
    return settings


def _share_of_the_node(cpus: float, **fixed: Any) -> Settings:
    """Replicas share a node, so each has the part of its threads and memory that goes with its CPUs."""
    given = read_settings([])
    share = {
        "threads": max(1, int(cpus)),
        "max_memory_bytes": ByteSize(given.max_memory_bytes * min(1, cpus / usable_cpus())),
    }
    defaults = {name: value for name, value in share.items() if name not in given.model_fields_set}
    return given.model_copy(update={**defaults, **fixed, "workers": 1})


def _own_cpus() -> float:
    return float(ray.get_runtime_context().get_assigned_resources().get("CPU", 1))


def _replica_app() -> ASGIApp:
    settings = replica_settings(_own_cpus())
    _log.info("Serving %s with %d thread(s) and %d bytes.", settings.store, settings.threads, settings.max_memory_bytes)
    app = create_app(settings)
    _extend_lifespan(app, _once_warm)
    app.add_middleware(_ForTheProxy)
    return app


def _extend_lifespan(app: FastAPI, inner: Callable[[FastAPI], AbstractAsyncContextManager[None]]) -> None:
    outer = app.router.lifespan_context

    @asynccontextmanager
    async def both(_: object) -> AsyncIterator[None]:
        async with outer(app), inner(app):
            yield

    app.router.lifespan_context = both


@asynccontextmanager
async def _once_warm(app: FastAPI) -> AsyncIterator[None]:
    """Ray sends a replica requests as soon as its lifespan has started, so that waits for the kernels."""
    await asyncio.wrap_future(app.state.service.warmed_up)
    yield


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


class ShardPlace(BaseModel, extra="forbid"):
    """A shard's folder, and the options by which Ray finds it the node that has that folder."""

    folder: Path
    ray_actor_options: dict[str, Any] = {}


class ShardsArguments(BaseModel, extra="forbid"):
    """The `args` of deploy/ray-shards.yaml."""

    shards: Annotated[list[ShardPlace], Field(min_length=1)]
    scratch: Path
    direct_port: Port | None = None


def shards(arguments: ShardsArguments) -> serve.Application:
    """An ingress before the shards. Each shard is a deployment with one replica, which Ray restarts if it fails."""
    deployment = serve.deployment(
        _ShardReplica,
        max_ongoing_requests=4096,  # a shard refuses by its own queues, and must be able to answer a ping meanwhile
        health_check_period_s=2,
        graceful_shutdown_timeout_s=180,
    )
    replicas = [
        deployment.options(name=f"shard-{number}", ray_actor_options=place.ray_actor_options).bind(
            place.folder, Stamp(number, len(arguments.shards))
        )
        for number, place in enumerate(arguments.shards)
    ]
    return serve.deployment(serve.ingress()(_IngressReplica), name="ingress").bind(arguments, replicas)


class _ShardReplica:
    """A `Shard`, under the names that Ray calls."""

    async def __init__(self, folder: Path, stamp: Stamp) -> None:  # type: ignore[misc]
        tune_the_interpreter()
        self._shard = Shard(_share_of_the_node(_own_cpus(), store=folder), stamp)
        self._shard.service.start()
        await asyncio.wrap_future(self._shard.service.warmed_up)

    async def __call__(self, *call: Any) -> Any:
        return await self._shard.answer(*call)

    async def check_health(self) -> None:
        await self._shard.check_health()

    def __del__(self) -> None:
        if hasattr(self, "_shard"):
            self._shard.service.close()


class _IngressReplica:
    """The ingress, which Ray sends requests once the shards have started."""

    async def __init__(self, arguments: ShardsArguments, handles: list[DeploymentHandle]) -> None:  # type: ignore[misc]
        tune_the_interpreter()
        self._settings = _share_of_the_node(_own_cpus(), store=arguments.scratch)
        self._direct_port = arguments.direct_port
        self._cluster = Cluster([partial(_call_shard, handle) for handle in handles])
        await self._cluster.join()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        app = create_ingress(self._settings, self._cluster)
        _extend_lifespan(app, _once_warm)
        if self._direct_port:
            _extend_lifespan(app, partial(_listening, port=self._direct_port))
        return _ForTheProxy(app)


@asynccontextmanager
async def _listening(app: FastAPI, port: int) -> AsyncIterator[None]:
    """Also serves on a port of its own. Ray's proxy has no flow control, so a large backup would pile up in memory."""
    settings = app.state.service.settings
    server = uvicorn.Server(uvicorn_config(app, settings, lifespan="off", log_config=None))
    serving = asyncio.create_task(server.serve([listen(settings.host, port, shared=True)]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving


async def _call_shard(handle: DeploymentHandle, *call: Any) -> Any:
    """A `Link`. Ray keeps a call waiting while its shard is down, and only a ping tells that from long work."""
    answer = asyncio.ensure_future(handle.remote(*call))
    try:
        while not (await asyncio.wait([answer], timeout=_PING_AFTER_SECONDS))[0]:
            await asyncio.wait_for(handle.remote("ping"), _PING_SECONDS)
        return answer.result()
    except (TimeoutError, RayError, RayServeException):
        raise ConnectionFailed("it does not answer") from None
    finally:
        answer.cancel()


app = serve.deployment(serve.ingress(_replica_app)(), name="opwire").bind()
