"""Stored tensors, and a backup of the whole store."""

import asyncio
import math
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from opwire_app.api.call import Call, route
from opwire_app.api.media import acceptable, request_type
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import A_WAIT
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, within
from opwire_ops.core.names import check_stored_name
from opwire_ops.core.spec import Spec, bytes_of
from opwire_ops.core.untyped import Untyped
from opwire_ops.store import tensor_file
from opwire_ops.store.archive import CHUNK, read_chunks
from opwire_ops.store.layout import TENSOR
from opwire_ops.store.upload import BLOCK, Upload
from opwire_ops.wire import npy
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.writing import JSON, MSGPACK, NPY, json_bound, json_tensor, msgpack_head


async def _put(call: Call, name: str) -> None:
    check_stored_name(name)
    media = request_type(call.header(b"content-type"), call.header(b"content-encoding"), files=True)
    if media == NPY:
        await call.reply_with(_summary(name, await _put_file(call, name)))
    else:
        await call.reply_with(_summary(name, await _put_tensor(call, name, media)), media)


async def _put_tensor(call: Call, name: str, media: str) -> Spec:
    body = await call.body(media)

    def job() -> Spec:
        with within("the body"):
            tensor = read_tensor(call.decode(body, media))
            if not isinstance(tensor, np.ndarray | Untyped):
                raise InvalidArgument("expected a tensor with its data; to copy a stored one, use 'into'")
        array = tensor.as_written() if isinstance(tensor, Untyped) else tensor
        spec = Spec(array.dtype, array.shape)
        call.service.store.put(TENSOR, name, [tensor_file.header(name, spec), dtypes.bytes_in(array)], call.deadline)
        return spec

    return await call.run(job, A_WAIT + len(body))


async def _put_file(call: Call, name: str) -> Spec:
    """It may take any time, so long as each block arrives within the timeout. It holds no lock until the end."""
    store, incoming = call.service.store, call.incoming
    size = max(min(BLOCK, call.service.budget.limit // 8, incoming.length or BLOCK), npy.LONGEST_HEADER)
    call.lease.reserve(2 * size, "the upload's buffers")
    buffer = np.empty(size, np.uint8).data
    start = await incoming.fill(buffer)
    upload = await call.run(lambda: Upload(store, name, start, incoming.length, call.deadline))
    try:
        while block := await incoming.fill(buffer):
            await asyncio.to_thread(upload.add, block)
        await asyncio.to_thread(upload.finish)  # the timeout starts after the parts whose time follows the size
        await call.run(lambda: upload.publish(call.deadline))
    finally:
        await asyncio.to_thread(upload.close)
    return upload.spec


async def _get(call: Call, name: str) -> None:
    store = call.service.store
    with await call.run(lambda: store.pin(name, call.deadline)) as file:
        table = store.tables.read(name, file)
        spec, array = table.spec, table.array
        liked = acceptable(call.header(b"accept"), JSON, files=True)
        media = next((each for each in liked if each != NPY or spec.dtype != "bfloat16"), NPY)
        call.lease.reserve(min(2 * CHUNK, json_bound(array)), "the download's buffers")
        if media == JSON:
            await call.stream(json_tensor(array), JSON, await _json_length(call, array))
        else:
            head = msgpack_head(spec.dtype, array.shape) if media == MSGPACK else npy.header(spec)
            data = read_chunks(file, table.offset, table.offset + array.nbytes)
            await call.stream(chain([head], data), media, len(head) + array.nbytes)


async def _json_length(call: Call, array: Array) -> int | None:
    """It takes writing the JSON twice, so only a reply in HTTP/1.0, which has no chunks, gets one."""
    if call.scope["http_version"] != "1.0":
        return None
    return await call.run(lambda: sum(map(len, json_tensor(array))), math.inf)


async def _delete(call: Call, name: str) -> None:
    await call.run(lambda: call.service.store.remove(TENSOR, name, call.deadline))
    await call.reply([], None, 204)


async def _list(call: Call) -> None:
    listing = partial(call.service.store.listing, TENSOR, lambda name, table: _summary(name, table.spec))
    await call.reply_with({"tensors": await call.run(listing)})


async def _backup(call: Call) -> None:
    with ExitStack() as stack:
        archive = await call.run(lambda: stack.enter_context(call.service.store.archive(call.deadline)), math.inf)
        call.lease.reserve(min(2 * CHUNK, archive.size), "the backup's buffers")
        await call.stream(archive.chunks, "application/x-tar", archive.size)


def _summary(name: str, spec: Spec) -> dict[str, Any]:
    return {"name": name, "dtype": spec.dtype, "shape": spec.shape, "bytes": bytes_of(spec)}


# A name takes the rest of the path, so that one with a slash is refused as a name.
ROUTES = [
    route("PUT", "/tensors/{name:path}", _put, "tensors"),
    route("GET", "/tensors/{name:path}", _get, "tensors"),
    route("DELETE", "/tensors/{name:path}", _delete, "tensors"),
    route("GET", "/tensors", _list, "tensors"),
    route("GET", "/backup", _backup, "backup"),
]
