import asyncio
import threading
import time

import httpx
import pytest

import opwire
from opwire_app.server.app import create_app
from opwire_app.server.scheduler import Scheduler
from opwire_app.settings import Settings
from tests.support.servers import refusal


class Blocked:
    def __init__(self, gate, patience=60):
        self.gate, self.deadline = gate, time.monotonic() + patience

    def __call__(self):
        return self.gate.wait(60)


def test_the_queue_is_bounded_in_length_and_in_time(thread_count):
    async def scenario():
        scheduler, gate = Scheduler(Settings(threads=1, max_queue=1)), threading.Event()
        running = [asyncio.create_task(scheduler.run(Blocked(gate))) for _ in range(3)]
        await asyncio.sleep(0)
        with pytest.raises(opwire.DeadlineExceeded):
            await scheduler.run(Blocked(gate, patience=0.01))
        waiting = asyncio.create_task(scheduler.run(Blocked(gate)))
        await asyncio.sleep(0)
        with pytest.raises(opwire.Overloaded, match="max_queue"):
            await scheduler.run(Blocked(gate))
        gate.set()
        return await asyncio.gather(*running, waiting)

    assert asyncio.run(scenario()) == [True] * 4


def test_a_fault_of_ours_is_a_500_with_a_request_id_and_no_detail(monkeypatch, caplog, thread_count):
    monkeypatch.setattr(opwire.Neg, "_compute", lambda *_: {}["secret"])

    async def post():
        transport = httpx.ASGITransport(create_app(), raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport) as http:
            return await http.post("http://127.0.0.1/ops/neg", json={"x": 1})

    response = asyncio.run(post())
    assert refusal(response) == (500, "internal")
    assert "secret" not in response.text
    assert response.json()["error"].split()[-1] in caplog.text
