"""What the clients send and how they read the answer, with no I/O: each method of theirs is a `Call`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from opwire._graphs import write_graph
from opwire_ops import dtypes
from opwire_ops.dtypes import Array
from opwire_ops.inference import Feeds
from opwire_ops.planning import check_backend
from opwire_ops.results import Wanted, deliver, destinations, graph_of
from opwire_ops.spec import Spec
from opwire_ops.wire.tensors import from_bytes
from opwire_ops.wire.writing import Piece

T = TypeVar("T")


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    body: list[Piece]
    read: Callable[[memoryview], T]


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class _Result(msgspec.Struct):
    outputs: list[_Tensor]


class _Inferred(msgspec.Struct):
    dtypes: list[str]
    shapes: list[list[int | None]]


class _Catalogue(msgspec.Struct):
    ops: list[dict[str, Any]]


_decode_result = msgspec.msgpack.Decoder(_Result).decode
_NOTHING: Call[Any] = Call("GET", "/health/live", [], lambda _: [])  # a server refuses a graph with no outputs


def run(ops: Wanted, feeds: Feeds | None, out: Any, backend: str) -> Call[Any]:
    graph = graph_of(ops)
    targets = destinations(out, len(graph.outputs))
    if not graph.outputs:
        return _NOTHING

    def read(body: memoryview) -> Any:
        return deliver(ops, list(map(_array, _decode_result(body).outputs)), targets)

    return Call("POST", "/graph", write_graph(graph, feeds, values=True, backend=check_backend(backend)), read)


def _array(tensor: _Tensor) -> Array:
    array = from_bytes(tensor.data, dtypes.NUMPY[dtypes.parse(tensor.dtype)], tensor.shape)
    return array if array.flags.writeable and array.flags.aligned else np.array(array)


def infer(ops: Wanted, feeds: Feeds | None) -> Call[list[Spec]]:
    if not (graph := graph_of(ops)).outputs:
        return _NOTHING

    def read(body: memoryview) -> list[Spec]:
        inferred = msgspec.msgpack.decode(body, type=_Inferred)
        return list(map(Spec, inferred.dtypes, inferred.shapes))

    return Call("POST", "/infer", write_graph(graph, feeds, values=False), read)


def ops() -> Call[list[dict[str, Any]]]:
    return Call("GET", "/ops", [], lambda body: msgspec.msgpack.decode(body, type=_Catalogue).ops)
