"""What is sent again, what never is, and how long a call may take."""

import io
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import msgpack
import numpy as np
import pytest

import opwire as ow
from opwire import _deadline, _retries, _sessions
from tests.client.puppet import DROP, Puppet, answer, refusal, reply, result

Y = np.arange(3.0)
OK, BUSY = answer(reply(result(Y))), answer(refusal(503, "overloaded"))
PROXY_BUSY = answer(reply(b"Service Unavailable", 503))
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


@pytest.mark.parametrize("status", [500, 502, 503, 504])
@pytest.mark.parametrize("body", [b"<html>", b'{"error": "no healthy upstream", "code": "unavailable"}'])
def test_a_write_that_a_gateway_gave_up_on_is_in_doubt(connect, status, body):
    with (
        Puppet(answer(reply(body, status)), OK) as puppet,
        connect(puppet.url) as client,
        pytest.raises(ow.ConnectionFailed, match=DOUBT),
    ):
        client.delete("a")
    assert len(puppet.requests) == 1


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_no_write_is_sent_again_after_a_proxys_own_503(connect, write):
    with Puppet(PROXY_BUSY) as puppet, connect(puppet.url) as client, pytest.raises(ow.ConnectionFailed, match=DOUBT):
        write(client)
    assert len(puppet.requests) == 1


def test_after_a_proxys_own_503_a_saved_graph_may_only_read(connect):
    with Puppet(*[PROXY_BUSY] * 3, OK) as puppet, connect(puppet.url) as client:
        assert np.array_equal(client.run_graph("a")["y"], Y)
    assert [headers["opwire-read-only"] for _, headers in puppet.requests] == [None, "1", "1", "1"]


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        (401, ow.Unauthorized, "answered 401"),
        (403, ow.Forbidden, "answered 403"),
        (404, ow.ConnectionFailed, "answered 404"),
        (413, ow.TooLarge, "answered 413"),
        (301, ow.ConnectionFailed, "redirects to 'https://127.0.0.1/moved'"),
        (308, ow.ConnectionFailed, "redirects to 'https://127.0.0.1/moved'"),
    ],
)
def test_a_write_that_a_proxy_refuses_is_not_in_doubt(connect, status, error, message):
    step = answer(reply(b"<html>", status, b"Location: https://127.0.0.1/moved"))
    with Puppet(step) as puppet, connect(puppet.url) as client, pytest.raises(error, match=message) as caught:
        client.delete("a")
    assert (DOUBT in str(caught.value), len(puppet.requests)) == (False, 1)


@pytest.mark.parametrize("wait", ["0", "Sun, 06 Nov 1994 08:49:37 GMT", "soon", "-1"])
def test_a_write_is_sent_again_after_a_proxys_429(connect, wait):
    steps = reply(b"slow down", 429, f"Retry-After: {wait}".encode()), reply(b"", 204)
    with Puppet(*map(answer, steps)) as puppet, connect(puppet.url) as client:
        client.delete("a")
    assert len(puppet.requests) == 2


@pytest.mark.parametrize("wait", ["30", "Sun, 06 Nov 1994 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"])
def test_retry_after_is_seconds_or_a_date(monkeypatch, wait):
    pauses, now = [], datetime(1994, 11, 6, 8, 49, 7, tzinfo=UTC).timestamp()
    monkeypatch.setattr(_retries, "time", SimpleNamespace(time=lambda: now))
    monkeypatch.setattr(_sessions, "time", SimpleNamespace(sleep=pauses.append))
    with (
        Puppet(answer(reply(b"", 429, f"Retry-After: {wait}".encode())), OK) as puppet,
        ow.Client(puppet.url) as client,
    ):
        client.run(ow.Neg(Y))
    assert pauses == [pytest.approx(30, abs=0.1)]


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
        ([DROP, answer(reply(b"<html>", 401))], ow.ConnectionFailed, DOUBT),
        ([DROP], ow.ConnectionFailed, DOUBT),
        ([DROP, answer(refusal(422, "index_out_of_range"))], ow.IndexOutOfRange, "no"),
    ],
)
def test_a_saved_graph_that_may_have_written_says_so(connect, steps, error, message):
    with Puppet(*steps) as puppet, connect(puppet.url) as client, pytest.raises(error, match=message):
        client.run_graph("a")


def test_only_a_streamed_call_outlasts_its_timeout(clock):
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


@pytest.fixture
def clock(monkeypatch):
    """The clock of deadlines, which moves only when a test moves it."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(_deadline, "time", clock)
    return clock


@pytest.mark.parametrize("proxied", [False, True])
def test_the_timeout_ends_an_upload_that_keeps_moving(connect, clock, monkeypatch, proxied):
    x, received = np.zeros(2**26, np.uint8), []

    def slow_link(handler):
        while chunk := handler.rfile.read1(2**20):
            received.append(len(chunk))
            clock.now += len(chunk) / 1e4

    with Puppet(slow_link) as puppet:
        monkeypatch.setenv("http_proxy", puppet.url)
        monkeypatch.setenv("no_proxy", "" if proxied else "*")
        with connect(puppet.url) as client, pytest.raises(ow.ConnectionFailed, match="none within 120"):
            client.run(ow.Neg(x))
        assert puppet.hung_up.wait(60)
    assert 0 < sum(received) < x.nbytes / 2


def test_the_requests_of_one_call_share_its_timeout(connect, clock):
    def slowly(request):
        clock.now += 100
        waits.append(request.extensions["timeout"]["read"])
        inferred = msgpack.packb({"dtypes": ["float64"], "shapes": [[3]]})
        return httpx.Response(200, content=inferred) if len(waits) == 1 else httpx.Response(404)

    waits, x = [], ow.Placeholder("x", "float64", [3])
    with connect(transport=httpx.MockTransport(slowly)) as client, pytest.raises(ow.ConnectionFailed):
        client.run(-x, feeds={x: ow.Stored("a")})
    assert waits == [120, 20]
