"""Saved graphs."""

import math
from functools import partial

from opwire_app.api.answers import answer, run
from opwire_app.api.call import Call, route
from opwire_app.api.media import ENCODERS, reply_type
from opwire_app.service import jobs
from opwire_ops.core.deadline import A_WAIT
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.names import check_stored_name
from opwire_ops.graph import registry
from opwire_ops.store.graphs import SavedGraph
from opwire_ops.store.layout import GRAPH
from opwire_ops.wire.graphs import read_graph_text, read_run
from opwire_ops.wire.requests import Fields, Request
from opwire_ops.wire.writing import JSON, MSGPACK, Piece, json_bound, to_json, to_msgpack


async def _run(call: Call, name: str) -> None:
    await run(call, _read_run, lambda: call.service.store.graphs.get(name, call.deadline))


def _read_run(saved: SavedGraph, body: Fields) -> Request:
    return read_run(saved.request, saved.inputs, body)


async def _put(call: Call, name: str) -> None:
    if registry.has(check_stored_name(name)):
        raise InvalidArgument(f"a graph cannot be named {show(name)}, since an op is, and both are models under /v2")

    def job(fields: Fields, media: str) -> list[Piece]:
        call.deadline.afford(A_WAIT)
        saved = SavedGraph.of(read_graph_text(fields, specs=True))
        jobs.infer(call, saved.request.graph, saved.request.into)
        call.service.store.put(GRAPH, name, saved.file_contents(), call.deadline)
        return [ENCODERS[media](saved.summary(name))]

    await answer(call, job)


async def _get(call: Call, name: str) -> None:
    media = reply_type(call.header(b"accept"), JSON)

    def job() -> list[Piece]:
        text = call.service.store.graphs.get(name, call.deadline).text
        if media == JSON:
            call.lease.reserve(sum(map(json_bound, text.inputs.values())), "the graph as JSON")
        return (to_msgpack if media == MSGPACK else to_json)("inputs", text.inputs, text.without_inputs())

    await call.reply(await call.run(job, math.inf), media)


async def _delete(call: Call, name: str) -> None:
    await call.run(lambda: call.service.store.remove(GRAPH, name, call.deadline))
    await call.reply([], None, 204)


async def _list(call: Call) -> None:
    listing = partial(call.service.store.listing, GRAPH, lambda name, saved: saved.summary(name))
    await call.reply_with({"graphs": await call.run(listing)})


# A name takes the rest of the path, so that one with a slash is refused as a name.
ROUTES = [
    route("POST", "/graphs/{name:path}/run", _run, "graph"),
    route("PUT", "/graphs/{name:path}", _put, "graphs"),
    route("GET", "/graphs/{name:path}", _get, "graphs"),
    route("DELETE", "/graphs/{name:path}", _delete, "graphs"),
    route("GET", "/graphs", _list, "graphs"),
]
