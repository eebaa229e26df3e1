"""Several workers: their metrics, their deaths, and stopping."""

import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load_file

import opwire
from opwire_ops.store.layout import JOURNAL
from opwire_ops.store.records import SECTOR
from tests.support.servers import JSON, Server, eventually

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="workers are found through /proc")


def scrape(server):
    text = httpx.get(f"{server.url}/metrics", verify=False).text  # a new connection, which any worker may take
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(x.name, *(value for _, value in sorted(x.labels.items()))): x.value for x in samples}


def workers_of(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
    return {int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()}


def start_upload(server, path, body):
    """A request that the server has begun to read, with its last byte still to come."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = (
        f"POST {path} HTTP/1.1\r\ncontent-type: {JSON}\r\nexpect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    connection.sendall(head.encode())
    assert b"100 Continue" in connection.recv(100)
    connection.sendall(body[:-1])
    return connection


@pytest.mark.slow
def test_metrics_add_up_across_workers_and_outlive_one():
    with Server("--workers", 2, "--timeout", 600, until="live") as server:
        eventually(lambda: server.log.count("startup complete") == 2)

        def ask(number):
            body = {"x": [1.0]} if number % 4 else {f"typo-{number}": 1}
            return httpx.post(f"{server.url}/ops/neg", json=body, verify=False, timeout=60).status_code

        for frozen in (workers := workers_of(server)):  # so that each of the two takes its share
            os.kill(frozen, signal.SIGSTOP)
            with ThreadPoolExecutor(4) as pool:
                assert sorted(pool.map(ask, range(20))) == [200] * 15 + [422] * 5
            os.kill(frozen, signal.SIGCONT)
        server.post("/ops/users-own-words", {})
        server.http.put("/tensors/users-own-words", json=list(range(1000)))

        with start_upload(server, "/ops/neg", b" " * 5000):
            eventually(lambda: scrape(server)["opwire_reserved_memory_bytes",] == 5000)
            for stop in signal.SIGSTOP, signal.SIGKILL:  # so that one dies while the supervisor waits for its pong
                for worker in workers:
                    os.kill(worker, stop)
                time.sleep(0.7)
            eventually(lambda: len(workers_of(server) - workers) == 2)
        server.wait_until("live")
        metrics = scrape(server)
        assert metrics["opwire_requests_total", "ok", "neg"] == 30
        assert metrics["opwire_requests_total", "invalid_argument", "neg"] == 10
        assert metrics["opwire_request_duration_seconds_count", "neg"] == 40
        assert metrics["opwire_store_bytes",] == (server.store / "users-own-words.safetensors").stat().st_size
        assert metrics["opwire_reserved_memory_bytes",] == metrics["opwire_queue_depth",] == 0
        assert "users-own-words" not in str(metrics)

        last = workers_of(server)
        server.process.kill()
        eventually(lambda: server.log.count("Finished server process") == len(last))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_turns_readiness_off_drains_checkpoints_and_exits_0(workers):
    with Server("--workers", workers) as server, opwire.Client(server.url) as client:
        eventually(lambda: server.log.count("Ready:") == workers)
        client.put("counts", np.zeros(4, np.int64))
        body = json.dumps({"data": {"ref": "counts"}, "indices": [2], "updates": [7], "into": ["counts"]}).encode()
        with start_upload(server, "/ops/scatter_add", body) as connection:
            server.process.terminate()

            def is_ready():
                try:
                    return server.http.get("/health/ready").status_code == 200
                except httpx.TransportError:
                    return False

            eventually(lambda: not is_ready())
            eventually(lambda: "Waiting for connections to close" in server.log)
            connection.sendall(body[-1:])
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert server.process.wait(60) == 0
        assert (server.store / JOURNAL).stat().st_size == SECTOR
        assert load_file(server.store / "counts.safetensors")["counts"].tolist() == [0, 0, 7, 0]


@pytest.mark.slow
def test_sigterm_exits_0_while_the_kernels_compile(tmp_path):
    with Server(until="live", NUMBA_CACHE_DIR=str(tmp_path)) as server:
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_request_ids(server):
    first, second = (server.http.get("/health/live").headers["x-request-id"] for _ in range(2))
    assert first != second
    assert server.http.get("/ops/neg", headers={"x-request-id": "trace-42"}).headers["x-request-id"] == "trace-42"
    assert "<" not in server.http.get("/ops/neg", headers={"x-request-id": "<b> x"}).headers["x-request-id"]
    failed = server.http.get("/ops/forged%0Aline").headers["x-request-id"]
    eventually(lambda: failed in server.log)
    assert "trace-42 GET '/ops/neg': ok" in server.log
    assert "\nline" not in server.log
