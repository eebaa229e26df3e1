"""Taking a backup of the store, and restoring one."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Query, Request, Response

from opwire_app.api.bodies import BodyReader
from opwire_app.api.dependencies import CurrentJob
from opwire_app.api.media import declared_type
from opwire_app.api.openapi import BINARY
from opwire_app.api.responses import download
from opwire_app.api.routing import Router
from opwire_app.api.schemas.results import Restored
from opwire_app.service.backups import Backups
from opwire_ops.core.errors import UnsupportedMediaType, show
from opwire_ops.store.archive import CHUNK, Archive
from opwire_ops.wire.writing import NPY

_TAR = "application/x-tar"

Prefix = Annotated[str, Query(description="Only the tensors, graphs and tables whose names start with this.")]
Checksums = Annotated[str, Query(description="`true` adds a manifest with each file's checksum.", examples=["true"])]

router = Router(tags=["backup"])


async def _backups(request: Request) -> Backups:
    backups: Backups = request.app.state.backups
    return backups


CurrentBackups = Annotated[Backups, Depends(_backups)]


async def _archive(
    job: CurrentJob, backups: CurrentBackups, prefix: Prefix = "", checksums: Checksums = "false"
) -> AsyncIterator[Archive]:
    async with backups.archive(job, prefix, checksums.lower() not in ("false", "0")) as archive:
        yield archive


@router.get("/backup", response_class=Response, responses={200: {"content": {_TAR: BINARY}}})
async def back_up(job: CurrentJob, archive: Annotated[Archive, Depends(_archive)]) -> Response:
    """Gives a tar of the stored tensors, saved graphs and tables, as of one moment."""
    job.lease.reserve(min(2 * CHUNK, archive.size), "the backup's buffers")
    return download(job, archive.chunks, _TAR, archive.size)


@router.post("/restore", openapi_extra={"requestBody": {"required": True, "content": {_TAR: BINARY}}})
async def restore(request: Request, job: CurrentJob, backups: CurrentBackups, prefix: Prefix = "") -> Restored:
    """Puts what a backup's tar holds in place of whatever has the same names, in one transaction."""
    job.require_write()
    if (media := declared_type(request)) not in (_TAR, NPY):
        raise UnsupportedMediaType(f"Content-Type is {show(media)}; send a backup as {_TAR}")
    return Restored(**await backups.restore(job, prefix, BodyReader(request).read_into))
