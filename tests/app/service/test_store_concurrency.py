"""Many clients on one store, through two workers."""

import io
import itertools
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load

import opwire
from opwire import Gather, ScatterAdd, Stored
from tests.support.servers import Server

ROWS = np.arange(0, 64, 8)
ONES = np.ones((len(ROWS), 16), np.int64)


@pytest.fixture(scope="module")
def server():
    with Server("--workers", 2, until="live") as running:
        yield running


def add_one(name):
    return ScatterAdd(Stored(name), ROWS, ONES)


def while_writing(server, step, count, watch):
    """Four clients take `count` steps each. Returns all that `watch` found meanwhile."""

    def write():
        for _ in range(count // 25):  # each new connection may reach another worker
            with opwire.Client(server.url, backend="numpy") as client:
                for _ in range(25):
                    step(client)

    seen = []
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write) for _ in range(4)]
        while not seen or not all(writer.done() for writer in writers):
            with opwire.Client(server.url, backend="numpy") as client:
                seen.append(watch(client))
        for writer in writers:
            writer.result()
    return seen


@pytest.mark.slow
def test_2000_increments_all_apply_and_none_is_seen_by_half(server, client):
    client.put("counts", np.zeros((64, 16), np.int64))
    seen = while_writing(
        server,
        lambda client: client.run(add_one("counts"), into="counts"),
        500,
        lambda client: np.unique(client.run(Gather(Stored("counts"), ROWS))).tolist(),
    )
    assert all(len(values) == 1 for values in seen)
    assert seen == sorted(seen)
    counts = client.get("counts")
    assert (counts[ROWS] == 2000).all()
    assert counts.sum() == 2000 * ONES.size


def test_downloads_and_backups_are_of_one_moment_while_a_pair_is_written(server, client):
    for name in ("left", "right"):
        client.put(name, np.zeros((64, 16), np.int64))

    def watch(client):
        with tarfile.open(fileobj=io.BytesIO(server.http.get("/backup").content)) as tar:
            pair = [load(tar.extractfile(f"{name}.safetensors").read())[name][ROWS] for name in ("left", "right")]
        return [np.unique(each).tolist() for each in (pair, client.get("left")[ROWS], client.run(Stored("left"))[ROWS])]

    seen = while_writing(
        server, lambda client: client.run([add_one("left"), add_one("right")], into=["left", "right"]), 50, watch
    )
    assert all(len(values) == 1 for values in itertools.chain(*seen))
    assert (client.get("right")[ROWS] == 200).all()


def test_a_ticket_is_given_once(server, client):
    """A request reads the state before its own writes, and nobody comes in between."""
    ticket, tickets = client.put("ticket", np.zeros((), np.int64)), []

    def take(client):
        before, _ = client.run([ticket + 0, ticket + 1], into=[None, "ticket"])
        tickets.append(int(before))

    while_writing(server, take, 25, lambda client: client.get("ticket"))
    assert sorted(tickets) == list(range(100))
