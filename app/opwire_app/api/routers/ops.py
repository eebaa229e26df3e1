"""The catalogue: each op's schema, and each op's own route."""

import inspect
from typing import Annotated

from fastapi import Depends, Path, Request, Response

from opwire_app.api.dependencies import Body, CurrentJob, authorize
from opwire_app.api.routers.compute import answer
from opwire_app.api.routing import Router
from opwire_app.api.schemas.ops import OpRequest, model_of
from opwire_app.api.schemas.results import OpListing, OpSchema, Result
from opwire_ops.graph import registry
from opwire_ops.graph.op import Op

router = Router(prefix="/ops", tags=["ops"], dependencies=[Depends(authorize)])


@router.get("")
async def list_ops() -> OpListing:
    """Gives the schema of every op."""
    return OpListing(ops=[OpSchema(**op.schema) for op in registry.all_ops()])


@router.get("/{name}")
async def describe_op(name: Annotated[str, Path(examples=["gather_nd"])]) -> OpSchema:
    """Gives the schema of one op."""
    return OpSchema(**registry.find(name).schema)


def router_of_each_op() -> Router:
    """`POST /ops/<name>` for each op that is registered now, and one route more for the ops' other names."""
    each = Router(prefix="/ops")
    for op in registry.all_ops():
        _add_route(each, op)
    each.post("/{name}", tags=["exec"], include_in_schema=False)(run_op_by_synonym)
    return each


def _add_route(each: Router, op: type[Op]) -> None:
    summary, _, details = (inspect.getdoc(op) or op.op_name).partition("\n\n")
    body_of_op = Body(model_of(op.op_name), next((example.fields for example in op.examples), None))

    @each.post(
        f"/{op.op_name}",
        name=op.op_name,
        tags=[op.__module__.rpartition(".")[2]],
        summary=summary.replace("`", ""),
        description=details,
        response_model=Result,
    )
    async def run_op(request: Request, job: CurrentJob, body: Annotated[OpRequest, Depends(body_of_op)]) -> Response:
        return await answer(request, job, body.build)


async def run_op_by_synonym(name: str, request: Request, job: CurrentJob) -> Response:
    op = registry.find(name)
    job.op_name = op.op_name
    body = await Body(model_of(op.op_name))(request)
    return await answer(request, job, body.build)
