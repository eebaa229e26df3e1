"""The ingress: the server's own routes for tables and backups, over shards in place of a store."""

from contextlib import AbstractAsyncContextManager

from fastapi import FastAPI, Request
from pydantic import ByteSize

from opwire_app.api.dependencies import CurrentJob, CurrentService
from opwire_app.api.routers import backups, status, tables
from opwire_app.api.routing import Router
from opwire_app.api.schemas.results import GraphListing, Health, TensorListing
from opwire_app.main import assemble
from opwire_app.service.jobs import Job
from opwire_app.service.storage import ReadInto
from opwire_app.settings import Settings
from opwire_app.shards.backup import merged_archive
from opwire_app.shards.cluster import Cluster
from opwire_app.shards.restore import restore
from opwire_app.shards.tables import ShardedTables
from opwire_ops.core.errors import NotFound
from opwire_ops.store.archive import Archive
from opwire_ops.store.layout import Contents

_OTHER_SUBJECTS = ("/exec", "/infer", "/ops", "/graph", "/graphs", "/tensors", "/v2")


def create_ingress(settings: Settings, cluster: Cluster) -> FastAPI:
    """The `store` of the settings is only a place for what passes through in a backup or a restore."""
    settings.store.expanduser().mkdir(parents=True, exist_ok=True)
    settings = settings.model_copy(update={"max_store_bytes": ByteSize(2**62)})  # that limit is each shard's
    routers = [_router, status.router, tables.router, backups.router]
    app = assemble(settings, routers, ShardedTables(cluster), _ShardedBackups(cluster))
    app.state.cluster = cluster
    return app


class _ShardedBackups:
    """`Backups`, over the shards of a cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def archive(self, job: Job, prefix: str, checksums: bool) -> AbstractAsyncContextManager[Archive]:
        return merged_archive(self._cluster, job, prefix, checksums)

    async def restore(self, job: Job, prefix: str, read_into: ReadInto) -> Contents:
        return await restore(self._cluster, job, prefix, read_into)


_router = Router(include_in_schema=False)


@_router.get("/health/ready", tags=["health"])
async def check_ready(request: Request, service: CurrentService) -> Health:
    """Also gives 503 while a shard is down, and names it."""
    service.require_ready()
    await request.app.state.cluster.require_ready()
    return Health(status="ready")


@_router.get("/tensors", tags=["tensors"])
async def list_tensors(job: CurrentJob) -> TensorListing:
    """There are none, which a program that lists everything should be told."""
    return TensorListing(tensors=[])


@_router.get("/graphs", tags=["graphs"])
async def list_graphs(job: CurrentJob) -> GraphListing:
    return GraphListing(graphs=[])


async def _refuse(job: CurrentJob) -> None:
    raise NotFound("this is a cluster of shards, which serves only tables; send ops, graphs and tensors to a server")


for subject in _OTHER_SUBJECTS:
    for path in subject, subject + "/{rest:path}":
        _router.add_api_route(path, _refuse, methods=["GET", "PUT", "POST", "DELETE"], tags=["none"])
