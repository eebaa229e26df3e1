"""Stored tensors."""

import math
from collections.abc import AsyncIterator
from functools import partial
from itertools import chain
from typing import Annotated, Any, BinaryIO

import numpy as np
from fastapi import Depends, Path, Request, Response

from opwire_app.api.bodies import BodyReader, undecoded
from opwire_app.api.dependencies import CurrentJob
from opwire_app.api.media import ReplyFormat, acceptable, body_type
from opwire_app.api.openapi import BINARY, REF
from opwire_app.api.responses import download
from opwire_app.api.routing import Router
from opwire_app.api.schemas.results import ResultTensor, TensorListing, TensorSummary
from opwire_app.api.schemas.tensors import TypedTensor
from opwire_app.service import storage
from opwire_app.service.jobs import Job
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, within
from opwire_ops.core.names import check_stored_name
from opwire_ops.core.spec import Spec, bytes_of
from opwire_ops.core.untyped import Untyped
from opwire_ops.store import tensor_file
from opwire_ops.store.archive import CHUNK, read_chunks
from opwire_ops.store.layout import TENSOR
from opwire_ops.wire import npy
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.writing import JSON, MSGPACK, NPY, json_bound, json_tensor, msgpack_head

_TENSOR = {"schema": {"anyOf": [{"$ref": REF.format(model=TypedTensor.__name__)}, {"type": "array", "items": {}}]}}
_EXAMPLE = {"example": {"dtype": "float32", "shape": [3, 2], "data": [1, 2, 3, 4, 5, 6]}}

# A name takes the rest of the path, so that one with a slash is refused as a name.
Name = Annotated[str, Path(examples=["example"])]

router = Router()


@router.put(
    "/tensors/{name:path}",
    tags=["tensors"],
    openapi_extra={
        "requestBody": {"required": True, "content": {JSON: _TENSOR | _EXAMPLE, MSGPACK: _TENSOR, NPY: BINARY}}
    },
)
async def put_tensor(name: Name, request: Request, job: CurrentJob) -> TensorSummary:
    """Stores a tensor, or an `.npy` file of any size, in place of any of that name."""
    check_stored_name(name)
    media, reader = body_type(request, files=True), BodyReader(request)
    if media == NPY:
        async with storage.uploaded(job, name, reader.length, reader.read_into) as upload:
            job.will_reply(summary := _summary(name, upload.spec))
            await storage.publish(job, upload.staged)
    else:
        array = await job.run_or_inline(partial(_read_array, job, await reader.read(media), media), job.body_cost)
        spec = Spec(array.dtype, array.shape)
        job.will_reply(summary := _summary(name, spec))
        await storage.put(job, TENSOR, name, [tensor_file.header(name, spec), dtypes.bytes_in(array)])
    return TensorSummary(**summary)


def _read_array(job: Job, body: memoryview, media: str) -> Array:
    with within("the body"):
        tensor = read_tensor(undecoded(job, body, media))
        if not isinstance(tensor, np.ndarray | Untyped):
            raise InvalidArgument("expected a tensor with its data; to copy a stored one, use 'into'")
    return tensor.as_written() if isinstance(tensor, Untyped) else tensor


async def _pinned_file(name: Name, job: CurrentJob) -> AsyncIterator[BinaryIO]:
    transaction = job.store.transaction([name], [], job.deadline)
    async with storage.closing_off_the_loop(job.transact(transaction, partial(transaction.pin, TENSOR, name))) as file:
        yield file


@router.get(
    "/tensors/{name:path}", tags=["tensors"], response_model=ResultTensor, responses={200: {"content": {NPY: BINARY}}}
)
async def get_tensor(
    name: Name, request: Request, job: CurrentJob, file: Annotated[BinaryIO, Depends(_pinned_file)]
) -> Response:
    """Gives a stored tensor as it is now, or an `.npy` file of it for `Accept: application/octet-stream`."""
    table = await job.on_disk(partial(job.store.maps.scans.read, name, file))
    spec, array = table.spec, table.array
    possible = (x for x in acceptable(request, (JSON, MSGPACK, NPY)) if x.media != NPY or spec.dtype != "bfloat16")
    media, quote_int64 = next(possible, ReplyFormat(NPY))
    job.lease.reserve(min(2 * CHUNK, json_bound(array)), "the download's buffers")
    if media != JSON:
        head = msgpack_head(spec.dtype, array.shape) if media == MSGPACK else npy.header(spec)
        data = read_chunks(file, table.offset, table.offset + array.nbytes)
        return download(job, chain([head], data), media, len(head) + array.nbytes)
    length = None
    if request.scope["http_version"] == "1.0":  # it has no chunks, so the JSON is written once just to measure it
        length = await job.run(lambda: sum(map(len, json_tensor(array, quote_int64))), math.inf)
    return download(job, json_tensor(array, quote_int64), JSON, length)


@router.delete("/tensors/{name:path}", tags=["tensors"], status_code=204, response_class=Response)
async def delete_tensor(name: Name, job: CurrentJob) -> None:
    """Deletes a stored tensor."""
    await storage.remove(job, TENSOR, name)


@router.get("/tensors", tags=["tensors"])
async def list_tensors(job: CurrentJob) -> TensorListing:
    """Lists the stored tensors."""
    entries = await job.on_disk(partial(job.store.listing, TENSOR, lambda name, table: _summary(name, table.spec)))
    return TensorListing.model_validate({"tensors": entries})


def _summary(name: str, spec: Spec) -> dict[str, Any]:
    return {"name": name, "dtype": spec.dtype, "shape": spec.shape, "bytes": bytes_of(spec)}
