"""Running an op from its descriptor, running a graph, and inferring either."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Request, Response

from opwire_app.api.dependencies import Body, CurrentJob
from opwire_app.api.media import ReplyFormat, reply_format
from opwire_app.api.responses import with_tensors
from opwire_app.api.routing import Router
from opwire_app.api.schemas.requests import ExecRequest, GraphRequest, InferRequest
from opwire_app.api.schemas.results import Inferred, Result
from opwire_app.service import pipeline
from opwire_app.service.jobs import Job
from opwire_ops.graph.tensors import Stored
from opwire_ops.runtime.computation import Computation

_DIGAMMA = {"op": {"name": "digamma"}, "inputs": [{"dtype": "float32", "shape": [2], "data": [1, 2]}]}
_POOLING = {
    "inputs": {"table": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], "ids": [[0], [2]], "bags": [0, 0]},
    "nodes": [
        {"name": "rows", "op": {"name": "gather_nd"}, "inputs": ["table", "ids"]},
        {"name": "pooled", "op": {"name": "unsorted_segment_sqrt_n", "i_args": [1]}, "inputs": ["rows", "bags"]},
    ],
    "outputs": ["pooled"],
    "grad": {"of": "pooled", "wrt": ["table"]},
}
_UNKNOWN_ROWS = {
    "op": {"name": "gather_nd"},
    "inputs": [{"dtype": "float32", "shape": [1000, 64]}, {"dtype": "int64", "shape": [None, 1]}],
}

router = Router()


@router.post("/exec", tags=["exec"], response_model=Result)
async def run_descriptor(
    request: Request, job: CurrentJob, body: Annotated[ExecRequest, Depends(Body(ExecRequest, _DIGAMMA))]
) -> Response:
    """Runs one op, as ND4J describes it."""
    return await answer(request, job, body.build)


@router.post("/graph", tags=["graph"], response_model=Result)
async def run_graph(
    request: Request, job: CurrentJob, body: Annotated[GraphRequest, Depends(Body(GraphRequest, _POOLING))]
) -> Response:
    """Runs a graph of ops, and optionally its gradients."""
    return await answer(request, job, body.build)


@router.post("/infer", tags=["infer"])
async def infer_shapes(
    job: CurrentJob, body: Annotated[InferRequest, Depends(Body(InferRequest, _UNKNOWN_ROWS))]
) -> Inferred:
    """Gives the dtypes and shapes of an op's or a graph's outputs, without computing them."""
    computation = await job.run_or_inline(partial(body.root.build, specs=True), job.body_cost)
    specs = await pipeline.infer(job, computation.graph, computation.into)
    inferred = Inferred(shapes=[list(x.shape) for x in specs], dtypes=[x.dtype for x in specs])
    if computation.names is not None:
        inferred.names = computation.names
    return inferred


async def answer(request: Request, job: Job, build: Callable[[], Computation]) -> Response:
    """The `Result` of the computation that `build` makes from a validated body."""
    computation = await job.run_or_inline(build, job.body_cost)
    return await pipeline.compute(job, computation, partial(_encode, job, reply_format(request)))


def _encode(job: Job, wanted: ReplyFormat, outcome: pipeline.Outcome) -> Response:
    rest = Result(**outcome._asdict()).model_dump(exclude={"outputs"}, exclude_none=True)
    outputs: list[Any] = outcome.outputs
    if job.attempt and all(isinstance(output, Stored) for output in outputs):
        job.will_reply({"outputs": [{"ref": output.name} for output in outputs], **rest})
    return with_tensors(job, wanted, "outputs", outputs, rest)
