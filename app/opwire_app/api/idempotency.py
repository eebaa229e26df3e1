"""`Idempotency-Key`: a write that is sent again is not made again.

A repeat runs like any request, until its commit finds the key, or until it fails because the first try has changed
the store. Either way it ends in an error, and only then is the first try's receipt looked up.
"""

import re
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from fastapi import Request, Response
from starlette.types import Message

from opwire_app.api.bodies import discard
from opwire_app.api.errors import route_path
from opwire_app.api.responses import NegotiatedResponse
from opwire_app.service.attempts import Attempt, Note
from opwire_app.service.jobs import Job
from opwire_ops.core.errors import (
    AlreadyApplied,
    DeadlineExceeded,
    InvalidArgument,
    OpwireError,
    Overloaded,
    Unauthorized,
    show,
)
from opwire_ops.store.receipts import SECONDS

HONOURED = (b"opwire-idempotency", b"%d" % SECONDS)  # a header of every reply

_REPLAYED = {"Idempotent-Replayed": "true"}

_is_key = re.compile(r"[ -~]{1,255}").fullmatch


async def at_most_once(request: Request, handle: Callable[[Request], Awaitable[Response]], status: int) -> Response:
    """The reply of `handle`, or the first reply again if the request is a repeat. `status` is that of a success."""
    if (key := request.headers.get("idempotency-key")) is None or request.method in ("GET", "HEAD"):
        return await handle(request)
    if not _is_key(key):
        raise InvalidArgument(f"Idempotency-Key is {show(key)}, expected 1 to 255 printable ASCII characters")
    state = request.state.opwire
    job: Job = state.job
    target = f"{request.method} {route_path(request)!a} {request.scope['query_string']!a}"
    job.attempt = attempt = Attempt(key, target.encode())

    async def receive() -> Message:
        message = await request.receive()
        attempt.add_to_body(message.get("body", b""))
        state.body_is_read |= message["type"] == "http.request" and not message.get("more_body")
        return message

    watched = Request(request.scope, receive)
    try:
        response = await handle(watched)
        response.headers.update(_REPLAYED if attempt.is_repeat else {})
        return response
    except (Unauthorized, Overloaded, DeadlineExceeded):
        raise
    except OpwireError:
        may_write = not (job.why_read_only or job.store.read_only)
        if not (may_write and (note := await job.on_disk(partial(job.store.note_of, key, job.deadline)))):
            raise
    if not state.body_is_read:
        await discard(watched)
    return _first_reply(attempt, note, status, body_is_read=state.body_is_read)


def _first_reply(attempt: Attempt, note: bytes, status: int, *, body_is_read: bool) -> Response:
    first = msgspec.msgpack.decode(note, type=Note)
    attempt.require_same(first, compare_bodies=body_is_read)
    if not first.has_reply:
        raise AlreadyApplied(
            f"the write with Idempotency-Key {show(attempt.key)} has been made, once; the outputs that it returned "
            "were not kept"
        )
    if first.reply is None:
        return Response(status_code=status, headers=_REPLAYED)
    return NegotiatedResponse(first.reply, status, _REPLAYED)
