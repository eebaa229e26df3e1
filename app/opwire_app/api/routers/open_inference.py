"""The Open Inference Protocol, in which each op and each saved graph is a model with one version."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np
from starlette.routing import Route

from opwire_app import VERSION
from opwire_app.api.call import Call, route, work_of
from opwire_app.api.media import require_uncompressed
from opwire_app.api.routers.status import require_ready
from opwire_app.service import jobs
from opwire_ops.core.deadline import A_WAIT
from opwire_ops.core.errors import Malformed, NotFound, TooLarge, UnsupportedMediaType, show, suggest
from opwire_ops.graph import registry
from opwire_ops.store.layout import GRAPH
from opwire_ops.wire.open_inference.models import Choice, GraphModel, Model, OpModel, choose_outputs
from opwire_ops.wire.open_inference.reading import JSON_LENGTH, read_flag, read_query
from opwire_ops.wire.open_inference.writing import Output, write_reply
from opwire_ops.wire.values import known_fields
from opwire_ops.wire.writing import JSON, NPY, Piece

_MODEL_VERSION = "1"
_BINARY = NPY
_JSON_LENGTH = JSON_LENGTH.lower().encode()

_is_length = re.compile("[0-9]{1,18}").fullmatch


async def _infer(call: Call, name: str, version: str = _MODEL_VERSION) -> None:
    call.label = registry.find(name).op_name if registry.has(name) else "graph"
    text, tail = await _receive(call)

    def job() -> list[Piece]:
        model = _find(call, name, version)
        query = read_query(call.fields(text, JSON), tail, model.most_tensors)
        request = model.request(query)
        fields = {"model_name": name, "model_version": version, "id": call.id if query.id is None else query.id}
        return jobs.compute(call, request, partial(_encode, call, fields, choose_outputs(request, query)))

    pieces = await call.run(job, work_of(len(text) + len(tail)))
    if len(pieces) == 1:
        await call.reply(pieces, JSON)
    else:
        await call.reply(pieces, _BINARY, headers=[(_JSON_LENGTH, b"%d" % len(pieces[0]))])


def _encode(call: Call, fields: dict[str, Any], choices: list[Choice], result: jobs.Result) -> list[Piece]:
    arrays = {position: x for position, x in enumerate(result.outputs) if isinstance(x, np.ndarray)}
    parameters = {"backend": result.backend}
    if stored := [x.name for x in result.outputs if not isinstance(x, np.ndarray)]:
        parameters["stored"] = ",".join(stored)
    outputs = [Output(name, arrays[position], binary) for name, position, binary in choices]
    return write_reply(fields | {"parameters": parameters}, outputs, call.lease)


async def _receive(call: Call) -> tuple[memoryview, memoryview]:
    """The body's JSON, and the binary data after it. Both sizes are admitted before any of it is read."""
    _check_type(call)
    if _JSON_LENGTH not in call.headers:
        return await call.body(JSON), memoryview(b"")
    if not _is_length(declared := call.header(_JSON_LENGTH)) or not (length := int(declared)):
        raise Malformed(f"{JSON_LENGTH} is {show(declared)}, expected the length of the JSON that starts the body")
    if length > (limit := call.service.settings.max_json_bytes):
        raise TooLarge(f"the body's JSON is over the limit of {limit} bytes (max_json_bytes); send tensors as binary")
    body = await call.body(_BINARY)
    if length > len(body):
        raise Malformed(f"{JSON_LENGTH} is {length}, but the whole body has {len(body)} byte(s)")
    return body[:length], body[length:]


def _check_type(call: Call) -> None:
    """tritonclient declares no type. Any web page could do the same, but its browser would add an Origin."""
    require_uncompressed(call.header(b"content-encoding"))
    declared = call.header(b"content-type")
    if declared.partition(";")[0].strip().lower() not in (JSON, _BINARY) and (declared or b"origin" in call.headers):
        found = f"is {show(declared)}" if declared else "is missing, and the request has an Origin"
        raise UnsupportedMediaType(f"the Content-Type header {found}; set it to {JSON}, or {_BINARY} for binary data")


def _find(call: Call, name: str, version: str) -> Model:
    if version != _MODEL_VERSION:
        raise NotFound(f"there is no version {show(version)}: every model has only version {_MODEL_VERSION}")
    if registry.has(name):
        return OpModel(registry.find(name))
    try:
        saved = call.service.store.graphs.get(name, call.deadline)
    except NotFound:
        known = [*(op.op_name for op in registry.all_ops()), *GRAPH.names(call.service.store.root)]
        raise NotFound(f"there is no op or saved graph {show(name)}{suggest(name, known)}") from None
    return GraphModel(saved.request, saved.inputs)


def _metadata(call: Call, name: str, version: str) -> dict[str, Any]:
    model = _find(call, name, version)
    signature = model.signature(partial(jobs.infer, call))
    return {"name": name, "versions": [_MODEL_VERSION], "platform": model.platform} | signature


async def _model(call: Call, name: str, version: str = _MODEL_VERSION) -> None:
    await call.reply_with(await call.run(partial(_metadata, call, name, version)))


async def _model_ready(call: Call, name: str, version: str = _MODEL_VERSION) -> None:
    await call.run(partial(_metadata, call, name, version))  # fails if a graph's stored tensors are gone, or do not fit
    require_ready(call)
    await call.reply_with({"name": name, "ready": True})


async def _index(call: Call) -> None:
    text, _ = await _receive(call)

    def job() -> list[dict[str, Any]]:
        fields = known_fields(call.fields(text, JSON) if text else {}, ("ready",))
        graphs = call.service.store.listing(GRAPH, lambda name, _: {"name": name})
        if read_flag(fields, "ready", default=False):
            graphs = [graph for graph in graphs if "error" not in graph]
        return [_index_entry(op.op_name) for op in registry.all_ops()] + [_index_entry(**graph) for graph in graphs]

    await call.reply_with(await call.run(job, A_WAIT + work_of(len(text))))


def _index_entry(name: str, error: str | None = None) -> dict[str, str]:
    state = {"state": "UNAVAILABLE", "reason": error} if error else {"state": "READY"}
    return {"name": name, "version": _MODEL_VERSION} | state


async def _server(call: Call) -> None:
    await call.reply_with({"name": "opwire", "version": VERSION, "extensions": ["binary_tensor_data"]})


async def _live(call: Call) -> None:
    await call.reply_with({"live": True})


async def _ready(call: Call) -> None:
    require_ready(call)
    await call.reply_with({"ready": True})


def _of_a_model(method: str, ending: str, handler: Callable[..., Awaitable[None]]) -> list[Route]:
    starts = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
    return [route(method, start + ending, handler, "models") for start in starts]


ROUTES = [
    *_of_a_model("POST", "/infer", _infer),
    *_of_a_model("GET", "/ready", _model_ready),
    *_of_a_model("GET", "", _model),
    route("POST", "/v2/repository/index", _index, "models"),
    route("GET", "/v2/health/live", _live, "health"),
    route("GET", "/v2/health/ready", _ready, "health"),
    route("GET", "/v2", _server, "models"),
]
