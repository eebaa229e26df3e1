"""A short, seeded overload, and the parts that keep a server within bounds under one. The soak has the timings."""

import asyncio
import json
import socket
import sys
import tracemalloc
from contextlib import ExitStack, suppress

import httpx
import pytest

from benchmarks.overload_clients import RIGHT, Clients
from benchmarks.overload_mix import MIB, mix
from opwire_app import Settings, create_app
from opwire_app.api import bodies
from opwire_ops.core.errors import ShapeMismatch
from opwire_ops.core.machine import allow_many_open_files
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.values import Allowance
from tests.support.servers import JSON, Server, eventually


@pytest.mark.slow
def test_a_burst_gets_right_answers_or_proper_refusals_and_leaves_nothing_reserved():
    allow_many_open_files()
    kinds = mix(largest=2 * MIB)
    with Server("--max-memory-bytes", "8MiB", "--max-queue", "4", "--timeout", "4") as server:
        clients = Clients(server, kinds, seed=0, reuse=False)

        async def burst():
            stalled = asyncio.create_task(clients.request(kinds[0], "stalls"))  # first, so that it is let in
            await asyncio.to_thread(eventually, lambda: not server.reserves_nothing())
            await asyncio.gather(stalled, clients.offer(requests=800, rate=10**6))

        asyncio.run(burst())
        clients.finish()
        assert not clients.wrong
        assert {RIGHT, "503 overloaded", "504 deadline_exceeded"} <= {outcome for _, _, outcome in clients.outcomes}
        eventually(server.reserves_nothing)
        assert "Traceback" not in server.log


def test_an_upload_that_stalls_ends_long_before_the_timeout(monkeypatch, tmp_path, thread_count):
    monkeypatch.setattr(bodies, "_STALL_SECONDS", 0)
    transport = httpx.ASGITransport(create_app(Settings(store=tmp_path, timeout=3)))

    async def stalling():
        yield b"{"
        await asyncio.Future()

    async def upload(headers):
        async with httpx.AsyncClient(transport=transport, headers={"content-type": JSON}) as http:
            return await http.post("http://127.0.0.1/exec", content=stalling(), headers=headers)

    for headers in ({"content-length": "10"}, {}):
        assert "stalled: no more of it arrived for 0.5 s" in asyncio.run(upload(headers)).json()["error"]


@pytest.mark.slow
@pytest.mark.parametrize(("names", "waiting"), [("abcde", 2), ("aaaaa", 4)], ids=["for_threads", "for_a_lock"])
def test_work_is_dropped_when_its_client_goes(names, waiting):
    with Server("--threads", 1, "--timeout", 600, until="live") as server:
        with ExitStack() as stack:
            for name in names:
                slow = json.dumps({"a": [[2.0]] * 3000, "b": 3, "x": [0.5] * 30_000, "into": name})  # 90M results
                head = f"POST /ops/betainc HTTP/1.1\r\ncontent-type: {JSON}\r\ncontent-length: {len(slow)}\r\n\r\n"
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                connection.sendall((head + slow).encode())
            eventually(lambda: f"\nopwire_queue_depth {waiting}.0\n" in server.http.get("/metrics").text)
        eventually(lambda: server.log.count("deadline_exceeded") == len(names))
        assert server.reserves_nothing()
        assert server.http.get("/tensors").json() == {"tensors": []}


class Watched(Lease):
    most = 0

    def reserve(self, size, purpose):
        super().reserve(size, purpose)
        self.most = max(self.most, self.held)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("item", "last"),
    [(b"1.2345678901234567", b"1"), (b"1", b"1"), (b"NaN", b"1"), (b"[[[1]]]", b"[[[1]]]"), (b"[]", b"[1]")],
)
def test_reading_json_takes_no_more_memory_than_it_reserves(item, last):
    body = memoryview(b"[" + (item + b",") * (4 * MIB // (len(item) + 1)) + last + b"]")
    lease = Watched(Budget(sys.maxsize))
    tracemalloc.start()
    try:
        with suppress(ShapeMismatch):
            JsonValue.root(body, Allowance(sys.maxsize, lease)).numbers()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < lease.most + 2 * MIB  # for the Python objects of one block
