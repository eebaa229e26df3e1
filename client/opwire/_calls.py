"""What the clients send and how they read the answer, with no I/O: each method of theirs is a `Call`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from opwire import _replies
from opwire._bodies import Body, msgpack_body, tensor_body
from opwire._graphs import Options, write_feeds, write_graph, write_lone_op, write_saved_graph, write_specs
from opwire._replies import Entry
from opwire_ops.autodiff import deferred
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, within
from opwire_ops.core.names import check_name, check_stored_name
from opwire_ops.core.spec import Spec
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.feeds import Feeds, check_feed, stored_feeds
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Stored, Tensor, read_data
from opwire_ops.runtime.planning import check_backend
from opwire_ops.runtime.results import Wanted, deliver, destinations, graph_of
from opwire_ops.wire.writing import MSGPACK, NPY

T = TypeVar("T")

Name: TypeAlias = str | Stored
Into: TypeAlias = Name | Sequence[Name | None] | None
NamedInto: TypeAlias = Into | Mapping[str, Name | None]


class Writes(Enum):
    NO = "no"
    MAYBE = "maybe"  # only the server knows what a saved graph does
    YES = "yes"


@dataclass
class Call(Generic[T]):
    """`read` turns the reply into the result, or into the call that is to follow."""

    method: str
    path: str
    read: Callable[[memoryview], "T | Call[T]"]
    body: Body = field(default_factory=lambda: msgpack_body([]))
    writes: Writes = Writes.NO
    accept: str = MSGPACK
    success: int = 200
    streams: bool = False  # it may take any time, as long as bytes keep moving


_NOTHING: Call[Any] = Call("GET", "/health/live", lambda _: [])  # a server refuses a graph with no outputs


def run(ops: Wanted, feeds: Feeds | None, out: Any, into: Into, backend: str) -> Call[Any]:
    if isinstance(into, Mapping):
        raise InvalidArgument("into is a name, or a list with a name or None for each output; got a mapping")
    options = _options(into, backend)
    writes = Writes.YES if _stores(options) else Writes.NO
    if isinstance(ops, Op) and feeds is None and (pieces := write_lone_op(ops, options)):
        return Call("POST", "/exec", _reader(ops, ops._output_count, out, options), msgpack_body(pieces), writes)
    graph = graph_of(ops)
    read = _reader(ops, len(graph.outputs), out, options)

    def send(graph: Graph) -> Call[Any]:
        return Call("POST", "/graph", read, msgpack_body(write_graph(graph, feeds, options)), writes)

    return _resolved(graph, feeds, send) if graph.outputs else _NOTHING


def _reader(ops: Wanted, count: int, out: Any, options: Options) -> Callable[[memoryview], Any]:
    targets = destinations(out, count)
    if (names := options.get("into")) is not None:
        if len(names) != count:
            raise InvalidArgument(f"into has {len(names)} name(s), expected one for each of {count} output(s)")
        if any(name and target is not None for name, target in zip(names, targets, strict=True)):
            raise InvalidArgument("an output goes either to out or to into, but not to both")
    return lambda body: deliver(ops, _replies.outputs(body)[1], targets)


def infer(ops: Wanted, feeds: Feeds | None) -> Call[list[Spec]]:
    graph = graph_of(ops)
    return _resolved(graph, feeds, lambda graph: _infer(graph, feeds, _replies.specs)) if graph.outputs else _NOTHING


def _infer(graph: Graph, feeds: Feeds | None, read: Callable[[memoryview], T | Call[T]]) -> Call[T]:
    return Call("POST", "/infer", read, msgpack_body(write_specs(graph, feeds)))


def _resolved(graph: Graph, feeds: Feeds | None, then: Callable[[Graph], Call[T]]) -> Call[T]:
    """`then(graph)`, after asking for the specs of any stored tensors that are fed, or that gradients wait for."""
    pending, fed = deferred.unresolved(graph), stored_feeds(graph, feeds)
    if not (pending or fed):
        return then(graph)
    tensors = [*pending, *fed.values()]

    def read(body: memoryview) -> Call[T]:
        specs = {tensor.name: spec for tensor, spec in zip(tensors, _replies.specs(body), strict=True)}
        for placeholder, feed in fed.items():  # on the wire it is only a ref, which the server cannot check
            check_feed(placeholder, specs[feed.name])
        return then(deferred.resolve(graph, specs) if pending else graph)

    return _infer(Graph(tensors), None, read)


def ops() -> Call[list[Entry]]:
    return Call("GET", "/ops", partial(_replies.listing, "ops"))


def put(name: Name, data: Any) -> Call[Stored]:
    path = _tensor_path(name)
    with within("put"):
        array = read_data(data)
        body = tensor_body(array.as_written() if isinstance(array, Untyped) else array)
    return Call("PUT", path, _replies.stored, body, Writes.YES, streams=True)


def get(name: Name) -> Call[Array]:
    return Call("GET", _tensor_path(name), _replies.tensor, accept=f"{NPY}, {MSGPACK};q=0.5", streams=True)


def download(name: Name) -> Call[None]:
    return Call("GET", _tensor_path(name), _replies.nothing, accept=NPY, streams=True)


def delete(name: Name) -> Call[None]:
    return Call("DELETE", _tensor_path(name), _replies.nothing, writes=Writes.YES, success=204)


def tensors() -> Call[list[Entry]]:
    return Call("GET", "/tensors", partial(_replies.listing, "tensors"))


def download_store() -> Call[None]:
    return Call("GET", "/backup", _replies.nothing, accept="application/x-tar", streams=True)


def put_graph(name: str, outputs: Mapping[str, Tensor], into: NamedInto) -> Call[Entry]:
    path = _graph_path(name)
    if not isinstance(outputs, Mapping) or not outputs:
        raise InvalidArgument(f"a saved graph maps one or more output names to ops, got {show(outputs)}")
    for output, tensor in outputs.items():
        with within(f"output {show(check_name(output))}"):
            if not isinstance(tensor, Tensor):
                raise InvalidArgument(f"expected an op, got {show(tensor)}")
            if isinstance(tensor, Op) and tensor._output_count > 1:
                raise InvalidArgument(f"{tensor.op_name} has {tensor._output_count} outputs: pick one with op[i]")
    options = _options(into, "auto")

    def send(graph: Graph) -> Call[Entry]:
        body = msgpack_body(write_saved_graph(dict(zip(outputs, graph.outputs, strict=True)), options))
        return Call("PUT", path, _replies.entry, body, Writes.YES)

    return _resolved(Graph(list(outputs.values())), None, send)


def run_graph(name: str, feeds: Feeds | None, into: NamedInto, backend: str) -> Call[dict[str, Any]]:
    def read(body: memoryview) -> dict[str, Any]:
        return dict(zip(*_replies.outputs(body), strict=True))

    options = _options(into, backend)
    writes = Writes.YES if _stores(options) else Writes.MAYBE
    return Call("POST", f"{_graph_path(name)}/run", read, msgpack_body(write_feeds(feeds, options)), writes)


def get_graph(name: str) -> Call[Entry]:
    return Call("GET", _graph_path(name), _replies.entry)


def graphs() -> Call[list[Entry]]:
    return Call("GET", "/graphs", partial(_replies.listing, "graphs"))


def delete_graph(name: str) -> Call[None]:
    return Call("DELETE", _graph_path(name), _replies.nothing, writes=Writes.YES, success=204)


def _options(into: NamedInto, backend: str) -> Options:
    """A body's `backend` and `into`. What has its default is left out."""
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


def _tensor_path(name: Name) -> str:
    return f"/tensors/{_stored_name(name)}"


def _graph_path(name: str) -> str:
    return f"/graphs/{check_stored_name(name)}"
