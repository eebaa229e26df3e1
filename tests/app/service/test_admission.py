"""Who is refused, who waits, and for whom. The application runs in this process, where an op can be held up at will."""

import asyncio
import gc
import gzip
import threading
import time
import weakref
from contextlib import asynccontextmanager

import httpx
import msgpack
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import opwire
from opwire_app import Settings, create_app
from opwire_app.service.admission import Queue
from opwire_app.service.jobs import Job
from opwire_ops.core.deadline import Deadline
from opwire_ops.kernels import jit
from opwire_ops.store.locks import Locks
from tests.support.servers import MSGPACK, packed, refusal

HEAVY = {"start": 0, "limit": 10**6}  # for `range`, which the tests hold up
LIGHT = {"start": 0, "limit": 10**4}
THREADS = 3  # in each pool


class App:
    """An application with one kernel thread, in which `range` waits until `gate` is set."""

    def __init__(self, http, service, gate):
        self.http, self.service, self.gate, self.running = http, service, gate, []

    def post(self, op, body):
        return self.http.post(f"/ops/{op}", content=msgpack.packb(body), headers={"content-type": MSGPACK})

    async def start(self, count, op, body, queue):
        """Sends requests, one by one, and waits until they are all in that queue."""
        for _ in range(count):
            expected = queue.length + 1
            self.running.append(asyncio.create_task(self.post(op, body)))
            await until(lambda: queue.length == expected and not self.service.admission.compiler.length)  # noqa: B023

    async def statuses(self):
        self.gate.set()
        return [response.status_code for response in await asyncio.gather(*self.running)]


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.002)


@pytest.fixture
def serving(tmp_path, monkeypatch, thread_count):
    @asynccontextmanager
    async def serve(**settings):
        app, gate = create_app(Settings(store=tmp_path, threads=1, **settings)), threading.Event()
        service = app.state.service
        service.start()
        service.warmed_up.result(300)
        monkeypatch.setattr(opwire.Range, "_compute", lambda *_: [np.array([gate.wait(120)], np.int64)])
        try:
            async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as http:
                yield App(http, service, gate)
        finally:
            gate.set()

    return serve


pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(("body", "pool"), [(LIGHT, "light"), (HEAVY, "heavy")])
async def test_a_full_queue_refuses_the_newcomer_and_none_that_wait_and_never_a_probe(serving, body, pool):
    async with serving(max_queue=2) as app:
        await app.start(THREADS + 2, "range", body, getattr(app.service.admission, pool))
        refused = await app.post("range", body)
        assert (*refusal(refused), refused.headers["retry-after"]) == (503, "overloaded", "1")
        assert "max_queue" in refused.json()["error"]
        assert (await app.http.get("/health/live")).is_success
        assert "\nopwire_queue_depth 2.0\n" in (await app.http.get("/metrics")).text
        assert await app.statuses() == [200] * (THREADS + 2)


async def test_a_wait_in_the_queue_ends_at_the_timeout(serving):
    async with serving(timeout=1) as app:
        await app.start(THREADS, "range", HEAVY, app.service.admission.heavy)
        assert refusal(await app.post("range", HEAVY)) == (504, "deadline_exceeded")
        await app.statuses()


def test_a_queue_is_full_once_its_wait_would_be_long():
    queue = Queue(1, max_waiting=1000, max_seconds=0.1)
    for _ in range(20):
        with queue.place():
            time.sleep(0.01)
    queue.require_room()
    queue.length = 100
    with pytest.raises(opwire.Overloaded, match="99 request"):
        queue.require_room()


async def test_a_probe_overtakes_a_backlog(serving):
    answered = []

    async def get(path):
        await app.http.get(path)
        answered.append(path)

    async with serving() as app:
        await asyncio.gather(*map(get, [*["/v2"] * 400, "/health/live"]))
    assert answered.index("/health/live") < 100


async def test_small_requests_do_not_wait_for_heavy_ones_whatever_inference_leaves_open(serving):
    async with serving() as app:
        await app.http.put("/tensors/large", json=[0.0] * 10**6)
        await app.start(THREADS + 1, "range", HEAVY, app.service.admission.heavy)
        for op, body in {
            "neg": {"x": [1]},
            "unique": {"x": [1, 2, 1]},
            "shape_of": {"x": {"ref": "large"}},
            "gather": {"data": {"ref": "large"}, "indices": [5]},
        }.items():
            assert (await app.post(op, body)).status_code == 200
        assert app.service.admission.heavy.length == THREADS + 1
        await app.statuses()


async def test_bodies_that_wait_leave_memory_for_the_requests_that_run(serving):
    body = {"x": packed(np.ones(2**20, np.int8))}  # 1 MiB in, and as much out, which is heavy work
    async with serving(max_memory_bytes=48 * 2**20) as app:
        await app.start(THREADS, "range", HEAVY, app.service.admission.heavy)
        waiting = [asyncio.create_task(app.post("neg", body)) for _ in range(40)]
        await until(lambda: sum(task.done() for task in waiting) + app.service.admission.heavy.waiting == 40)
        admitted = [task for task in waiting if not task.done()]
        assert 8 <= len(admitted) <= 13
        assert (await app.post("neg", {"x": [1]})).status_code == 200
        gzipped = {"content-type": MSGPACK, "content-encoding": "gzip"}
        refused = await app.http.post("/ops/neg", content=gzip.compress(msgpack.packb(body)), headers=gzipped)
        assert refusal(refused) == (503, "overloaded")
        await app.statuses()
        assert {response.status_code for response in await asyncio.gather(*admitted)} == {200}


async def test_waiting_for_a_table_holds_no_thread_and_no_other_table(serving):
    async with serving() as app:
        for name in "ab":
            await app.http.put(f"/tensors/{name}", json=[0.0])
        update = {"data": {"ref": "b"}, "indices": [0], "updates": [1], "into": "b"}
        with app.service.store.transaction([], ["a"], Deadline()):
            waiters = app.service.admission.for_locks
            await app.start(40, "neg", {"x": {"ref": "a"}}, waiters)
            await app.start(1, "add", {"x": {"ref": "a"}, "y": {"ref": "b"}}, waiters)
            app.running.append(asyncio.create_task(app.http.get("/backup")))
            await until(lambda: waiters.length == 42)
            assert (await app.post("scatter_add", update)).status_code == 200
            assert (await app.http.get("/tensors/b")).json()["data"] == [1]
            assert waiters.length == 42
        assert await app.statuses() == [200] * 42


async def test_heavy_readers_that_were_waiting_for_a_table_hold_up_no_other_table(serving):
    async with serving() as app:
        await app.http.put("/tensors/a", json=10**6)
        await app.http.put("/tensors/b", json=[0.0])
        graph = {
            "inputs": {"a": {"ref": "a"}, "start": 0, "limit": 10**6},
            "nodes": [{"name": "y", "op": {"name": "range"}, "inputs": ["start", "limit"]}],
            "outputs": ["y", "a"],
        }
        with app.service.store.transaction([], ["a"], Deadline()):
            app.running += [asyncio.create_task(app.http.post("/graph", json=graph)) for _ in range(40)]
            await until(lambda: app.service.admission.for_locks.length == 40)
        await until(lambda: not app.service.admission.for_locks.length)
        update = {"data": {"ref": "b"}, "indices": [0], "updates": [1], "into": "b"}
        assert (await app.post("scatter_add", update)).status_code == 200
        assert await app.statuses() == [200] * 40


async def test_many_writers_of_one_table_all_get_their_turns(serving):
    async def write():
        update = {"data": {"ref": "t"}, "indices": [0], "updates": [1], "into": "t"}
        return {(await app.post("scatter_add", update)).status_code for _ in range(25)}

    async with serving(timeout=30) as app:
        await app.http.put("/tensors/t", json=[0.0])
        assert await asyncio.gather(*(write() for _ in range(16))) == [{200}] * 16
        assert (await app.http.get("/tensors/t")).json()["data"] == [400]


async def test_a_table_that_is_replaced_during_the_wait_is_planned_for_again(serving):
    async with serving() as app:
        await app.http.put("/tensors/t", json=[1.0])
        with app.service.store.transaction([], ["t"], Deadline()) as transaction:
            await app.start(1, "zeros_like", {"x": {"ref": "t"}}, app.service.admission.for_locks)
            await app.start(1, "gather_nd", {"data": {"ref": "t"}, "indices": [1, 2]}, app.service.admission.for_locks)
            transaction.write({"t": np.ones((2, 3))})
        assert [msgpack.unpackb((await task).content)["shapes"] for task in app.running] == [[[2, 3]], [[]]]


@pytest.mark.parametrize("dtype", ["bfloat16", "int16"])
async def test_a_kernel_compiles_before_any_lock_is_taken(serving, monkeypatch, dtype):
    events, compile_variant, try_acquire = [], jit.kernel._compile, Locks.try_acquire
    async with serving() as app:
        await app.http.put("/tensors/t", json={"dtype": dtype, "data": [[0, 0]]})
        monkeypatch.setattr(jit.kernel, "_compile", lambda *given: events.append("compile") or compile_variant(*given))
        monkeypatch.setattr(Locks, "try_acquire", lambda locks: events.append("lock") or try_acquire(locks))
        body = {"data": {"ref": "t"}, "indices": [0], "updates": [[1, 2]], "into": "t"}
        assert (await app.post("scatter_add", body)).status_code == 200
    assert "compile" not in events[events.index("lock") :]


async def test_a_cancelled_request_keeps_its_memory_until_its_thread_is_done(serving):
    async with serving(max_queue=1) as app:
        heavy = app.service.admission.heavy
        await app.start(THREADS + 1, "range", HEAVY, heavy)
        await until(lambda: app.service.budget.used >= THREADS * 8 * 10**6)
        for _ in range(3):
            for task in app.running:
                task.cancel()
            await asyncio.sleep(0.01)
        assert heavy.length == THREADS  # the one that had not started is gone
        assert app.service.budget.used >= THREADS * 8 * 10**6
        app.gate.set()
        await asyncio.wait(app.running)
        assert (heavy.length, app.service.budget.used) == (0, 0)
        assert f'{{code="deadline_exceeded",op="range"}} {THREADS + 1}.0' in (await app.http.get("/metrics")).text


async def test_a_request_is_freed_without_a_garbage_collection(serving, monkeypatch):
    alive, close = weakref.WeakSet(), Job.close
    monkeypatch.setattr(Job, "close", lambda job: alive.add(job) or close(job))
    async with serving(max_queue=1) as app:
        gc.disable()
        try:
            await app.start(THREADS + 1, "range", HEAVY, app.service.admission.heavy)
            assert refusal(await app.post("range", HEAVY)) == (503, "overloaded")
            await app.statuses()
            for body, status in [
                ({"x": [1.0]}, 200),
                ({"x": [1.0], "into": "t"}, 200),
                ({"x": {"ref": "absent"}}, 404),
                ({"typo": 1}, 422),
                ({"x": [1.0] * 10**4, "backend": "typo"}, 422),
            ]:
                assert (await app.post("neg", body)).status_code == status
                await asyncio.sleep(0.05)
                assert not alive, body
        finally:
            gc.enable()


@pytest.mark.parametrize("shapes", [[(8000, 8000)] * 2, [(2000, 1, 16, 2000), (200, 2000, 16)]])
async def test_a_deadline_ends_a_product_that_would_take_minutes(serving, shapes):
    x, y = (packed(np.ones(shape, np.int8)) for shape in shapes)
    async with serving(timeout=1, max_memory_bytes=2**34) as app:
        assert refusal(await app.post("matmul", {"x": x, "y": y})) == (504, "deadline_exceeded")


async def test_blas_has_no_threads_for_a_small_product_to_wait_on(serving):
    async with serving():
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} <= {1}


async def test_a_fault_of_ours_is_a_500_with_a_request_id_and_no_detail(serving, monkeypatch, caplog):
    async with serving() as app:
        monkeypatch.setattr(opwire.Neg, "_compute", lambda *_: {}["secret"])
        response = await app.post("neg", {"x": 1})
    assert refusal(response) == (500, "internal")
    assert "secret" not in response.text
    assert response.json()["error"].split()[-1] == response.headers["x-request-id"]
    assert response.headers["x-request-id"] in caplog.text
    assert "secret" in caplog.text
