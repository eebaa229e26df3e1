import asyncio
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgpack
import numpy as np
import pytest

import opwire as ow
from tests.support.samples import EXAMPLES, assert_same, typed
from tests.support.servers import free_port

X = np.arange(1.0, 100_001)
NEG = ow.Neg([1])


class Scripted(httpx.HTTPTransport):
    """Fails as `script` says, then passes requests on to the real server."""

    def __init__(self, *script):
        super().__init__()
        self.script, self.requests = list(script), []

    def handle_request(self, request):
        self.requests.append((request, b"".join(request.stream)))
        if not self.script:
            return super().handle_request(request)
        if isinstance(step := self.script.pop(0), Exception):
            raise step
        return step


def busy(retry_after="0"):
    return httpx.Response(503, json={"error": "busy", "code": "overloaded"}, headers={"retry-after": retry_after})


@pytest.mark.parametrize(("op", "example"), EXAMPLES)
def test_every_op_gives_what_it_gives_in_process(client, op, example):
    for instance in (op(**example.fields), typed(op(**example.fields), "float32", "int32")):
        assert client.infer(instance) == instance.infer()
        for got, expected in zip(client.run(list(instance)), ow.run(list(instance)), strict=True):
            assert_same(got, expected)
            assert got.flags.writeable
            assert got.flags.aligned
        np.testing.assert_equal(client.run(instance), ow.run(instance))  # alone, it goes by another route


def test_lists_tuples_feeds_gradients_and_out(client):
    x, out = ow.Placeholder("x", "float64", [None]), np.empty(2)
    y = x * x
    (values, indices), slope = client.run([ow.TopK(y, 1), ow.grad(y, x)], feeds={"x": [1, 3]})
    assert (values.tolist(), indices.tolist(), slope.tolist()) == ([9], [1], [2, 6])
    assert client.run(y, feeds={x: np.array([4, 0, 5], ">f8")[::2]}, out=out) is out
    assert out.tolist() == [16, 25]
    assert client.infer(y) == [ow.Spec("float64", [None])]
    assert client.infer(y, feeds={"x": X}) == [ow.Spec("float64", X.shape)]
    assert client.run([]) == []
    assert ow.Digamma.schema in client.ops()


def test_a_shared_input_is_sent_once_and_inference_sends_no_data(server):
    transport, fed = Scripted(), ow.Placeholder("fed", "float64", [None])
    shared = ow.Digamma(X)
    with ow.Client(server.url, transport=transport, backend="numpy") as client:
        client.run([shared, ow.MergeAddOp(X, X, fed, shared)], feeds={"fed": X})
        client.run(ow.Add(X, X))
        assert client.infer(ow.ScatterNd(np.zeros((len(X), 1), int), X, np.array([7]))) == [ow.Spec("float64", [7])]
    (_, ran), (_, alone), (_, inferred) = transport.requests
    assert max(len(ran), len(alone)) < X.nbytes + 500
    assert (len(msgpack.unpackb(ran)["nodes"]), msgpack.unpackb(ran)["backend"]) == (2, "numpy")
    assert len(inferred) < 500


@pytest.mark.parametrize(
    "op",
    [
        ow.GatherNd(X, [[10**6]]),
        ow.Digamma(ow.Gather([1.0], 1).named("rows")),
        ow.MergeAddOp(X, X[1:]),
        ow.Add(X, X.astype(np.float32)),
        ow.Neg([[1], [2, 3]]),
        ow.Neg(np.array(["a"])),
        ow.Neg(np.ones([1] * 33)),
        ow.UnsortedSegmentSum(X, X.astype(int), -1),
        ow.Neg(ow.Placeholder("unfed", "int8", ())),
    ],
    ids=repr,
)
def test_a_failure_is_the_same_in_process_and_over_http(client, op):
    with pytest.raises(ow.OpwireError) as here:
        ow.run(op)
    for wanted in (op, [op]):
        with pytest.raises(type(here.value)) as there:
            client.run(wanted)
        assert (there.value.code, str(there.value)) == (here.value.code, str(here.value))


def test_one_client_from_many_threads(client):
    with ThreadPoolExecutor(12) as pool:
        totals = pool.map(
            lambda k: client.run(ow.MergeAddOp(X[: 1 + k * 97], np.full(1 + k * 97, k * 1.0)))[-1], range(240)
        )
        assert list(totals) == [1 + k * 98 for k in range(240)]


def test_the_async_client(server):
    async def main():
        async with ow.AsyncClient(server.url) as client:
            results = await asyncio.gather(*(client.run(ow.Multiply(X, k)) for k in range(8)))
            assert [result[0] for result in results] == list(range(8))
            assert await client.infer(NEG) == [ow.Spec("int64", [1])]
            assert ow.Neg.schema in await client.ops()
            with pytest.raises(ow.IndexOutOfRange):
                await client.run(ow.Gather(X, 10**9))

    asyncio.run(main())


def test_the_url_and_token_come_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPWIRE_URL", server.url + "/")
    monkeypatch.setenv("OPWIRE_TOKEN", "abc\n")
    with ow.Client(transport=(transport := Scripted())) as client:
        assert client.run(NEG) == -1
    assert transport.requests[0][0].headers["authorization"] == "Bearer abc"


def test_a_dropped_connection_and_a_503_are_retried(server):
    transport = Scripted(httpx.RemoteProtocolError("dropped"), busy(), httpx.Response(503, text="proxy"))
    with ow.Client(server.url, transport=transport) as client:
        assert_same(client.run(ow.Neg(X)), -X)
    assert len(transport.requests) == 4
    assert len({body for _, body in transport.requests}) == 1


@pytest.mark.parametrize(
    ("script", "code", "requests"),
    [
        ([busy("3600")], "overloaded", 1),
        ([httpx.ReadError("reset")] * 9, "connection", 3),
        ([httpx.Response(502, text="<html>") for _ in range(9)], "connection", 3),
        ([httpx.Response(200, text="<html>")], "connection", 1),
        ([httpx.Response(418, json={"error": "new", "code": "from_a_later_version"})], "from_a_later_version", 1),
    ],
)
def test_what_is_not_retried_for_ever(server, script, code, requests):
    with (
        ow.Client(server.url, transport=(transport := Scripted(*script))) as client,
        pytest.raises(ow.OpwireError) as caught,
    ):
        client.run(NEG)
    assert (caught.value.code, len(transport.requests)) == (code, requests)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "user:secret@127.0.0.1:99999"},
        {"url": "ftp://user:secret@127.0.0.1"},
        {"url": "http://user:secret@127.0.0.1:port"},
        {"url": "https://127.0.0.1", "verify": "missing.pem"},
        {"url": "https://127.0.0.1", "verify": 3},
        {"timeout": "5"},
        {"timeout": 0},
        {"token": "secret\nb"},
        {"token": b"secret"},
        {"url": "http://user:secret@127.0.0.1", "token": "secret"},
        {"backend": "cuda"},
    ],
)
def test_bad_options_are_refused_at_once(options):
    for client in (ow.Client, ow.AsyncClient):
        with pytest.raises(ow.InvalidArgument) as caught:
            client(**options)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize("listening", [False, True])
def test_no_answer(listening):
    port = free_port()
    with (
        socket.create_server(("127.0.0.1", port)) if listening else contextlib.nullcontext(),
        ow.Client(f"http://user:secret@127.0.0.1:{port}", timeout=0.2) as client,
        pytest.raises(ow.ConnectionFailed, match=f"no answer from http://127.0.0.1:{port}"),
    ):
        client.run(NEG)
