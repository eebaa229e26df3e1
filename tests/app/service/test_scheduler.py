import asyncio
import math
import threading
import time

import httpx
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import opwire
from opwire_app.main import create_app
from opwire_app.service.scheduler import Scheduler
from opwire_app.settings import Settings
from opwire_ops.core.deadline import A_WAIT, Deadline
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.store.store import Store
from tests.support.servers import refusal


class Busy:
    """A scheduler whose heavy lane is full until `gate` is set."""

    def __init__(self):
        self.scheduler, self.gate = Scheduler(Settings(threads=1, max_queue=1)), threading.Event()
        self.running = [self.start(self.block) for _ in range(3)]

    def block(self):
        return self.gate.wait(60)

    def start(self, job, work=math.inf, deadline=None, gone=None):
        return asyncio.create_task(self.scheduler.run(job, work, deadline or Deadline(60), Lease(Budget(0)), gone))

    async def __aenter__(self):
        await asyncio.sleep(0)
        return self

    async def __aexit__(self, *_):
        self.gate.set()
        assert all(await asyncio.gather(*self.running))


def test_the_queue_is_bounded_in_length_and_in_time(thread_count):
    async def scenario():
        async with Busy() as busy:
            with pytest.raises(opwire.DeadlineExceeded):
                await busy.start(busy.block, deadline=Deadline(0.01))
            busy.running.append(busy.start(busy.block))
            await asyncio.sleep(0)
            with pytest.raises(opwire.Overloaded, match="max_queue"):
                await busy.start(busy.block)

    asyncio.run(scenario())


def test_a_light_job_does_not_wait_for_heavy_ones(thread_count):
    async def scenario():
        async with Busy() as busy:
            assert "light" in await busy.start(lambda: threading.current_thread().name, A_WAIT)

    asyncio.run(scenario())


def test_jobs_that_wait_for_a_table_leave_the_other_lanes_free(tmp_path, thread_count):
    scheduler = Scheduler(Settings(threads=1))

    def write(store, work):
        def job():
            with store.transaction([], ["t"], deadline):
                return "written"

        deadline = Deadline(600)
        return asyncio.create_task(scheduler.run(job, work, deadline, Lease(Budget(0)), None))

    async def scenario(store):
        with store.transaction(["t"], [], Deadline()):
            waiting = [write(store, work) for work in (A_WAIT, math.inf) for _ in range(5)]
            await asyncio.sleep(0)
            for work in (A_WAIT, math.inf):
                assert await scheduler.run(lambda: "free", work, Deadline(30), Lease(Budget(0)), None) == "free"
        assert await asyncio.gather(*waiting) == ["written"] * 10

    with Store(tmp_path) as store:
        asyncio.run(scenario(store))


@pytest.mark.parametrize("shapes", [[(8000, 8000)] * 2, [(2000, 1, 16, 2000), (200, 2000, 16)]])
def test_a_deadline_ends_a_product_that_would_take_minutes(shapes, thread_count):
    product = opwire.Matmul(*(np.ones(shape, np.int8) for shape in shapes))
    running = Scheduler(Settings()).run(lambda: opwire.run(product), math.inf, Deadline(0.5), Lease(Budget(0)), None)
    with pytest.raises(opwire.DeadlineExceeded):
        asyncio.run(running)


def test_blas_has_no_threads_for_a_small_product_to_wait_on(thread_count):
    Scheduler(Settings(threads=4))
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} <= {1}


def test_a_job_moves_to_where_its_work_fits(thread_count):
    scheduler, deadline, lease, places = Scheduler(Settings()), Deadline(60), Lease(Budget(10)), []
    scheduler.ready = True

    def job():
        places.append(threading.current_thread().name.split("_")[0])
        lease.reserve(10, "a test")
        deadline.before_waiting()
        deadline.afford(2**40)

    asyncio.run(scheduler.run(job, 0, deadline, lease, None))
    assert places == ["MainThread", "opwire-light", "opwire-heavy"]


def test_work_is_dropped_when_its_client_goes(thread_count):
    async def scenario():
        async with Busy() as busy:
            gone, ran = asyncio.Event(), []
            queued = busy.start(lambda: ran.append(True), gone=gone.wait)
            await asyncio.sleep(0)
            gone.set()
            with pytest.raises(opwire.DeadlineExceeded, match="client has gone"):
                await queued
            assert (ran, busy.scheduler.waiting) == ([], 0)

            def until_stopped():
                while not busy.gate.wait(0.001):
                    deadline.check()

            deadline = Deadline(60)
            with pytest.raises(opwire.DeadlineExceeded, match="client has gone"):
                await busy.start(until_stopped, A_WAIT, deadline, gone.wait)

    asyncio.run(scenario())


def test_a_fault_of_ours_is_a_500_with_a_request_id_and_no_detail(monkeypatch, caplog, tmp_path, thread_count):
    monkeypatch.setattr(opwire.Neg, "_compute", lambda *_: {}["secret"])

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(Settings(store=tmp_path)))) as http:
            return await http.post("http://127.0.0.1/ops/neg", json={"x": 1})

    response = asyncio.run(post())
    assert refusal(response) == (500, "internal")
    assert "secret" not in response.text
    assert response.json()["error"].split()[-1] == response.headers["x-request-id"]
    assert response.headers["x-request-id"] in caplog.text
    assert "secret" in caplog.text


def test_a_backlog_starts_in_order_a_part_at_a_time_and_counts_as_waiting(thread_count):
    scheduler, turns, started = Scheduler(Settings(max_queue=500)), 0, []

    async def request(number):
        if not scheduler.pacer.may_start():
            await scheduler.pacer.start_later()
        started.append((number, turns))

    async def scenario():
        nonlocal turns
        running = asyncio.gather(*map(request, range(1000)))
        await asyncio.sleep(0)
        with pytest.raises(opwire.Overloaded, match="max_queue"):
            scheduler.admit(0)
        while not running.done():
            await asyncio.sleep(0)
            turns += 1
        scheduler.admit(0)

    asyncio.run(scenario())
    assert [number for number, _ in started] == list(range(1000))
    assert len({turn for _, turn in started}) > 10


@pytest.mark.parametrize("probe", ["/health/live", "/v2/health/live"])
def test_a_probe_overtakes_a_backlog(probe, tmp_path, thread_count):
    app, answered = create_app(Settings(store=tmp_path)), []

    async def get(http, path):
        assert (await http.get(f"http://127.0.0.1{path}")).status_code == 200
        answered.append(path)

    async def scenario():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            await asyncio.gather(*(get(http, path) for path in [*["/v2"] * 400, probe]))

    asyncio.run(scenario())
    assert answered.index(probe) < 100


def test_tiny_jobs_take_turns_with_the_loop_and_their_queue_is_bounded(thread_count):
    scheduler, turns, ran_in = Scheduler(Settings(max_queue=5)), 0, []
    scheduler.ready = True

    def job():
        time.sleep(0.01)
        ran_in.append(turns)
        if len(ran_in) == 3:
            raise opwire.NotFound("its own failure")

    async def scenario():
        nonlocal turns
        jobs = (scheduler.run(job, 0, Deadline(), Lease(Budget(0)), None) for _ in range(10))
        running = asyncio.gather(*jobs, return_exceptions=True)
        while not running.done():
            await asyncio.sleep(0)
            turns += 1
        return [getattr(outcome, "code", "ok") for outcome in running.result()]

    assert asyncio.run(scenario()) == ["ok", "ok", "not_found", "ok", "ok", "ok", "ok", *["overloaded"] * 3]
    assert len(set(ran_in)) == 7
