"""`Idempotency-Key` on every kind of write, as a client in any language sees it."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from tests.support.servers import MSGPACK, refusal

ADD = {"data": {"ref": "once"}, "indices": [0], "updates": [1], "into": ["once"], "backend": "numpy"}
GRAPH = {
    "inputs": {"t": {"ref": "once"}, "one": 1},
    "nodes": [{"name": "more", "op": {"name": "add"}, "inputs": ["t", "one"]}],
    "outputs": ["more"],
    "into": ["once"],
    "backend": "numpy",
}
WRITES = {
    "put": ("PUT", "/tensors/once", [7]),
    "delete": ("DELETE", "/tensors/once", None),
    "op": ("POST", "/ops/scatter_add", ADD),
    "op that changes nothing": ("POST", "/ops/scatter_add", ADD | {"indices": [], "updates": []}),
    "graph": ("POST", "/graph", GRAPH),
    "saved graph": ("POST", "/graphs/once/run", {"inputs": {}}),
    "save": ("PUT", "/graphs/once", GRAPH | {"into": None}),
    "delete a graph": ("DELETE", "/graphs/once", None),
}


def send(server, method, path, body, key, **headers):
    return server.http.request(method, path, json=body, headers={"Idempotency-Key": key, **headers})


def reset(server, value=0):
    server.http.put("/tensors/once", json=[value]).raise_for_status()
    server.http.put("/graphs/once", json=GRAPH).raise_for_status()


def state(server):
    return [server.http.get(path).json() for path in ("/tensors/once", "/graphs/once")]


@pytest.fixture
def key(server):
    reset(server)
    yield uuid.uuid4().hex
    for path in ("/tensors/once", "/graphs/once"):
        server.http.delete(path)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_repeat_gets_the_first_reply_and_changes_nothing(server, key, write):
    first = send(server, *write, key).raise_for_status()
    assert "idempotent-replayed" not in first.headers
    for change in (lambda: None, lambda: reset(server, 100), lambda: server.http.delete("/tensors/once")):
        change()
        before, again = state(server), send(server, *write, key)
        assert (again.status_code, again.content) == (first.status_code, first.content)
        assert (again.headers["idempotent-replayed"], state(server)) == ("true", before)


def test_a_repeat_may_ask_for_another_format(server, key):
    first = send(server, *WRITES["op"], key)
    assert msgpack.unpackb(send(server, *WRITES["op"], key, accept=MSGPACK).content) == first.json()


def test_outputs_are_not_kept(server, key):
    write = "POST", "/graph", GRAPH | {"outputs": ["more", "t"], "into": ["once", None]}
    send(server, *write, key).raise_for_status()
    assert refusal(send(server, *write, key)) == (409, "already_applied")
    assert state(server)[0]["data"] == [1]


@pytest.mark.parametrize("other", [("POST", "/ops/scatter_add", ADD | {"updates": [2]}), WRITES["delete"]])
def test_a_key_is_for_one_request(server, key, other):
    send(server, *WRITES["op"], key).raise_for_status()
    assert refusal(send(server, *other, key)) == (422, "invalid_argument")
    assert state(server)[0]["data"] == [1]


def test_a_read_or_a_failure_does_not_use_up_a_key(server, key):
    assert send(server, "POST", "/ops/scatter_add", ADD | {"into": None}, key).json()["outputs"][0]["data"] == [1]
    assert refusal(send(server, "POST", "/ops/scatter_add", ADD | {"indices": [9]}, key))[1] == "index_out_of_range"
    assert "idempotent-replayed" not in send(server, *WRITES["op"], key).raise_for_status().headers


def test_a_request_that_may_not_write_gets_no_first_reply(server, key):
    send(server, *WRITES["op"], key).raise_for_status()
    assert refusal(send(server, *WRITES["op"], key, **{"Opwire-Read-Only": "1"})) == (403, "forbidden")


@pytest.mark.parametrize("bad", ["", "k" * 256, "é".encode()])
def test_a_bad_key_is_refused(server, key, bad):
    assert refusal(send(server, *WRITES["op"], bad)) == (422, "invalid_argument")
    assert state(server)[0]["data"] == [0]


def test_every_reply_says_that_keys_are_honoured(server):
    assert {server.http.get(path).headers["opwire-idempotency"] for path in ("/health/live", "/none")} == {"600"}


def test_repeats_that_race_apply_once(server, key):
    """tests/support/crashes.py repeats writes on two workers, and after kills."""
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: send(server, *WRITES["op"], f"{key}-{n // 4}").raise_for_status(), range(20))
    assert sum("idempotent-replayed" in reply.headers for reply in replies) == 15
    assert state(server)[0]["data"] == [5]
