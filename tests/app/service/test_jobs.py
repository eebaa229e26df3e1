import asyncio
import gc
import weakref

import msgpack
import numpy as np
import pytest

from opwire_app.api.bodies import BodyReader
from opwire_app.main import create_app
from opwire_app.settings import Settings
from tests.support.servers import MSGPACK, packed

MANY = np.zeros(400_000, np.int32)


async def post(app, path, body):
    """The status of one request, made with no client that could hold on to anything."""
    messages, sent = [{"type": "http.request", "body": body}], []
    headers = [(b"content-type", MSGPACK.encode()), (b"content-length", b"%d" % len(body))]

    async def receive():
        return messages.pop() if messages else await asyncio.Future()

    async def send(message):
        sent.append(message.get("status"))

    await app(
        {
            "type": "http",
            "http_version": "1.1",
            "method": "POST",
            "path": path,
            "query_string": b"",
            "headers": headers,
        },
        receive,
        send,
    )
    return sent[0]


@pytest.mark.parametrize(
    ("ids", "status"),
    [([[0], [0]], 200), ([[0], []], 422), (packed(MANY), 200), (packed(MANY + 9), 422), ({"dtype": "?"}, 422)],
    ids=range(5),
)
def test_a_body_is_freed_without_the_cycle_collector(ids, status, tmp_path, monkeypatch, thread_count):
    """Its lease ends with its request, so a reference cycle would let bodies pile up past the memory limit."""
    request = {
        "inputs": {"table": packed(np.ones(3)), "ids": ids},
        "nodes": [{"name": "rows", "op": {"name": "gather"}, "inputs": ["table", "ids"]}],
        "grad": {"of": "rows", "wrt": ["table"]},
        "outputs": ["rows"],
    }
    app, bodies, whole = create_app(Settings(store=tmp_path, threads=3)), [], BodyReader.read

    async def noting_the_body(*args):
        body = await whole(*args)
        bodies.append(weakref.ref(body.obj))
        return body

    async def scenario():
        await post(app, "/graph", msgpack.packb(request))  # a compile leaves cycles of Numba's own
        monkeypatch.setattr(BodyReader, "read", noting_the_body)
        gc.disable()
        assert [await post(app, "/graph", msgpack.packb(request)) for _ in range(5)] == [status] * 5
        for _ in range(1000):  # the job's thread may not have returned yet
            if all(body() is None for body in bodies):
                return
            await asyncio.sleep(0.01)
        pytest.fail("a body is still alive")

    try:
        asyncio.run(scenario())
    finally:
        gc.enable()
    assert len(bodies) == 5
