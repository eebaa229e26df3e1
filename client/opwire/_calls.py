"""Each method of the clients as a `Call`: what to send, and how to decode the response. Nothing here does I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, TypeAlias, TypeVar

import httpx
import msgspec

from opwire import _decoding, _encoding
from opwire._decoding import Entry
from opwire._encoding import Body, Options
from opwire_ops.autodiff import deferred
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, within
from opwire_ops.core.names import check_name, check_stored_name
from opwire_ops.core.spec import Spec
from opwire_ops.graph.feeds import Feeds, check_feed, stored_feeds, with_defaults
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.model import declared_inputs
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Stored, Tensor
from opwire_ops.runtime.planning import check_backend
from opwire_ops.runtime.results import Wanted, deliver, destinations, graph_of
from opwire_ops.tables.definition import Definition
from opwire_ops.wire.writing import MSGPACK, NPY

T = TypeVar("T")

Name: TypeAlias = str | Stored
Into: TypeAlias = Name | Sequence[Name | None] | None
NamedInto: TypeAlias = Into | Mapping[str, Name | None]

_NO_BODY = Body(MSGPACK, 0, list)


class Writes(Enum):
    """Whether a call changes the store, which decides whether it may be sent twice."""

    NO = "no"
    MAYBE = "maybe"  # only the server knows what a saved graph does
    YES = "yes"
    KEYED = "keyed"  # yes, on a route that only servers which honour idempotency keys have


@dataclass
class Call(Generic[T]):
    """One request. `decode` turns the response's body into the result, or into the call that is to follow."""

    method: str
    path: str
    decode: Callable[[memoryview], "T | Call[T]"]
    body: Body = _NO_BODY
    writes: Writes = Writes.NO
    accept: str = MSGPACK
    success: int = 200
    streamed: bool = False  # it may take any time, as long as bytes keep moving
    consume: Callable[[Iterator[bytes], httpx.Headers], T] | None = None  # streams a response, in place of `decode`


def download(
    path: str, accept: str, consume: Callable[[Iterator[bytes], httpx.Headers], T], method: str = "GET"
) -> Call[T]:
    """A call whose response is never all in memory. Each attempt calls `consume` anew."""
    return Call(method, path, _decoding.nothing, accept=accept, streamed=True, consume=consume)


_NO_OUTPUTS: Call[Any] = Call("GET", "/health/live", lambda _: [])  # a server refuses a graph with no outputs


def run(ops: Wanted, feeds: Feeds | None, out: Any, into: Into, backend: str) -> Call[Any]:
    if isinstance(into, Mapping):
        raise InvalidArgument("into is a name, or a list with a name or None for each output; got a mapping")
    options = _options(into, backend)
    writes = Writes.YES if _stores(options) else Writes.NO
    if isinstance(ops, Op) and feeds is None and (body := _encoding.encode_lone_op(ops, options)):
        return Call("POST", "/exec", _run_decoder(ops, ops._output_count, out, options), body, writes)
    graph = graph_of(ops)
    feeds = with_defaults(graph, feeds)
    decode = _run_decoder(ops, len(graph.outputs), out, options)

    def send(graph: Graph) -> Call[Any]:
        return Call("POST", "/graph", decode, _encoding.encode_graph(graph, feeds, options), writes)

    return _with_stored_specs(graph, feeds, send) if graph.outputs else _NO_OUTPUTS


def _run_decoder(ops: Wanted, count: int, out: Any, options: Options) -> Callable[[memoryview], Any]:
    targets = destinations(out, count)
    if (names := options.get("into")) is not None:
        if len(names) != count:
            raise InvalidArgument(f"into has {len(names)} name(s), expected one for each of {count} output(s)")
        if any(name and target is not None for name, target in zip(names, targets, strict=True)):
            raise InvalidArgument("an output goes either to out or to into, but not to both")
    return lambda body: deliver(ops, _decoding.outputs(body)[1], targets)


def infer(ops: Wanted, feeds: Feeds | None) -> Call[list[Spec]]:
    graph = graph_of(ops)

    def send(graph: Graph) -> Call[list[Spec]]:
        return Call("POST", "/infer", _decoding.specs, _encoding.encode_specs(graph, feeds))

    return _with_stored_specs(graph, feeds, send) if graph.outputs else _NO_OUTPUTS


def _with_stored_specs(graph: Graph, feeds: Feeds | None, then: Callable[[Graph], Call[T]]) -> Call[T]:
    """Returns `then(graph)`, or first a call for the specs of stored tensors that are fed or that some node needs."""
    pending, fed = deferred.unresolved(graph), stored_feeds(graph, feeds)
    if not (pending or fed):
        return then(graph)
    tensors = [*pending, *fed.values()]

    def decode(body: memoryview) -> Call[T]:
        specs = {tensor.name: spec for tensor, spec in zip(tensors, _decoding.specs(body), strict=True)}
        for placeholder, feed in fed.items():  # on the wire it is only a ref, which the server cannot check
            check_feed(placeholder, specs[feed.name])
        return then(deferred.resolve(graph, specs) if pending else graph)

    return Call("POST", "/infer", decode, _encoding.encode_specs(Graph(tensors), None))


def listing(kind: str) -> Call[list[Entry]]:
    return Call("GET", f"/{kind}", lambda body: msgspec.convert(_decoding.entry(body).get(kind), list[Entry]))


def put(name: Name, data: Any) -> Call[Stored]:
    name = _stored_name(name)
    with within("put"):
        body = _encoding.encode_tensor(_encoding.read_array(data))
    return Call("PUT", tensor_path(name), lambda data: _decoding.stored(name, data), body, Writes.YES, streamed=True)


def get(name: Name) -> Call[Array]:
    return Call("GET", tensor_path(name), _decoding.tensor, accept=f"{NPY}, {MSGPACK};q=0.5", streamed=True)


def delete(name: Name) -> Call[None]:
    return Call("DELETE", tensor_path(name), _decoding.nothing, writes=Writes.YES, success=204)


def put_graph(name: str, outputs: Mapping[str, Tensor], into: NamedInto) -> Call[Entry]:
    if not isinstance(outputs, Mapping) or not outputs:
        raise InvalidArgument(f"a saved graph maps one or more output names to ops, got {show(outputs)}")
    for output, tensor in outputs.items():
        with within(f"output {show(check_name(output))}"):
            if not isinstance(tensor, Tensor):
                raise InvalidArgument(f"expected an op, got {show(tensor)}")
            if isinstance(tensor, Op) and tensor._output_count > 1:
                raise InvalidArgument(f"{tensor.op_name} has {tensor._output_count} outputs: pick one with op[i]")
    path, options, declared = graph_path(name), _options(into, "auto"), declared_inputs(outputs)

    def send(graph: Graph) -> Call[Entry]:
        body = _encoding.encode_saved_graph(dict(zip(outputs, graph.outputs, strict=True)), declared, options)
        return Call("PUT", path, _decoding.entry, body, Writes.YES)

    return _with_stored_specs(Graph(list(outputs.values())), None, send)


def run_graph(name: str, feeds: Feeds | None, into: NamedInto, backend: str) -> Call[dict[str, Any]]:
    def decode(body: memoryview) -> dict[str, Any]:
        return dict(zip(*_decoding.outputs(body), strict=True))

    options = _options(into, backend)
    writes = Writes.YES if _stores(options) else Writes.MAYBE
    return Call("POST", f"{graph_path(name)}/run", decode, _encoding.encode_feeds(feeds, options), writes)


def delete_graph(name: str) -> Call[None]:
    return Call("DELETE", graph_path(name), _decoding.nothing, writes=Writes.YES, success=204)


def create_table(name: str, definition: Definition, exist_ok: bool, make: Callable[[Entry], T]) -> Call[T]:
    body = _encoding.encode_fields(definition.to_dict() | {"exist_ok": bool(exist_ok)})
    return Call("PUT", table_path(name), lambda reply: make(_decoding.entry(reply)), body, Writes.KEYED)


def table(name: str, make: Callable[[Entry], T]) -> Call[T]:
    return Call("GET", table_path(name), lambda reply: make(_decoding.entry(reply)))


def delete_table(name: str) -> Call[None]:
    return Call("DELETE", table_path(name), _decoding.nothing, writes=Writes.KEYED, success=204)


def _options(into: NamedInto, backend: str) -> Options:
    """A body's `backend` and `into` fields. A field that has its default is left out."""
    options: dict[str, Any] = {} if check_backend(backend) == "auto" else {"backend": backend}
    if isinstance(into, Mapping):
        options["into"] = {check_name(output): _target(name) for output, name in into.items()} or None
    elif into is not None:
        options["into"] = list(map(_target, into if isinstance(into, list | tuple) else [into]))
    return options


def _stores(options: Options) -> bool:
    names = options.get("into") or ()
    return any(names.values() if isinstance(names, dict) else names)


def _target(name: Any) -> str | None:
    with within("into"):
        return None if name is None else _stored_name(name)


def _stored_name(name: Name) -> str:
    return check_stored_name(name.name if isinstance(name, Stored) else name)


def tensor_path(name: Name) -> str:
    return f"/tensors/{_stored_name(name)}"


def table_path(name: str) -> str:
    return f"/tables/{check_stored_name(name)}"


def graph_path(name: str) -> str:
    return f"/graphs/{check_stored_name(name)}"
