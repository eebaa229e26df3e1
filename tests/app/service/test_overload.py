"""A short, seeded overload, and the parts that keep a server within bounds under one. The soak has the timings."""

import asyncio
import socket
import sys
import time
import tracemalloc
from contextlib import ExitStack, suppress

import pytest

from benchmarks.overload_clients import RIGHT, Clients
from benchmarks.overload_mix import MIB, mix
from opwire_app.api import transfer
from opwire_app.api.loop import Loop
from opwire_app.service.scheduler import Scheduler
from opwire_app.settings import Settings
from opwire_ops.core.deadline import Deadline, give_way
from opwire_ops.core.errors import DeadlineExceeded, ShapeMismatch
from opwire_ops.core.machine import allow_many_open_files
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.values import Allowance
from tests.support.servers import Server, eventually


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


def test_an_upload_that_stalls_ends_long_before_the_timeout(monkeypatch):
    monkeypatch.setattr(transfer, "_STALL", 0)

    async def upload(length):
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": b"ab", "more_body": True})
        await transfer.Incoming(messages.get, length, timeout=3).whole(lambda _: None, arrived=False)

    for length in (b"10", None):
        with pytest.raises(DeadlineExceeded, match=r"stalled: no more of it arrived for 0\.5 s"):
            asyncio.run(upload(length))


def test_a_slow_loop_accepts_all_the_connections_that_wait():
    accepted, turns = [], 0

    class Noting(asyncio.Protocol):
        def connection_made(self, transport):
            accepted.append(transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
            transport.close()

    async def serve():
        nonlocal turns
        async with await asyncio.get_running_loop().create_server(Noting, "127.0.0.1", 0, backlog=100) as server:
            with ExitStack() as stack:
                for _ in range(60):
                    stack.enter_context(socket.create_connection(server.sockets[0].getsockname()))
                while len(accepted) < 60:
                    time.sleep(0.02)
                    await asyncio.sleep(0)
                    turns += 1

    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(serve())
    assert turns < 20
    assert all(accepted)


def test_a_thread_that_gives_way_lets_the_loop_turn_each_time():
    turns = 0

    def job():
        for _ in range(50):
            give_way()

    async def run():
        nonlocal turns
        running = asyncio.create_task(Scheduler(Settings()).run(job, 2**30, Deadline(), Lease(Budget(1)), None))
        while not running.done():
            time.sleep(0.001)
            await asyncio.sleep(0)
            turns += 1

    asyncio.run(run())
    assert turns >= 25


class Watched(Lease):
    most = 0

    def reserve(self, size, purpose):
        super().reserve(size, purpose)
        self.most = max(self.most, self.held)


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
