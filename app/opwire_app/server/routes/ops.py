"""Running, inferring and describing ops."""

from collections.abc import Callable
from functools import partial

from opwire_app.server import jobs
from opwire_app.server.call import Call, route
from opwire_app.server.media import ENCODERS, reply_type, request_type
from opwire_ops import registry
from opwire_ops.errors import within
from opwire_ops.memory import Lease
from opwire_ops.wire.graphs import read_graph, read_infer
from opwire_ops.wire.requests import Fields, Request, read_exec, read_op
from opwire_ops.wire.writing import MSGPACK, Piece, json_bound, to_json, to_msgpack


async def answer(call: Call, job: Callable[[Fields, str], list[Piece]]) -> None:
    """Reply with what `job` makes of the body's fields and the reply's media type."""
    media = request_type(call.header(b"content-type"), call.header(b"content-encoding"))
    wanted = reply_type(call.header(b"accept"), media)
    body = await call.body(media)

    def decode_and_run() -> list[Piece]:
        with within("the body"):
            fields = call.decode(body, media).entries()
        return job(fields, wanted)

    await call.reply(await call.run(decode_and_run, 2 * len(body)), wanted)


async def run(call: Call, read: Callable[[Fields], Request]) -> None:
    await answer(call, lambda fields, media: jobs.compute(call, read(fields), partial(_encode, media, call.lease)))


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
    await run(call, partial(read_op, op))


async def _infer(call: Call) -> None:
    def job(fields: Fields, media: str) -> list[Piece]:
        request = read_infer(fields)
        specs = jobs.infer(call, request.graph)
        inferred = {"shapes": [x.shape for x in specs], "dtypes": [x.dtype for x in specs]}
        return [ENCODERS[media](inferred if request.names is None else inferred | {"names": request.names})]

    await answer(call, job)


async def _catalogue(call: Call) -> None:
    await call.reply_with({"ops": [op.schema for op in registry.all_ops()]})


async def _schema(call: Call, name: str) -> None:
    await call.reply_with(registry.find(name).schema)


ROUTES = [
    route("POST", "/graph", partial(run, read=read_graph), "graph"),
    route("POST", "/exec", partial(run, read=read_exec), "exec"),
    route("POST", "/ops/{name}", _run_op, "exec"),
    route("POST", "/infer", _infer, "infer"),
    route("GET", "/ops", _catalogue, "ops"),
    route("GET", "/ops/{name}", _schema, "ops"),
]
