"""One client across forks, copies, event loops and cancellations."""

import asyncio
import copy
import cProfile
import multiprocessing
import pickle
import pstats
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import opwire as ow
from opwire import _sessions, _transport
from tests.client.puppet import Puppet, answer, reply

DELETED = answer(reply(b"", 204))


def stall(handler):
    """Never answers, and ends when the client hangs up."""
    handler.rfile.read()
    handler.close_connection = True


@pytest.fixture(autouse=True)
def connections_never_expire(monkeypatch):
    monkeypatch.setattr(_transport, "IDLE_SECONDS", 600)
    monkeypatch.setattr(_sessions, "_LIMITS", httpx.Limits(keepalive_expiry=600))


def in_a_fork(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("route", ["direct", "tls", "proxy", "transport"])
def test_a_forked_child_leaves_its_parents_connection_alone(route, tls, monkeypatch):
    with Puppet(DELETED, tls=tls if route == "tls" else None) as puppet:
        monkeypatch.setenv("http_proxy", puppet.url)
        monkeypatch.setenv("no_proxy", "" if route == "proxy" else "*")
        transport = httpx.HTTPTransport() if route == "transport" else None
        with ow.Client(puppet.url, verify=False, transport=transport) as client:
            client.delete("before")
            in_a_fork(lambda: client.delete("child"))
            in_a_fork(client.close)
            client.delete("after")
    assert (len(puppet.requests), len(puppet.connections)) == (3, 2)


def test_so_does_a_child_of_an_async_client():
    with Puppet(DELETED) as puppet, asyncio.Runner() as runner:
        client = ow.AsyncClient(puppet.url)
        runner.run(client.delete("before"))
        in_a_fork(lambda: asyncio.run(client.delete("child")))
        runner.run(client.delete("after"))
    assert (len(puppet.requests), len(puppet.connections)) == (3, 2)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda client: pickle.loads(pickle.dumps(client))])
def test_a_used_client_can_be_copied(clone, tls, ca_file, monkeypatch):
    monkeypatch.setenv("OPWIRE_TOKEN", "abc")
    with Puppet(DELETED, tls=tls) as puppet, asyncio.Runner() as runner:
        blocking, awaited = (kind(puppet.url, verify=ca_file) for kind in (ow.Client, ow.AsyncClient))
        monkeypatch.delenv("OPWIRE_TOKEN")
        blocking.delete("a")
        runner.run(awaited.delete("a"))
        with blocking, clone(blocking) as second:
            second.delete("a")
        runner.run(clone(awaited).delete("a"))
    assert [headers["authorization"] for _, headers in puppet.requests] == ["Bearer abc"] * 4
    assert len(puppet.connections) == 4


def test_a_deep_copy_keeps_a_tls_context(tls, ca_file):
    with Puppet(DELETED, tls=tls) as puppet:
        original = ow.Client(puppet.url, verify=ssl.create_default_context(cafile=ca_file))
        with copy.deepcopy(original) as client:
            client.delete("a")
    assert len(puppet.requests) == 1


def test_a_closed_client_opens_a_new_connection(connect):
    with Puppet(DELETED) as puppet, connect(puppet.url) as client:
        client.delete("a")
        client.close()
        assert puppet.hung_up.wait(60)
        client.delete("b")
    assert len(puppet.connections) == 2


@pytest.mark.parametrize("own_transport", [False, True])
def test_one_async_client_in_one_loop_after_another(own_transport):
    with Puppet(DELETED) as puppet:
        client = ow.AsyncClient(puppet.url, transport=httpx.AsyncHTTPTransport() if own_transport else None)
        for name in "ab":
            asyncio.run(client.delete(name))
            assert puppet.hung_up.wait(60)
            puppet.hung_up.clear()
    assert [path for path, _ in puppet.requests] == ["/tensors/a", "/tensors/b"]


def test_one_async_client_in_several_loops_at_once(server):
    client = ow.AsyncClient(server.url, backend="numpy")

    async def negate(k):
        return [int(await client.run(ow.Neg(k))) for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: asyncio.run(negate(k)), range(8))) == [[-k] * 5 for k in range(8)]


def test_a_call_may_be_cancelled_at_any_point(server, monkeypatch):
    monkeypatch.setattr(_sessions, "_MAX_ASYNC_REQUESTS", 2)

    async def main():
        async with ow.AsyncClient(server.url, backend="numpy", timeout=30) as client:
            for turns in range(80):
                calls = [asyncio.create_task(client.run(ow.Neg(k))) for k in range(4)]
                for _ in range(turns):
                    await asyncio.sleep(0)
                for call in calls:
                    call.cancel()
                await asyncio.gather(*calls, return_exceptions=True)
                assert await client.run(ow.Neg(turns)) == -turns

    asyncio.run(main())


def test_calls_that_wait_their_turn_outlive_aclose(monkeypatch):
    monkeypatch.setattr(_sessions, "_MAX_ASYNC_REQUESTS", 1)

    async def main(client):
        async def first():
            await client.delete("a")
            await client.aclose()

        await asyncio.gather(first(), client.delete("b"), client.delete("c"))

    with Puppet(DELETED) as puppet:
        asyncio.run(main(ow.AsyncClient(puppet.url)))
    assert len(puppet.requests) == 3


def test_a_cancelled_call_hangs_up():
    async def main(puppet):
        async with ow.AsyncClient(puppet.url) as client:
            call = asyncio.create_task(client.ops())
            while not puppet.requests:
                await asyncio.sleep(0.01)
            call.cancel()
            assert await asyncio.to_thread(puppet.hung_up.wait, 60)

    with Puppet(stall) as puppet:
        asyncio.run(main(puppet))


def test_a_write_that_never_had_its_turn_is_not_in_doubt(monkeypatch):
    monkeypatch.setattr(_sessions, "_MAX_ASYNC_REQUESTS", 0)
    with Puppet(stall) as puppet, pytest.raises(ow.ConnectionFailed, match=r"none within 0\.01 s$"):
        asyncio.run(ow.AsyncClient(puppet.url, timeout=0.01).delete("a"))


def test_the_work_for_each_call_does_not_grow_with_their_number(server):
    async def gather(count):
        async with ow.AsyncClient(server.url, backend="numpy") as client:
            return await asyncio.gather(*(client.run(ow.Neg(k)) for k in range(count)))

    def function_calls_for_each(count):
        with cProfile.Profile() as profile:
            results = asyncio.run(gather(count))
        assert np.array_equal(results, -np.arange(count))
        return pstats.Stats(profile).total_calls / count

    asyncio.run(gather(1))  # whatever a first call imports
    assert function_calls_for_each(300) < 2 * function_calls_for_each(10)


def test_the_sdk_imports_without_fork_or_fcntl():
    hide = "import os, sys; del os.fork, os.register_at_fork; sys.modules['fcntl'] = None"
    subprocess.run([sys.executable, "-c", f"{hide}; import opwire; opwire.Client().close()"], check=True)
