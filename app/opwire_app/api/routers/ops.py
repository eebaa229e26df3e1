"""The catalogue: each op's schema, and each op's own route."""

import inspect
from itertools import groupby
from typing import Annotated

from fastapi import Depends, Path, Request, Response
from starlette.routing import Match
from starlette.types import Scope

from opwire_app.api.dependencies import Body, CurrentJob, authorize
from opwire_app.api.routers.compute import answer
from opwire_app.api.routing import Router
from opwire_app.api.schemas.ops import OpRequest, model_of
from opwire_app.api.schemas.results import OpListing, OpSchema, Result
from opwire_ops.graph import registry
from opwire_ops.graph.op import Op

router = Router(prefix="/ops", tags=["ops"], dependencies=[Depends(authorize)])


@router.get("")
def list_ops() -> OpListing:
    """Gives the schema of every op."""
    return OpListing(ops=[OpSchema(**op.schema) for op in registry.all_ops()])


@router.get("/{name}")
async def describe_op(name: Annotated[str, Path(examples=["gather_nd"])]) -> OpSchema:
    """Gives the schema of one op."""
    return OpSchema(**registry.find(name).schema)


@router.post("/{name}", include_in_schema=False)
async def run_op_by_synonym(name: str, request: Request, job: CurrentJob) -> Response:
    """Runs an op by any name that has no route of its own."""
    op = registry.find(name)
    job.op_name = op.op_name
    body = await Body(model_of(op.op_name))(request)
    return await answer(request, job, body.build)


class _FamilyRouter(Router):
    """The routes of one family of ops. FastAPI tries routes one by one, so a router says at once if it has no match."""

    def __init__(self, ops: list[type[Op]]) -> None:
        super().__init__(prefix="/ops")
        self._names = {op.op_name for op in ops}
        for op in ops:
            _add_route(self, op)

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(scope) if scope["path"].rpartition("/")[2] in self._names else (Match.NONE, {})


def routers_of_families() -> list[Router]:
    """`POST /ops/<name>` for each op that is registered now."""
    by_family = groupby(sorted(registry.all_ops(), key=_family), _family)
    return [_FamilyRouter(list(ops)) for _, ops in by_family]


def _family(op: type[Op]) -> str:
    return str(op.schema["family"])


def _add_route(each: Router, op: type[Op]) -> None:
    summary, _, details = (inspect.getdoc(op) or op.op_name).partition("\n\n")
    body_of_op = Body(model_of(op.op_name), next((example.fields for example in op.examples), None))

    @each.post(
        f"/{op.op_name}",
        name=op.op_name,
        tags=[_family(op)],
        summary=summary.replace("`", ""),
        description=details,
        response_model=Result,
    )
    async def run_op(request: Request, job: CurrentJob, body: Annotated[OpRequest, Depends(body_of_op)]) -> Response:
        return await answer(request, job, body.build)
