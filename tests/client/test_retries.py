"""What is sent again, what never is, and how long a call may take."""

import io
from types import SimpleNamespace

import httpx
import msgpack
import numpy as np
import pytest

import opwire as ow
from opwire import _exchange
from tests.client.puppet import DROP, Puppet, answer, refusal, reply, result

Y = np.arange(3.0)
OK, BUSY = answer(reply(result(Y))), answer(refusal(503, "overloaded"))
DOUBT = "may or may not have been applied"
WRITES = {
    "put": lambda client: client.put("a", Y),
    "delete": lambda client: client.delete("a"),
    "into": lambda client: client.run(ow.Neg(Y), into="a"),
    "graph into": lambda client: client.run([ow.Neg(Y), ow.Neg(Y)], into=[None, "a"]),
    "run_graph into": lambda client: client.run_graph("a", into={"y": "a"}),
    "put_graph": lambda client: client.put_graph("a", {"y": ow.Neg(Y)}),
    "delete_graph": lambda client: client.delete_graph("a"),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_is_sent_again_after_a_503_but_not_after_a_drop(connect, write):
    with (
        Puppet(BUSY, DROP, OK) as puppet,
        connect(puppet.url) as client,
        pytest.raises(ow.ConnectionFailed, match=DOUBT),
    ):
        write(client)
    first, second = puppet.bodies
    assert first == second


@pytest.mark.parametrize("status", [500, 502])
def test_a_read_is_sent_again_when_a_proxy_loses_its_server(connect, status):
    with Puppet(answer(reply(b"Internal Server Error", status)), OK) as puppet, connect(puppet.url) as client:
        assert np.array_equal(client.run(ow.Neg(Y)), Y)


@pytest.mark.parametrize("status", [500, 502, 504])
def test_a_write_that_a_gateway_gave_up_on_is_in_doubt(connect, status):
    with (
        Puppet(answer(reply(b"<html>", status)), OK) as puppet,
        connect(puppet.url) as client,
        pytest.raises(ow.ConnectionFailed, match=DOUBT),
    ):
        client.delete("a")


def test_an_into_of_nothing_is_a_read(connect):
    with Puppet(DROP, OK) as puppet, connect(puppet.url) as client:
        assert np.array_equal(client.run(ow.Neg(Y), into=[None]), Y)


def test_a_saved_graph_is_sent_again_only_to_read(connect):
    with Puppet(BUSY, DROP, OK) as puppet, connect(puppet.url) as client:
        assert np.array_equal(client.run_graph("a", {"x": Y})["y"], Y)
    assert [headers["opwire-read-only"] for _, headers in puppet.requests] == [None, None, "1"]
    assert list(msgpack.unpackb(puppet.bodies[2])) == ["inputs"]


@pytest.mark.parametrize(
    ("steps", "error", "message"),
    [
        ([answer(refusal(403, "forbidden"))], ow.Forbidden, "no"),
        ([DROP, answer(refusal(403, "forbidden"))], ow.ConnectionFailed, DOUBT),
        ([DROP, answer(refusal(504, "deadline_exceeded"))], ow.ConnectionFailed, DOUBT),
        ([DROP], ow.ConnectionFailed, DOUBT),
        ([DROP, answer(refusal(422, "index_out_of_range"))], ow.IndexOutOfRange, "no"),
    ],
)
def test_a_saved_graph_that_may_have_written_says_so(connect, steps, error, message):
    with Puppet(*steps) as puppet, connect(puppet.url) as client, pytest.raises(error, match=message):
        client.run_graph("a")


def test_only_a_streamed_call_outlasts_its_timeout(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(_exchange, "time", clock)
    np.save(file := io.BytesIO(), Y)
    bodies = {"GET": file.getvalue(), "PUT": msgpack.packb({"name": "a", "dtype": "float64", "shape": [3]})}

    def slowly(body):
        for byte in body:
            clock.now += 60
            yield bytes([byte])

    transport = httpx.MockTransport(lambda x: httpx.Response(200, content=slowly(bodies.get(x.method, result(Y)))))
    with ow.Client(transport=transport) as client:
        assert np.array_equal(client.get(client.put("a", Y)), Y)
        with pytest.raises(ow.ConnectionFailed, match="none within 120"):
            client.run(ow.Neg(Y))
