"""Running, inferring and describing ops."""

from collections.abc import Callable
from functools import partial

from opwire_app.server import jobs
from opwire_app.server.call import Call, route, work_of
from opwire_app.server.media import ENCODERS, reply_type, request_type
from opwire_app.server.repeats import Repeats
from opwire_ops import registry
from opwire_ops.memory import Lease
from opwire_ops.store.graphs import SavedGraph
from opwire_ops.wire.graphs import read_graph, read_infer, read_run
from opwire_ops.wire.requests import Fields, Request, read_exec, read_op
from opwire_ops.wire.writing import MSGPACK, Piece, json_bound, to_json, to_msgpack


async def _receive(call: Call) -> tuple[memoryview, str, str]:
    """The body, its media type, and the reply's."""
    media = request_type(call.header(b"content-type"), call.header(b"content-encoding"))
    return await call.body(media), media, reply_type(call.header(b"accept"), media)


async def answer(call: Call, job: Callable[[Fields, str], list[Piece]]) -> None:
    """Reply with what `job` makes of the body's fields and the reply's media type."""
    body, media, wanted = await _receive(call)
    await call.reply(await call.run(lambda: job(call.fields(body, media), wanted), work_of(len(body))), wanted)


async def run(call: Call, read: Callable[..., Request], subject: Callable[[], object] | None = None) -> None:
    """`read` takes the body's fields, after the op or the saved graph that `subject` finds, if there is one."""
    body, media, wanted = await _receive(call)

    def work() -> list[Piece]:
        about = (subject(),) if subject else ()
        repeats: Repeats[jobs.Job] = call.service.repeats
        job, data = repeats.get((read, media, *about), body, lambda: read(*about, call.fields(body, media)), jobs.Job)
        return job.run(call, partial(_encode, wanted, call.lease), data)

    await call.reply(await call.run(work, work_of(len(body))), wanted)


def _encode(media: str, lease: Lease, result: jobs.Result) -> list[Piece]:
    rest = {"shapes": result.shapes, "dtypes": result.dtypes, "backend": result.backend}
    if result.names is not None:
        rest["names"] = result.names
    if media == MSGPACK:
        return to_msgpack("outputs", result.outputs, rest)
    lease.reserve(sum(map(json_bound, result.outputs)), "the reply as JSON (msgpack needs none)")
    return to_json("outputs", result.outputs, rest)


async def _run_op(call: Call, name: str) -> None:
    op = registry.find(name)
    call.label = op.op_name
    await run(call, read_op, lambda: op)


async def _run_saved(call: Call, name: str) -> None:
    await run(call, _read_run, lambda: call.service.store.graphs.get(name, call.deadline))


def _read_run(saved: SavedGraph, body: Fields) -> Request:
    return read_run(saved.request, saved.inputs, body)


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
    route("POST", "/graphs/{name:path}/run", _run_saved, "graph"),
    route("POST", "/infer", _infer, "infer"),
    route("GET", "/ops", _catalogue, "ops"),
    route("GET", "/ops/{name}", _schema, "ops"),
]
