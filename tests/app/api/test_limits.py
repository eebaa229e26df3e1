"""Hostile and huge bodies, and what they cost the server."""

import gzip
import json
import select
import socket
import sys
from functools import partial

import httpx
import msgpack
import numpy as np
import pytest

import opwire
from tests.support.servers import JSON, MSGPACK, Server, refusal

MIB = 2**20
MANY = 4 * MIB
NEG = {"op": {"name": "neg"}, "inputs": [[1]]}
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


@pytest.fixture(scope="module")
def tight():
    flags = "--max-request-bytes", "2MiB", "--max-memory-bytes", "3MiB", "--timeout", "2"
    with Server(*flags, OPWIRE_MAX_JSON_BYTES="100000", OPWIRE_TIMEOUT="overruled by the flag") as running:
        yield running


def start_upload(server, length):
    """A connection on which the server has admitted a body, and waits for it."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    headers = f"Host: x\r\nContent-Type: {MSGPACK}\r\nContent-Length: {length}\r\nExpect: 100-continue"
    connection.sendall(f"POST /exec HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection, connection.recv(4096)


def with_hole(media, template, filling):
    """`template`, with raw bytes in place of its one "?"."""
    if media == JSON:
        return json.dumps(template).encode().replace(b'"?"', filling)
    return msgpack.packb(template).replace(b"\xa1?", filling)


def fillings(media):
    if media == JSON:
        empties = b"[]," * MANY
        keys = b",".join(b'"%d":0' % key for key in range(MIB))
        return {
            "ragged at the end": b"[" + empties + b"[1]]",
            "ragged inside": b"[[[1]],[" + empties + b"[]]]",
            "objects": b"[" + b"{}," * MANY + b"{}]",
            "keys": b"{" + keys + b"}",
            "deep": b"[" * MANY + b"]" * MANY,
        }
    header = b"\xdd" + MANY.to_bytes(4)
    return {
        "ragged at the end": header + b"\x90" * (MANY - 1) + b"\x91\1",
        "ragged inside": b"\x92\x91\x91\1" + header + b"\x90" * MANY,
        "objects": header + b"\x80" * MANY,
        "keys": b"\xdf" + MANY.to_bytes(4) + b"\xa0\0" * MANY,
        "deep": b"\x91" * MANY + b"\1",
    }


PLACES = [
    ("/exec", "?"),
    ("/exec", {**NEG, "inputs": "?"}),
    ("/exec", {**NEG, "inputs": ["?"]}),
    ("/exec", {**NEG, "op": {"name": "neg", "i_args": "?"}}),
    ("/exec", {**NEG, "stray": "?"}),
    ("/ops/neg", {"x": {"dtype": "int8", "shape": "?", "data": [1]}}),
    ("/graph", {"inputs": "?", "nodes": "absent", "outputs": ["x"]}),
    ("/graph", {"nodes": "?", "outputs": ["x"]}),
]


@pytest.mark.slow
@needs_proc
@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_a_hostile_body_is_refused_in_memory_of_about_its_own_size(server, media):
    for name, filling in fillings(media).items():
        for path, template in PLACES:
            body = with_hole(media, template, filling)
            response, growth = server.peak_growth(lambda: server.post(path, body, media))  # noqa: B023
            assert refusal(response)[0] == (400 if name == "deep" else 422), (name, template)
            assert growth < 8 * len(body) + 8 * MIB, (name, template)
    assert server.ask("/exec", NEG)["outputs"][0]["data"] == [-1]


@needs_proc
def test_a_body_of_many_faults_is_refused_at_the_first(server):
    nodes = [{"name": f"n{number}", "op": {"name": "neg"}, "inputs": [1] * 4000} for number in range(120)]
    body = msgpack.packb({"nodes": nodes, "outputs": ["n0"]})
    response, growth = server.peak_growth(lambda: server.post("/graph", body, MSGPACK))
    assert response.json()["error"] == "node 'n0': inputs: expected a string, got 1"
    assert growth < 32 * MIB


@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_every_truncation_is_malformed(server, media):
    body = json.dumps(NEG).encode() if media == JSON else msgpack.packb(NEG)
    for damaged in [body[:length] for length in range(len(body))] + [body + body]:
        assert refusal(server.post("/exec", damaged, media)) == (400, "malformed")


@pytest.mark.parametrize("claim", [b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff"])
def test_a_length_that_the_body_only_claims(server, claim):
    assert refusal(server.post("/ops/neg", b"\x81\xa1x" + claim, MSGPACK)) == (400, "malformed")


@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_nesting_around_every_limit(server, media):
    for depth in (32, 33, 64, 65, *range(900, 1030), 20_000):
        nested = b"[" * depth + b"1" + b"]" * depth if media == JSON else b"\x91" * depth + b"\1"
        status = server.post("/ops/neg", with_hole(media, {"x": "?"}, nested), media).status_code
        assert status == (200 if depth <= 32 else 422 if depth <= 64 else 400)


def test_size_limits_name_their_setting_and_hold_for_chunked_bodies(tight):
    long_list = msgpack.packb({**NEG, "inputs": [[0] * 100_001]})
    cases = [(MSGPACK, bytes(2 * MIB + 1), "max_request_bytes"), (JSON, bytes(100_001), "max_json_bytes")]
    for media, body, setting in [*cases, (MSGPACK, long_list, "max_json_bytes")]:
        for content in (body, iter([body[:50_000], body[50_000:]])):
            response = tight.post("/exec", content, media)
            assert refusal(response) == (413, "too_large")
            assert setting in response.json()["error"]
    body = json.dumps(NEG).encode()
    assert tight.post("/exec", iter([body[:9], body[9:]])).json() == tight.ask("/exec", NEG)


@needs_proc
def test_a_compressed_body_is_held_to_the_limits_as_it_is_inflated(tight):
    bomb = gzip.compress(bytes(200 * MIB), 1)
    for media, setting in (MSGPACK, "max_request_bytes"), (JSON, "max_json_bytes"):
        response, growth = tight.peak_growth(partial(tight.post, "/exec", bomb, media, **{"content-encoding": "gzip"}))
        assert (refusal(response), setting in response.json()["error"]) == ((413, "too_large"), True)
        assert growth < 20 * MIB


def test_a_body_is_refused_by_its_length_before_it_is_sent(tight):
    connection, answer = start_upload(tight, 2**40)
    with connection:
        assert answer.startswith(b"HTTP/1.1 413")


def test_memory_that_can_never_be_had_is_413_and_memory_in_use_is_503(tight):
    with opwire.Client(tight.url) as client, pytest.raises(opwire.TooLarge, match="max_memory_bytes"):
        client.run(opwire.Neg(np.ones(int(1.6 * MIB), np.int8)))
    large = {"start": 0, "limit": 2 * MIB // 8}
    connection, answer = start_upload(tight, 2 * MIB)
    with connection:
        assert answer.startswith(b"HTTP/1.1 100")
        response = tight.post("/ops/range", large, MSGPACK)
        assert (*refusal(response), response.headers["retry-after"]) == (503, "overloaded", "1")
        assert connection.recv(4096).startswith(b"HTTP/1.1 504")
        assert tight.reserves_nothing()  # though the server still listens for the rest of the stalled body
    assert tight.ask("/ops/range", large, MSGPACK)["shapes"] == [[2 * MIB // 8]]


def test_a_long_graph_stops_at_the_timeout(tight):
    y = opwire.BroadcastTo(0.5, [50_000])
    for _ in range(600):
        y = opwire.Zeta(3, opwire.Sigmoid(y))
    with opwire.Client(tight.url) as client, pytest.raises(opwire.DeadlineExceeded, match="timeout"):
        client.run(y)


def large_call(name):
    random, size = np.random.default_rng(5), 8 * MIB
    data = np.ones(size, np.float32)
    return {
        "mergeadd": lambda: opwire.MergeAddOp(data, data + 1),
        "gather_nd": lambda: opwire.GatherNd(data, random.integers(size, size=(size, 1), dtype=np.int32)),
        "scatter_nd": lambda: opwire.ScatterNd(random.integers(size, size=(size, 1), dtype=np.int32), data, [size]),
        "sqrt_n": lambda: opwire.UnsortedSegmentSqrtN(data, random.integers(10**5, size=size, dtype=np.int32), 10**5),
    }[name]()


@needs_proc
@pytest.mark.parametrize("name", ["mergeadd", "gather_nd", "sqrt_n"])
def test_two_32_mib_inputs_are_not_copied(server, client, name):
    op = large_call(name)
    result, growth = server.peak_growth(lambda: client.run(op))
    assert growth < 1.5 * (64 * MIB + result.nbytes)
    np.testing.assert_array_equal(result, opwire.run(op))


@needs_proc
def test_a_scatter_of_scalars_takes_six_more_bytes_for_each_to_sort_them(server, client):
    op = large_call("scatter_nd")
    result, growth = server.peak_growth(lambda: client.run(op))
    assert growth < 64 * MIB + result.nbytes + 6 * op.updates.size + 8 * MIB  # the last is for the threads' blocks
    np.testing.assert_array_equal(result, opwire.run(op))


@needs_proc
def test_refused_bodies_do_not_pile_up(server, client):
    def refuse_many():
        for _ in range(12):
            with pytest.raises(opwire.IndexOutOfRange):
                client.run(opwire.Gather(np.ones(8 * MIB), 2**40))

    assert server.peak_growth(refuse_many)[1] < 2.5 * 64 * MIB


@pytest.mark.slow
def test_the_event_loop_answers_while_kernels_compile(tmp_path):
    with Server(until="live", NUMBA_CACHE_DIR=str(tmp_path)) as cold:
        assert refusal(cold.http.get("/health/ready")) == (503, "overloaded")
        assert cold.ask("/exec", NEG)["backend"] == "numpy"
        assert cold.http.get("/health/ready").status_code == 503  # so that was answered during the compile

        rare = json.dumps({"inputs": [{"dtype": "uint16", "data": [1]}]})
        with socket.create_connection(("127.0.0.1", cold.port), timeout=120) as slow:
            head = f"POST /ops/mergeadd HTTP/1.1\r\nHost: x\r\nContent-Type: {JSON}\r\nContent-Length: {len(rare)}"
            slow.sendall(f"{head}\r\n\r\n{rare}".encode())
            probes = []
            while not select.select([slow], [], [], 0.02)[0]:
                probes.append(cold.http.get("/health/live").status_code)
            assert slow.recv(4096).startswith(b"HTTP/1.1 200")
            assert probes[:3] == [200] * 3


@pytest.mark.slow
def test_several_workers_serve():
    with Server("--workers", "2") as pair:
        for _ in range(4):
            assert (
                httpx.post(f"{pair.url}/ops/mergeadd", json={"inputs": [1, 2]}, timeout=60).json()["backend"] == "numba"
            )
