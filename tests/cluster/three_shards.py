"""Three shards on two nodes. test_ray_serve.py runs this file, whose last tests stop those shards and start others."""

import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest

import opwire
from opwire import SGD, Adagrad, Adam, Zeros
from opwire_app.shards.splitting import shards_of
from opwire_ops.core.deadline import Deadline
from opwire_ops.store.layout import TABLE
from opwire_ops.store.store import Store
from opwire_ops.tables.parts import counts_in
from tests.cluster.nodes import DIRECT_URL, URL, is_ready, replica_processes, two_nodes, wait_for
from tests.examples.running import load, output, run
from tests.support.servers import Server, eventually, refusal
from tests.support.shards import assert_same_methods

TOKEN, READ_TOKEN = "may-write", "may-read"
WRITERS = 4


@pytest.fixture(scope="module")
def one_server():
    with Server() as server, opwire.Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def nodes(one_server):
    """The server comes first, and leaves the kernels compiled."""
    with two_nodes(2, OPWIRE_TOKEN=TOKEN, OPWIRE_READ_TOKEN=READ_TOKEN) as cluster:
        import ray

        ray.init(cluster.address, log_to_driver=False)
        yield cluster
        ray.shutdown()


@pytest.fixture(scope="module")
def folders(nodes):
    three = [nodes.folder / f"shard-{number}" for number in range(3)]
    for folder in three:
        folder.mkdir()
    nodes.start_shards(three)
    wait_for(is_ready)
    return three


@pytest.fixture
def client(folders):
    with opwire.Client(URL, token=TOKEN) as connected:
        yield connected


@pytest.fixture
def http(folders):
    with httpx.Client(base_url=URL, headers={"authorization": f"Bearer {TOKEN}"}, timeout=120) as connected:
        yield connected


def counts(folder, name):
    return counts_in(Store(folder, read_only=True).maps.parts(name))


def stop_shards():
    from ray import serve

    serve.delete("opwire")


def refusal_to_start(nodes, folders):
    """What `serve status` says, once Ray has given up."""
    from ray import serve

    def application():
        return serve.status().applications["opwire"]

    stop_shards()
    nodes.start_shards(folders)
    wait_for(lambda: application().status == "DEPLOY_FAILED")
    return "".join(deployment.message for deployment in application().deployments.values())


@contextmanager
def watching_memory(process):
    """Gives a list that fills with how far the process's own memory has grown. Files' cached pages do not count."""

    def used():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1])

    def watch():
        while not stop.wait(0.02):
            growth.append(used() - before)

    before, growth, stop = used(), [], threading.Event()
    (thread := threading.Thread(target=watch)).start()
    try:
        yield growth
    finally:
        stop.set()
        thread.join()


def test_the_shards_are_on_the_nodes_that_their_labels_name(folders):
    def node(shard):
        """A node is the process that starts its replicas."""
        (process,) = replica_processes(f"shard-{shard}")
        return re.search(r"PPid:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]

    assert node(0) == node(2) != node(1)


@pytest.mark.parametrize(("dtype", "optimizer"), [("float32", Adam(0.1)), ("bfloat16", Adagrad(0.1, 0.5))], ids=str)
def test_every_method_gives_what_one_server_gives(client, one_server, dtype, optimizer):
    tables = [each.create_table(dtype, 5, dtype=dtype, optimizer=optimizer) for each in (client, one_server)]
    assert_same_methods(*tables, seed=1, rounds=6)
    client.delete_table(dtype)
    assert client.tables() == []


def test_tokens_hold_and_are_not_logged(client, nodes):
    client.create_table("guarded", 2)
    for headers in {}, {"authorization": "Bearer wrong"}:
        for url in f"{URL}/tables/guarded", f"{URL}/backup", f"{DIRECT_URL}/tables":
            assert refusal(httpx.get(url, headers=headers)) == (401, "unauthorized")
    with opwire.Client(URL, token=READ_TOKEN) as reader:
        with pytest.raises(opwire.Forbidden):
            reader.table("guarded").step([1], [[1, 1]])
        assert reader.table("guarded").size() == 0
    assert httpx.get(f"{URL}/-/routes").json() == {"/": "opwire"}  # no route leads to a shard
    assert not [path for path in nodes.logs.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_the_recommender_runs_with_only_its_url_changed(folders, tmp_path):
    pytest.importorskip("torch")
    ratings = load("movielens").generate_ratings(users=500, movies=400)
    ratings.to_csv(path := tmp_path / "ratings.csv", index=False)
    printed = output(run("recommender", path, url=URL, OPWIRE_TOKEN=TOKEN))
    trained, spoilt, restored = map(float, re.findall(r"recall@10 (\S+)", printed))
    assert trained == restored > 1.3 * max(spoilt, float(re.search(r"popularity (\S+)", printed)[1]))


def test_a_killed_shard_comes_back_and_every_step_is_made_once(client, http, folders):
    """Each writer adds 1 to a column of its own in every row, so the rows count its steps. The ingress dies too."""
    keys, stop, acknowledged = np.arange(300), threading.Event(), [0] * WRITERS
    table = client.create_table("counted", WRITERS, init=Zeros(), optimizer=SGD(1, maximize=True))

    def write(writer):
        while not stop.is_set():
            table.step(keys, np.eye(WRITERS)[np.full(len(keys), writer)])
            acknowledged[writer] += 1

    def look_up(shard):
        return http.post("/tables/counted/lookup", json={"keys": keys[shards_of(keys, 3) == shard].tolist()})

    def wait_for_more_steps():
        least = max(acknowledged) + 10
        wait_for(lambda: min(acknowledged) > least or any(future.done() and future.result() for future in futures))

    with ThreadPoolExecutor(WRITERS) as pool:
        futures = [pool.submit(write, writer) for writer in range(WRITERS)]
        try:
            wait_for_more_steps()
            (victim,) = replica_processes("shard-1")
            os.kill(victim, signal.SIGKILL)
            assert refusal(look_up(1)) == (503, "overloaded")
            assert look_up(0).is_success
            wait_for_more_steps()
            os.kill(*replica_processes("ingress"), signal.SIGKILL)
            wait_for_more_steps()
        finally:
            stop.set()
    for future in futures:
        future.result()
    assert len(replica_processes("shard-1") - {victim}) == 1
    np.testing.assert_array_equal(table.lookup(keys), np.tile(acknowledged, (len(keys), 1)))
    assert [counts(folder, "counted").steps for folder in folders] == [sum(acknowledged)] * 3


def test_a_client_that_leaves_tears_no_write(client, folders):
    """The step waits for a lock on one shard, until its client has gone."""
    table = client.create_table("left", 1)
    with Store(folders[1], read_only=True).transaction(["left"], [], Deadline(), TABLE):
        with opwire.Client(URL, token=TOKEN, timeout=5) as impatient, pytest.raises(opwire.ConnectionFailed):
            impatient.table("left").step(range(30), np.ones((30, 1)))
        time.sleep(2)
    eventually(lambda: table.size() == 30, seconds=20)


def test_a_million_keys_are_spread_evenly_and_never_all_in_the_ingress(folders, tmp_path):
    client = opwire.Client(DIRECT_URL, token=TOKEN)
    size, batch = 10**6, np.ones((25_000, 64), np.float32)
    table = client.create_table("large", 64)
    with watching_memory(*replica_processes("ingress")) as growth:
        for start in range(0, size, len(batch)):
            table.upsert(np.arange(start, start + len(batch)), batch)
        np.testing.assert_array_equal(table.export()[0], np.arange(size))
        client.backup(tmp_path / "backup", prefix="large")
        client.restore(tmp_path / "backup")
    held = [counts(folder, "large").size for folder in folders]
    print(f"rows {held}; the ingress grew by at most {max(growth) / 1e6:.0f} MB")
    np.testing.assert_allclose(held, size / 3, rtol=0.05)
    assert max(growth) < size * 256 / 2


def test_a_backup_restores_into_one_server_and_into_two_shards(client, one_server, nodes, tmp_path):
    """The second step differs unless Adam's state and its count of steps have come along."""
    random = np.random.default_rng(0)
    keys, grads = random.integers(-(2**63), 2**63, 5000), random.standard_normal((2, 5000, 16))

    def after_the_second_step(server):
        server.table("adam").step(keys, grads[1])
        return server.table("adam").export()

    client.create_table("adam", 16, optimizer=Adam(0.1)).step(keys, grads[0])
    client.backup(tmp_path / "backup", prefix="adam")
    expected = after_the_second_step(client)

    stop_shards()
    two = [tmp_path / f"shard-{number}" for number in range(2)]
    for folder in two:
        folder.mkdir()
    nodes.start_shards(two)
    wait_for(is_ready)
    for server in one_server, client:
        server.restore(tmp_path / "backup")
        np.testing.assert_equal(after_the_second_step(server), expected)
    assert sum(counts(folder, "adam").size for folder in two) == len(keys)


def test_a_wrong_count_stops_the_start(nodes, folders):
    assert "was written as one of 3 shards, but the config lists 1" in refusal_to_start(nodes, folders[:1])


def test_a_missing_folder_stops_the_start(nodes, tmp_path):
    assert "of shard 0 is not a folder on this node" in refusal_to_start(nodes, [tmp_path / "unmounted"])
