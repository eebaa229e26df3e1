"""A write whose reply is lost is sent again under its key, and is applied once."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

import opwire as ow
from opwire import _deadline, _sessions
from tests.client.proxy import lossy_proxy
from tests.client.puppet import DROP, Puppet, answer, reply
from tests.client.test_retries import DOUBT, WRITES
from tests.support.servers import Server

WRITERS, ROUNDS = 4, 10
HONOURS = b"Opwire-Idempotency: 600"
DELETED = answer(reply(b"", 204, HONOURS))


def refused(status, code):
    return answer(reply(b'{"error": "shard 2 says no", "code": "%b"}' % code.encode(), status, HONOURS))


def keys_of(puppet):
    return [headers["idempotency-key"] for _, headers in puppet.requests]


def test_with_two_workers_and_one_reply_in_five_lost():
    chance, lost = random.Random(0), []

    def loses(number):
        lost.append(number > 1 and chance.random() < 0.2)  # the first reply shows that the server honours keys
        return lost[-1]

    def write(writer):
        for turn in range(ROUNDS):
            own = 1 + writer * ROUNDS + turn
            assert table.step([0, own], [[-1], [-1]]) == 1
            assert (table.upsert([-own], [[7]]), table.remove([-own])) == (1, 1)
            client.run(ow.ScatterAdd(counts, [0], [1]), into=counts)
            client.run_graph("count")
            client.delete(client.put(f"own-{own}", [own]))  # a second delete would raise NotFound
            client.delete_table(client.create_table(f"own-{own}", 1))  # and a second create, AlreadyExists

    with (
        Server("--workers", 2, until="live") as server,
        lossy_proxy(server.port, loses) as proxy,
        ow.Client(proxy.url, backend="numpy") as client,
        ThreadPoolExecutor(WRITERS) as pool,
    ):
        counts, total = client.put("counts", [0, 0]), WRITERS * ROUNDS
        client.put_graph("count", {"counts": ow.ScatterAdd(counts, [1], [1])}, into=counts)
        table = client.create_table("counts", 1, init=ow.Zeros(), optimizer=ow.SGD(lr=1))
        table.upsert([0], [[0]])
        list(pool.map(write, range(WRITERS)))
        assert client.get(counts).tolist() == [total, total]
        assert table.export()[1].ravel().tolist() == [total] + [1] * total
        assert [(entry["name"], entry["steps"]) for entry in client.tables()] == [("counts", total)]
    assert sum(lost) > len(lost) / 6


def test_a_lost_reply_that_held_data_is_not_made_again(connect, server):
    with lossy_proxy(server.port, lambda number: number == 2) as proxy, connect(proxy.url) as client:
        count = client.put("lost-reply", [0])
        with pytest.raises(ow.AlreadyApplied):
            client.run([count + 1, ow.Neg([1])], into=[count, None])
        assert client.get(count).tolist() == [1]
        client.delete(count)


@pytest.fixture
def pauses(monkeypatch):
    """The pauses of a `Client`, which take no time but count towards its timeout."""
    taken = []
    monkeypatch.setattr(_sessions, "time", SimpleNamespace(sleep=taken.append))
    monkeypatch.setattr(_deadline, "time", SimpleNamespace(monotonic=lambda: sum(taken)))
    return taken


@pytest.mark.parametrize("write", [*WRITES.values(), lambda client: client.run_graph("a")], ids=[*WRITES, "run_graph"])
def test_each_write_has_a_key_of_its_own_for_all_its_attempts(connect, write):
    with Puppet(DELETED, DROP, DROP, refused(507, "storage_full")) as puppet, connect(puppet.url) as client:
        client.delete("first")
        with pytest.raises(ow.StorageFull):
            write(client)
    first, *rest = keys_of(puppet)
    assert (len(rest), len(set(rest)), first in rest) == (3, 1, False)
    assert all("opwire-read-only" not in headers for _, headers in puppet.requests)


def test_a_copy_knows_what_the_server_has_shown():
    with Puppet(DELETED, DROP, DELETED) as puppet, ow.Client(puppet.url) as client:
        client.delete("a")
        with pickle.loads(pickle.dumps(client)) as copy:
            copy.delete("b")
    assert len(puppet.requests) == 3


def test_a_server_that_stops_honouring_keys_gets_no_write_twice(connect):
    with Puppet(DELETED, answer(reply(b"", 204)), DROP) as puppet, connect(puppet.url) as client:
        client.delete("a")
        client.delete("b")
        with pytest.raises(ow.ConnectionFailed, match=DOUBT):
            client.delete("c")
    assert len(puppet.requests) == 3


def test_only_a_server_that_honours_keys_has_tables(connect):
    with Puppet(DROP, DELETED) as puppet, connect(puppet.url) as client:
        client.delete_table("a")
    assert len(puppet.requests) == 2


@pytest.mark.parametrize("status", [500, 502, 503, 504])
def test_a_write_that_a_gateway_gave_up_on_is_sent_again(connect, status):
    with Puppet(DELETED, answer(reply(b"<html>", status)), DELETED) as puppet, connect(puppet.url) as client:
        client.delete("a")
        client.delete("b")
    assert len(puppet.requests) == 3


@pytest.mark.parametrize("last", [DROP, refused(504, "deadline_exceeded"), refused(401, "unauthorized")])
def test_a_write_stays_in_doubt_unless_the_server_has_looked_for_its_key(pauses, last):
    with Puppet(DROP, last) as puppet, ow.Client(puppet.url) as client, pytest.raises(ow.ConnectionFailed, match=DOUBT):
        client.delete_table("a")
    assert sum(pauses) < 11


def test_a_write_in_doubt_waits_for_a_server_that_restarts(pauses):
    def restarting(request):
        if sum(pauses) < 4:
            raise (httpx.ConnectError if pauses else httpx.ReadError)("gone")
        return httpx.Response(204)

    ow.Client(transport=httpx.MockTransport(restarting)).delete_table("a")
    assert sum(pauses) >= 4


@pytest.mark.parametrize(("timeout", "seconds"), [(60, 60), (None, 300)])
def test_a_write_waits_for_a_shard_until_its_timeout_but_never_outlives_its_key(pauses, timeout, seconds):
    with (
        Puppet(refused(503, "unfinished")) as puppet,
        ow.Client(puppet.url, timeout=timeout) as client,
        pytest.raises(ow.ConnectionFailed, match=f"shard 2 says no.*{DOUBT}"),
    ):
        client.delete_table("a")
    assert (len(set(keys_of(puppet))), sum(pauses)) == (1, pytest.approx(seconds, abs=1))
