"""The requests of the overload soak, each with its answer as plain NumPy and SciPy give it."""

import json
from dataclasses import dataclass, field
from typing import Any

import msgpack
import msgspec
import numpy as np
import scipy.special

from tests.support.servers import JSON, MSGPACK, packed, unpacked

MIB = 2**20
UPDATE = "stored update"
UPDATED_ROWS = np.arange(0, 4096, 64)


@dataclass(eq=False)
class Kind:
    name: str
    share: int  # of a thousand requests
    path: str
    media: str
    body: bytes
    expected: list[Any]
    _checked: set[bytes] = field(default_factory=set)

    def is_right(self, reply: bytearray) -> bool:
        """A reply is decoded only if none like it has been, or checking would take the cores from the server."""
        if any(reply == known for known in self._checked):
            return True
        outputs = (msgspec.json if self.media == JSON else msgspec.msgpack).decode(reply)["outputs"]
        right = len(outputs) == len(self.expected) and all(map(_agree, outputs, self.expected))
        if right:
            self._checked.add(bytes(reply))
        return right


def _agree(output: dict[str, Any], expected: Any) -> bool:
    if not isinstance(expected, np.ndarray):
        return output == expected
    got = unpacked({"dtype": "float32"} | output)  # an Open Inference output has a `datatype`
    return (got.dtype, got.shape) == (expected.dtype, expected.shape) and np.allclose(got, expected, 1e-5, 1e-5)


def stored_tables() -> dict[str, np.ndarray]:
    table = np.random.default_rng(0).standard_normal((2**14, 64), np.float32)
    return {"table": table, "counts": np.zeros((4096, 64), np.float32)}


def mix(largest: int) -> list[Kind]:
    """From 64 bytes to about `largest`. Most requests are small, and most of the work is in the few large ones."""
    random = np.random.default_rng(1)

    def floats(*shape: int) -> np.ndarray:
        return random.uniform(1, 2, shape).astype(np.float32)

    def kind(name: str, share: int, path: str, media: str, body: Any, *expected: Any) -> Kind:
        text = json.dumps(body, default=_listed).encode() if media == JSON else msgpack.packb(body, default=packed)
        return Kind(name, share, path, media, text, list(expected))

    def merge(name: str, share: int, media: str, count: int) -> Kind:
        a, b = floats(count), floats(count)
        return kind(name, share, "/exec", media, {"op": {"name": "mergeadd"}, "inputs": [a, b]}, a + b)

    tiny, query, slow = floats(8), floats(4096), floats(largest // 256).astype(np.float64)
    ids, bags, table = random.integers(2**14, size=256), np.arange(256) // 8, stored_tables()["table"]
    lookup = {
        "inputs": {"table": {"ref": "table"}, "ids": ids, "bags": bags},
        "nodes": [_node("rows", "gather", "table", "ids"), _node("sums", "segment_sum", "rows", "bags")],
        "outputs": ["sums"],
    }
    ones = np.ones((len(UPDATED_ROWS), 64), np.float32)
    update = {"op": {"name": "scatter_nd_add"}, "inputs": [{"ref": "counts"}, UPDATED_ROWS[:, None], ones]}
    x, w = floats(128, 64), floats(64, 64) / 64
    layer = {
        "inputs": {"x": x, "w": w},
        "nodes": [_node("h", "matmul", "x", "w"), _node("y", "sigmoid", "h")],
        "outputs": ["y"],
        "grad": {"of": "y", "wrt": ["w"]},
    }
    y = scipy.special.expit(x @ w)
    inference = {"inputs": [{"name": "x", "datatype": "FP32", "shape": query.shape, "data": query.tolist()}]}
    return [
        kind("64 bytes of msgpack", 400, "/ops/neg", MSGPACK, {"x": tiny}, -tiny),
        merge("small JSON", 200, JSON, 8),
        kind("stored lookup", 200, "/graph", MSGPACK, lookup, table[ids].reshape(32, 8, 64).sum(1)),
        kind(UPDATE, 60, "/exec", MSGPACK, update | {"into": ["counts"]}, {"ref": "counts"}),
        kind("graph with a gradient", 80, "/graph", MSGPACK, layer, y, x.T @ (y * (1 - y))),
        kind("Open Inference", 25, "/v2/models/neg/infer", JSON, inference, -query),
        merge("medium msgpack", 20, MSGPACK, largest // 256),
        merge("medium JSON", 4, JSON, largest // 1280),
        kind("slow op", 3, "/ops/zeta", MSGPACK, {"x": 3, "q": slow}, scipy.special.zeta(3, slow)),
        merge("large msgpack", 4, MSGPACK, largest // 32),
        merge("largest msgpack", 3, MSGPACK, largest // 8),
        merge("large JSON", 1, JSON, largest // 64),
    ]


def _node(name: str, op: str, *inputs: str) -> dict[str, Any]:
    return {"name": name, "op": {"name": op}, "inputs": inputs}


def _listed(array: np.ndarray) -> dict[str, Any]:
    return packed(array) | {"data": array.ravel().tolist()}
