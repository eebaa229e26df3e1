"""Replicas on two nodes, over a store that an ordinary server publishes to. test_ray_serve.py runs this file."""

import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

import opwire
from opwire_ops.core.machine import usable_cpus, usable_memory
from tests.cluster.nodes import URL, deployed, replica_logs, replica_processes, started, wait_for
from tests.support.servers import Server, refusal

TOKEN, READ_TOKEN = "may-write", "may-read"
ROWS, CALLERS = 4096, 8
EAGER = {"min_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 1, "upscale_delay_s": 0}

BASE = np.random.default_rng(0).integers(1000, size=(ROWS, 64)).astype(np.float32)
TABLE = opwire.Stored("table")


@pytest.fixture(scope="module")
def writer():
    with Server() as server, opwire.Client(server.url) as client:
        yield server, client


@pytest.fixture(scope="module")
def logs(writer):
    tokens = {"OPWIRE_TOKEN": TOKEN, "OPWIRE_READ_TOKEN": READ_TOKEN}
    with deployed(writer[0].store, EAGER, OPWIRE_READ_ONLY="false", **tokens) as folder:
        yield folder


@pytest.fixture
def publisher(writer):
    client = writer[1]
    rows = opwire.Gather(client.put("table", BASE), opwire.Placeholder("ids", "int64", [None]))
    client.put_graph("lookup", {"rows": rows})
    return client


@pytest.fixture
def client(logs, publisher):
    with opwire.Client(URL, token=TOKEN) as connected:
        yield connected


@pytest.fixture
def http(logs):
    with httpx.Client(base_url=URL, headers={"authorization": f"Bearer {READ_TOKEN}"}, timeout=120) as connected:
        yield connected


@contextmanager
def callers():
    """Threads that look rows up and check them. Gives a function that waits for 200 more answers, and returns how much
    had been added to BASE in each. Any failed call fails the test.
    """
    seen, stop = [], threading.Event()

    def call(seed):
        random = np.random.default_rng(seed)
        with opwire.Client(URL, token=READ_TOKEN) as client:
            while not stop.is_set():
                ids = random.integers(ROWS, size=500)
                rows = (
                    client.run_graph("lookup", {"ids": ids})["rows"]
                    if seed % 2
                    else client.run(opwire.Gather(TABLE, ids))
                )
                (added,) = np.unique(rows - BASE[ids])  # never a mix of two tables
                seen.append(added)

    def answers():
        first = len(seen) + CALLERS  # each may have a call under way
        wait_for(lambda: len(seen) >= first + 200 or any(future.done() and future.result() for future in futures))
        return set(seen[first:])

    with ThreadPoolExecutor(CALLERS) as pool:
        futures = [pool.submit(call, seed) for seed in range(CALLERS)]
        try:
            yield answers
        finally:
            stop.set()
    for future in futures:
        future.result()


def test_a_replica_is_warm_before_its_first_request(http):
    assert http.get("/health/ready").json() == {"status": "ready"}
    assert http.post("/ops/digamma", json={"x": [1.0]}).json()["backend"] == "numba"


def test_a_replica_has_its_share_of_the_node(client, logs):
    assert set(re.findall(r"with (\d+) thread", "".join(replica_logs(logs)))) == {"1"}
    with pytest.raises(opwire.TooLarge) as refused:
        client.run(opwire.ScatterNd([[0]], [1.0], shape=(2**40,)))
    limit = int(re.search(r"limit of (\d+)", str(refused.value))[1])
    assert limit == pytest.approx(usable_memory() / 2 / usable_cpus())


def test_writes_are_forbidden_even_with_the_write_token(client, publisher):
    for write in (
        lambda: client.put("table", BASE + 1),
        lambda: client.run(opwire.ScatterAdd(TABLE, [0], BASE[:1]), into="table"),
        lambda: client.delete("table"),
        lambda: client.delete_graph("lookup"),
    ):
        with pytest.raises(opwire.Forbidden, match="read-only"):
            write()
    np.testing.assert_array_equal(publisher.get("table"), BASE)


def test_tokens_are_needed_and_not_logged(http, logs):
    assert refusal(httpx.get(f"{URL}/tensors")) == (401, "unauthorized")
    assert http.get("/tensors").is_success
    assert not [path for path in logs.rglob("*") if path.is_file() and READ_TOKEN.encode() in path.read_bytes()]


def test_a_request_has_one_id(http):
    assert http.get("/ops", headers={"x-request-id": "mine"}).headers.get_list("x-request-id") == ["mine"]


def test_large_bodies_pass_both_ways(client):
    x = np.arange(2**22, dtype=np.float32)
    np.testing.assert_array_equal(client.run(opwire.MergeAddOp(x, x)), 2 * x)
    np.testing.assert_array_equal(client.get("table"), BASE)


def test_a_client_that_leaves_gives_its_memory_back(http):
    def reserved():
        return float(re.search(r"^opwire_reserved_memory_bytes (.*)", http.get("/metrics").text, re.MULTILINE)[1])

    op = opwire.Gather(TABLE, np.zeros(2**15, np.int64))
    for _ in range(2000):
        op = opwire.Digamma(op)
    with opwire.Client(URL, token=READ_TOKEN, timeout=3) as impatient, pytest.raises(opwire.ConnectionFailed):
        impatient.run(op, backend="numpy")
    wait_for(lambda: 'code="deadline_exceeded"' in http.get("/metrics").text)
    assert reserved() == 0


def test_answers_stay_right_as_replicas_are_added_killed_and_replaced(publisher, logs):
    with callers() as answers:
        wait_for(lambda: answers() and started(logs) == 2)
        assert answers() == {0}
        victim, survivor = replica_processes()

        os.kill(victim, signal.SIGKILL)
        publisher.put("table", BASE + 1)
        assert answers() == {1}

        wait_for(lambda: answers() and started(logs) == 3)
        assert len(replica_processes() - {victim, survivor}) == 1
        publisher.put("table", BASE + 2)
        assert answers() == {2}
