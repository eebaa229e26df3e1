"""The Open Inference Protocol, in which each op and each saved graph is a model with one version."""

import re
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, Path, Request, Response

from opwire_app import VERSION
from opwire_app.api.bodies import BodyReader, decoding_cost
from opwire_app.api.dependencies import Body, CurrentJob, CurrentService, authorize
from opwire_app.api.media import declared_type, reply_format
from opwire_app.api.openapi import BINARY
from opwire_app.api.responses import respond
from opwire_app.api.routing import Router
from opwire_app.api.schemas import open_inference as schemas
from opwire_app.api.schemas.open_inference import JSON_LENGTH, IndexEntry, IndexRequest, InferenceRequest
from opwire_app.service import pipeline
from opwire_app.service.jobs import Job
from opwire_ops.core.errors import Malformed, NotFound, TooLarge, UnsupportedMediaType, show, suggest
from opwire_ops.graph import registry
from opwire_ops.store.layout import GRAPH, MOST_SUGGESTED
from opwire_ops.wire.open_inference.models import GraphModel, Model, OpModel, choose_outputs
from opwire_ops.wire.open_inference.reserved import RESERVED_NAMES
from opwire_ops.wire.open_inference.writing import NamedOutput, write_reply
from opwire_ops.wire.writing import JSON, NPY

_MODEL_VERSION = "1"
_EXAMPLE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}
_WITH_BINARY: dict[str, Any] = {
    "response_model": schemas.InferenceResponse,
    "responses": {200: {"content": {NPY: BINARY}}},
    "openapi_extra": {"requestBody": {"required": True, "content": {NPY: BINARY}}},
}


class _JsonAndBinary(Body):
    """Reads JSON with binary data after it, and gives both. The two sizes are checked before any of it is read."""

    async def __call__(self, request: Request) -> tuple[Any, memoryview]:
        job, reader = request.state.opwire.job, BodyReader(request)
        declared = request.headers.get("content-type")
        # tritonclient declares no type. Any web page could do the same, but its browser would add an Origin.
        if declared_type(request) not in (JSON, NPY) and (declared or "origin" in request.headers):
            found = f"is {show(declared)}" if declared else "is missing, and the request has an Origin"
            raise UnsupportedMediaType(f"the Content-Type header {found}; set it to {JSON}, or {NPY} for binary data")
        length = _json_length(request, job.service.settings.max_json_bytes)
        body = await reader.read(JSON if length is None else NPY)
        if length is not None and length > len(body):
            raise Malformed(f"{JSON_LENGTH} is {length}, but the whole body has {len(body)} byte(s)")
        text = body[:length] if body or self.model is not IndexRequest else memoryview(b"{}")
        job.body_cost = decoding_cost(len(text), JSON)
        return await self.decode(job, text, JSON), body[len(text) :]


def _json_length(request: Request, limit: int) -> int | None:
    if (declared := request.headers.get(JSON_LENGTH)) is None:
        return None
    if not re.fullmatch("[0-9]{1,18}", declared) or not (length := int(declared)):
        raise Malformed(f"{JSON_LENGTH} is {show(declared)}, expected the length of the JSON that starts the body")
    if length > limit:
        raise TooLarge(f"the body's JSON is over the limit of {limit} bytes (max_json_bytes); send tensors as binary")
    return length


async def _require_version(version: Annotated[str, Path(examples=[_MODEL_VERSION])], _: CurrentJob) -> None:
    if version != _MODEL_VERSION:
        raise NotFound(f"there is no version {show(version)}: every model has only version {_MODEL_VERSION}")


async def _find_model(name: str, job: Job) -> Model:
    """The saved graph of this name, or else the op."""

    def find() -> Model:
        if registry.has(name) and not (job.store.root / f"{GRAPH.folder}{name}{GRAPH.suffix}").exists():
            return OpModel(registry.find(name))
        try:
            saved = job.store.maps.graphs.get(name)
        except NotFound:
            known = [*(op.op_name for op in registry.all_ops()), *GRAPH.names(job.store.root, MOST_SUGGESTED)]
            raise NotFound(f"there is no op or saved graph {show(name)}{suggest(name, known)}") from None
        return GraphModel(saved.computation, saved.open_inputs)

    return OpModel(registry.find(name)) if name in RESERVED_NAMES else await job.on_disk(find)


Name = Annotated[str, Path(examples=["digamma"])]
Inference = Annotated[tuple[InferenceRequest, memoryview], Depends(_JsonAndBinary(InferenceRequest, _EXAMPLE))]
Index = Annotated[tuple[IndexRequest, memoryview], Depends(_JsonAndBinary(IndexRequest, {}))]

_VERSIONED = "/models/{name}/versions/{version}"
_HAS_VERSION: dict[str, Any] = {"tags": ["models"], "dependencies": [Depends(_require_version)]}

router = Router(prefix="/v2")


@router.post(f"{_VERSIONED}/infer", name="run_model_version", **_HAS_VERSION, **_WITH_BINARY)
@router.post("/models/{name}/infer", tags=["models"], **_WITH_BINARY)
async def run_model(name: Name, request: Request, job: CurrentJob, inference: Inference) -> Response:
    """Runs an op or a saved graph."""
    (body, binary), model = inference, await _find_model(name, job)
    job.op_name = model.op.op_name if isinstance(model, OpModel) else "graph"
    computation = await job.run_or_inline(
        lambda: model.computation(body.read_inputs(binary), body.model_parameters()), job.body_cost
    )
    positions = choose_outputs(computation, [output.name for output in body.outputs or ()])
    request_id = request.state.opwire.request_id if body.id is None else body.id

    def encode(outcome: pipeline.Outcome) -> Response:
        parameters = {"backend": outcome.backend}
        if stored := [x.name for x in outcome.outputs if not isinstance(x, np.ndarray)]:
            parameters["stored"] = ",".join(stored)
        reply = schemas.InferenceResponse(
            model_name=name, model_version=_MODEL_VERSION, id=request_id, parameters=parameters, outputs=[]
        )
        outputs = [
            NamedOutput(output, np.asarray(outcome.outputs[positions[output]]), is_binary)
            for output, is_binary in body.binary_outputs(positions).items()
        ]
        text, *data = write_reply(
            reply.model_dump(exclude={"outputs"}), outputs, job.lease, reply_format(request).quote_int64
        )
        return respond([text, *data], NPY, {JSON_LENGTH: str(len(text))}) if data else respond([text], JSON)

    return await pipeline.compute(job, computation, encode)


@router.get(_VERSIONED, name="describe_model_version", **_HAS_VERSION)
@router.get("/models/{name}", tags=["models"])
async def describe_model(name: Name, job: CurrentJob) -> schemas.ModelMetadata:
    """Gives a model's inputs and outputs."""
    model = await _find_model(name, job)
    signature = model.signature(await pipeline.infer(job, model.graph))
    return schemas.ModelMetadata(name=name, versions=[_MODEL_VERSION], platform=model.platform, **signature)


@router.get(f"{_VERSIONED}/ready", name="check_model_version_ready", **_HAS_VERSION)
@router.get("/models/{name}/ready", tags=["models"])
async def check_model_ready(name: Name, job: CurrentJob) -> schemas.Ready:
    """Fails if the server is not ready, or if a graph's stored tensors are gone or do not fit it."""
    await describe_model(name, job)
    job.service.require_ready()
    return schemas.Ready(name=name, ready=True)


@router.post("/repository/index", tags=["models"])
async def list_models(job: CurrentJob, index: Index) -> list[IndexEntry]:
    """Lists every op and saved graph."""
    entry = partial(IndexEntry, version=_MODEL_VERSION)
    graphs = await job.on_disk(partial(job.store.listing, GRAPH, lambda name, _: {"name": name}))
    taken = {graph["name"] for graph in graphs}
    entries = [entry(name=op.op_name, state="READY") for op in registry.all_ops() if op.op_name not in taken]
    for graph in graphs:
        if "error" not in graph:
            entries.append(entry(name=graph["name"], state="READY"))
        elif not index[0].ready:
            entries.append(entry(name=graph["name"], state="UNAVAILABLE", reason=graph["error"]))
    return entries


@router.get("/", tags=["models"], dependencies=[Depends(authorize)], include_in_schema=False)
@router.get("", tags=["models"], dependencies=[Depends(authorize)])
async def describe_server() -> schemas.ServerMetadata:
    """Gives the server's name, version and extensions."""
    return schemas.ServerMetadata(name="opwire", version=VERSION, extensions=["binary_tensor_data"])


@router.get("/health/live", tags=["health"])
async def check_v2_live(service: CurrentService) -> schemas.Live:
    """The same as `/health/live`, in this protocol's form."""
    service.require_live()
    return schemas.Live(live=True)


@router.get("/health/ready", tags=["health"])
async def check_v2_ready(service: CurrentService) -> schemas.Ready:
    """The same as `/health/ready`, in this protocol's form."""
    service.require_ready()
    return schemas.Ready(ready=True)
