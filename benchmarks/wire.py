"""Measure the SDK and the server against Triton with tritonclient, and against a bare socket. Linux only.

Run from the repository's root: python -m benchmarks.wire [round-trips | load]
"""

import argparse
import os
import shutil
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec

import httpx
import msgpack
import numpy as np

import opwire
from benchmarks.bare_socket import bare_socket
from benchmarks.timing import median_milliseconds, print_heading, print_row
from benchmarks.triton_server import MODEL, Unavailable, triton_server
from benchmarks.wrk import CONNECTIONS, Post, requests_a_second
from tests.support.servers import MSGPACK, Server, packed, unpacked

# Each tensor's bytes, and the rounds and the calls in a round that time it.
SIZES = {"64 B": (64, 15, 100), "1 MiB": (2**20, 10, 8), "32 MiB": (2**25, 5, 1)}
BAGS, BAG_SIZE, TABLE = 32, 20, (100_000, 64)
LOAD_ROUNDS, LOAD_SECONDS = 3, 1

random = np.random.default_rng(0)


def round_trips() -> None:
    with Server() as server, opwire.Client(server.url) as client, ExitStack() as stack:
        address = start_triton(stack, instances=1)
        print_heading(
            "mergeadd of two float32 tensors", "opwire", "Triton", "bare socket", "Triton / opwire", "opwire / socket"
        )
        for label, (size, rounds, repeats) in SIZES.items():
            a, b = operands(size)
            with bare_socket(a, b) as echo, ExitStack() as clients:
                calls = {"opwire": opwire_call(client, a, b)}
                if address:
                    calls["Triton"] = triton_call(clients, address, a, b)
                for call in calls.values():
                    np.testing.assert_array_equal(call(), a + b)
                np.testing.assert_array_equal(echo(), b)
                times = median_milliseconds(calls | {"socket": echo}, rounds, repeats)
            ours, theirs, floor = times["opwire"], times.get("Triton"), times["socket"]
            milliseconds = ["missing" if time is None else f"{time:.3g} ms" for time in (ours, theirs, floor)]
            print_row(f"{label} each", *milliseconds, ratio(theirs, ours), ratio(ours, floor))
        pooling(client)


def pooling(client: opwire.Client) -> None:
    table = random.standard_normal(TABLE, np.float32)
    ids, bags = (opwire.Placeholder(name, "int64", [None]) for name in ("ids", "bags"))
    rows = opwire.Gather(client.put("table", table), ids)
    client.put_graph("pool", {"vectors": opwire.UnsortedSegmentSqrtN(rows, bags, BAGS)})

    def feeds() -> dict[str, np.ndarray]:
        return {"ids": random.integers(len(table), size=BAGS * BAG_SIZE), "bags": np.arange(BAGS).repeat(BAG_SIZE)}

    fed = feeds()
    expected = table[fed["ids"]].reshape(BAGS, BAG_SIZE, -1).sum(1, np.float64) / np.sqrt(BAG_SIZE)
    np.testing.assert_allclose(client.run_graph("pool", fed)["vectors"], expected, rtol=1e-6)
    size, rounds, repeats = SIZES["64 B"]
    batches = [feeds() for _ in range(rounds * (repeats + 1))]
    calls = {"pool": lambda: client.run_graph("pool", batches.pop()), "add": opwire_call(client, *operands(size))}
    times = median_milliseconds(calls, rounds, repeats)
    print_heading("a saved graph over a stored table", "time", "64 B mergeadd", "ratio")
    label = f"pool {BAGS} bags of {BAG_SIZE} ids from {TABLE[0]:,} x {TABLE[1]}"
    print_row(label, f"{times['pool']:.3g} ms", f"{times['add']:.3g} ms", ratio(times["pool"], times["add"]))


def load() -> None:
    """Both servers, and wrk, may use every core. Each is run with one process, and with one for each core."""
    if not shutil.which("wrk"):
        print("\nwrk is missing, so requests a second are not measured.")
        return
    a, b = operands(64)
    print_heading(f"64 B requests a second, {CONNECTIONS} connections", "opwire", "Triton", "opwire / Triton")
    for count in sorted({1, len(os.sched_getaffinity(0))}):
        with Server("--workers", str(count)) as server, ExitStack() as stack:
            posts = {"opwire": opwire_post(server.url, a, b)}
            if address := start_triton(stack, instances=count):
                posts["Triton"] = triton_post(address, a, b)
            samples: dict[str, list[float]] = {name: [] for name in posts}
            for _ in range(1 + LOAD_ROUNDS):  # the first warms up
                for name, post in posts.items():
                    samples[name].append(requests_a_second(post, LOAD_SECONDS))
        rates = {name: statistics.median(rates[1:]) for name, rates in samples.items()}
        ours, theirs = rates["opwire"], rates.get("Triton")
        cells = ["missing" if rate is None else f"{rate:,.0f}" for rate in (ours, theirs)]
        print_row(f"{count} worker(s) or model instance(s)", *cells, ratio(ours, theirs))


def operands(size: int) -> tuple[np.ndarray, np.ndarray]:
    return random.standard_normal(size // 4, np.float32), random.standard_normal(size // 4, np.float32)


def ratio(a: float | None, b: float | None) -> str:
    return "" if a is None or b is None else f"{a / b:.2f}x"


def opwire_call(client: opwire.Client, a: np.ndarray, b: np.ndarray) -> Callable[[], np.ndarray]:
    return lambda: client.run(opwire.MergeAddOp(a, b))


def opwire_post(url: str, a: np.ndarray, b: np.ndarray) -> Post:
    body = msgpack.packb({"op": {"name": "mergeadd"}, "inputs": [packed(a), packed(b)]})
    post = Post(f"{url}/exec", {"Content-Type": MSGPACK}, body)
    np.testing.assert_array_equal(unpacked(msgpack.unpackb(reply_to(post))["outputs"][0]), a + b)
    return post


def start_triton(stack: ExitStack, instances: int) -> str | None:
    try:
        if not find_spec("tritonclient"):
            raise Unavailable("tritonclient is not installed")
        return stack.enter_context(triton_server(instances))
    except Unavailable as reason:
        print(f"\nTriton is missing: {reason}\n")
        return None


def triton_inputs(a: np.ndarray, b: np.ndarray) -> list[object]:
    from tritonclient.http import InferInput

    return [InferInput(name, x.shape, "FP32").set_data_from_numpy(x) for name, x in {"a": a, "b": b}.items()]


def triton_call(stack: ExitStack, address: str, a: np.ndarray, b: np.ndarray) -> Callable[[], np.ndarray]:
    """With no outputs named, tritonclient asks for all of them in binary."""
    from tritonclient.http import InferenceServerClient

    client = stack.enter_context(InferenceServerClient(address))
    return lambda: client.infer(MODEL, triton_inputs(a, b)).as_numpy("sum")


def triton_post(address: str, a: np.ndarray, b: np.ndarray) -> Post:
    from tritonclient.http import InferenceServerClient

    body, json_size = InferenceServerClient.generate_request_body(triton_inputs(a, b))
    post = Post(f"http://{address}/v2/models/{MODEL}/infer", {"Inference-Header-Content-Length": str(json_size)}, body)
    np.testing.assert_array_equal(np.frombuffer(reply_to(post)[-a.nbytes :], np.float32), a + b)
    return post


def reply_to(post: Post) -> bytes:
    return httpx.post(post.url, headers=post.headers, content=post.body).raise_for_status().content


if __name__ == "__main__":
    parts = {"round-trips": round_trips, "load": load}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: both")
    chosen = parser.parse_args().part
    for part in [parts[chosen]] if chosen else parts.values():
        part()
