"""Running, inferring and describing ops."""

from functools import partial

from opwire_app.api.answers import answer, run
from opwire_app.api.call import Call, route
from opwire_app.api.media import ENCODERS
from opwire_app.service import jobs
from opwire_ops.graph import registry
from opwire_ops.wire.graphs import read_graph, read_infer
from opwire_ops.wire.requests import Fields, read_exec, read_op
from opwire_ops.wire.writing import Piece


async def _run_op(call: Call, name: str) -> None:
    op = registry.find(name)
    call.label = op.op_name
    await run(call, read_op, lambda: op)


async def _infer(call: Call) -> None:
    def job(fields: Fields, media: str) -> list[Piece]:
        request = read_infer(fields)
        specs = jobs.infer(call, request.graph, request.into)
        inferred = {"shapes": [x.shape for x in specs], "dtypes": [x.dtype for x in specs]}
        return [ENCODERS[media](inferred if request.names is None else inferred | {"names": request.names})]

    await answer(call, job)


async def _catalogue(call: Call) -> None:
    await call.reply_with({"ops": [op.schema for op in registry.all_ops()]})


async def _schema(call: Call, name: str) -> None:
    await call.reply_with(registry.find(name).schema)


ROUTES = [
    route("POST", "/exec", partial(run, read=read_exec), "exec"),
    route("POST", "/graph", partial(run, read=read_graph), "graph"),
    route("POST", "/ops/{name}", _run_op, "exec"),
    route("POST", "/infer", _infer, "infer"),
    route("GET", "/ops", _catalogue, "ops"),
    route("GET", "/ops/{name}", _schema, "ops"),
]
