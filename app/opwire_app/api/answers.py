"""From a JSON or msgpack body to its reply, for all the routes that take one."""

from collections.abc import Callable
from functools import partial

from opwire_app.api.call import Call, work_of
from opwire_app.api.media import reply_type, request_type
from opwire_app.service.jobs import Result
from opwire_ops.core.memory import Lease
from opwire_ops.wire.requests import Fields, Request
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
        job, data = call.service.repeats.job(
            (read, media, *about), body, lambda: read(*about, call.fields(body, media))
        )
        return job.run(call, partial(_encode, wanted, call.lease), data)

    await call.reply(await call.run(work, work_of(len(body))), wanted)


def _encode(media: str, lease: Lease, result: Result) -> list[Piece]:
    rest = {"shapes": result.shapes, "dtypes": result.dtypes, "backend": result.backend}
    if result.names is not None:
        rest["names"] = result.names
    if media == MSGPACK:
        return to_msgpack("outputs", result.outputs, rest)
    lease.reserve(sum(map(json_bound, result.outputs)), "the reply as JSON (msgpack needs none)")
    return to_json("outputs", result.outputs, rest)
