"""Saved graphs."""

import math
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Path, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from opwire_app.api.dependencies import Body, CurrentJob
from opwire_app.api.media import reply_format
from opwire_app.api.openapi import REF
from opwire_app.api.responses import with_tensors
from opwire_app.api.routers.compute import answer
from opwire_app.api.routing import Router
from opwire_app.api.schemas.requests import GraphRequest, RunRequest
from opwire_app.api.schemas.results import GraphListing, GraphSummary, Result
from opwire_app.service import pipeline, storage
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.names import check_stored_name
from opwire_ops.store.graphs import SavedGraph
from opwire_ops.store.layout import GRAPH
from opwire_ops.wire.open_inference.reserved import RESERVED_NAMES
from opwire_ops.wire.writing import JSON

_LOOKUP = {
    "inputs": {"table": {"ref": "example"}, "ids": {"dtype": "int64", "shape": [None]}},
    "nodes": [{"name": "rows", "op": {"name": "gather"}, "inputs": ["table", "ids"]}],
    "outputs": ["rows"],
}
_IDS = {"inputs": {"ids": [2, 0]}}


class _GraphName(PathConvertor):
    """The rest of the path, so that a name with a slash is refused as a name, unless that ends in `/run`."""

    regex = "(?!.*/run$).*"


register_url_convertor("opwire_graph", _GraphName())

Name = Annotated[str, Path(examples=["lookup"])]

router = Router(prefix="/graphs")


@router.post("/{name:path}/run", tags=["graph"], response_model=Result)
async def run_saved_graph(
    name: Name, request: Request, job: CurrentJob, body: Annotated[RunRequest, Depends(Body(RunRequest, _IDS))]
) -> Response:
    """Runs a saved graph on data for its open inputs."""
    saved = await job.on_disk(partial(job.store.maps.graphs.get, name))
    return await answer(request, job, partial(body.build, saved))


async def _free_name(name: Name) -> str:
    if check_stored_name(name) in RESERVED_NAMES:
        raise InvalidArgument(f"a graph cannot be named {show(name)}, since an op is, and both are models under /v2")
    return name


@router.put("/{name:opwire_graph}", tags=["graphs"])
async def save_graph(
    job: CurrentJob,
    free_name: Annotated[str, Depends(_free_name)],
    body: Annotated[GraphRequest, Depends(Body(GraphRequest, _LOOKUP))],
) -> GraphSummary:
    """Saves a graph whose open inputs have a dtype and a shape only. The example needs the stored tensor `example`."""
    saved = await job.run_or_inline(lambda: SavedGraph.of(body.define(specs=True)), job.body_cost)
    await pipeline.infer(job, saved.computation.graph, saved.computation.into)
    job.will_reply(summary := _summary(free_name, saved))
    await storage.put(job, GRAPH, free_name, await job.run_or_inline(saved.file_contents, job.body_cost))
    return GraphSummary(**summary)


@router.get(
    "/{name:opwire_graph}",
    tags=["graphs"],
    responses={200: {"content": {JSON: {"schema": {"$ref": REF.format(model=GraphRequest.__name__)}}}}},
)
async def get_graph(name: Name, request: Request, job: CurrentJob) -> Response:
    """Gives a saved graph as it was saved."""
    graph, wanted = (await job.on_disk(partial(job.store.maps.graphs.get, name))).definition, reply_format(request)
    return await job.run(lambda: with_tensors(job, wanted, "inputs", graph.inputs, graph.without_inputs()), math.inf)


@router.delete("/{name:opwire_graph}", tags=["graphs"], status_code=204, response_class=Response)
async def delete_graph(name: Name, job: CurrentJob) -> None:
    """Deletes a saved graph. The stored tensors that it reads stay."""
    await storage.remove(job, GRAPH, name)


@router.get("", tags=["graphs"])
async def list_graphs(job: CurrentJob) -> GraphListing:
    """Lists the saved graphs."""
    return await job.on_disk(lambda: GraphListing.model_validate({"graphs": job.store.listing(GRAPH, _summary)}))


def _summary(name: str, saved: SavedGraph) -> dict[str, Any]:
    inputs = {key: {"dtype": spec.dtype, "shape": spec.shape} for key, spec in saved.open_inputs.items()}
    return {"name": name, "inputs": inputs, "outputs": saved.computation.names}
