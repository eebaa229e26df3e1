"""Encoding the bodies of requests: a tensor, one op, a graph, a saved graph's feeds, or a table's arguments."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from opwire_ops.catalog.calculus import identity
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, within
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.names import check_name
from opwire_ops.core.spec import Known, Spec, parse_shape
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.feeds import Bound, Feeds, bind, by_name, defaults_of, placeholder_label, require_feeds
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.op import Op
from opwire_ops.graph.pending import Pending
from opwire_ops.graph.tensors import Key, Output, Placeholder, Stored, TensorLike, key_of, read_data
from opwire_ops.wire import npy
from opwire_ops.wire.writing import MSGPACK, NPY, Payload, Piece, fields_to_msgpack, msgpack_head, to_msgpack

Options = Mapping[str, Any]

_BLOCK_BYTES = 1 << 20  # the most that is copied at a time


@dataclass(frozen=True)
class Body:
    """A request's body. Each attempt calls `pieces` anew, and sends each piece before it asks for the next."""

    media: str
    size: int
    pieces: Callable[[], Iterable[Piece]]


def encode_tensor(array: Array) -> Body:
    """An `.npy` file, which the server streams to disk, or msgpack for bfloat16, which that format lacks."""
    spec = Spec(array.dtype, array.shape)
    if spec.dtype == "bfloat16":
        media, head = MSGPACK, msgpack_head(spec.dtype, array.shape)
    else:
        media, head = NPY, npy.header(spec)

    def pieces() -> Iterator[Piece]:
        yield head
        length = _BLOCK_BYTES // array.itemsize
        for block in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=length):
            # Only a block that is not yet in C order and native byte order is copied.
            yield np.ascontiguousarray(block, dtypes.NUMPY[spec.dtype]).view(np.uint8).data

    return Body(media, len(head) + array.nbytes, pieces)


def encode_lone_op(op: Op, options: Options) -> Body | None:
    """A body for `/exec`, which is less work at both ends. None if the op has a name, other ops or a shared input."""
    if op._name or op._stem != op.op_name or isinstance(op, Pending):
        return None
    operands = op._sent_operands
    if len({x.key for x in operands if not isinstance(x.tensor, (Op, Output, Placeholder))}) < len(operands):
        return None
    inputs = []
    for operand in operands:
        with within(f"{op.op_name}: {operand.label}"):
            inputs.append(_read_leaf(operand.tensor))
    return _msgpack_body(inputs, {"op": _describe(op), **options})


def encode_graph(graph: Graph, feeds: Feeds | None, options: Options) -> Body:
    require_feeds(graph, bound := bind(graph, feeds))
    return _GraphEncoder(graph, graph.names, bound, graph.leaves).encode(options)


def encode_specs(graph: Graph, feeds: Feeds | None) -> Body:
    """A body for `/infer`. An array goes as its dtype and shape alone, unless its values set a shape."""
    return _GraphEncoder(graph, graph.names, bind(graph, feeds), graph.shape_setters).encode({})


def encode_saved_graph(outputs: Mapping[str, TensorLike], declared: list[Placeholder], options: Options) -> Body:
    """On the wire an output is the name of a node or an input, so each output's node takes the output's name."""
    owners: dict[Key, str] = {}
    tensors = []
    for name, tensor in outputs.items():
        if key_of(tensor) in owners or not _can_be_named(tensor, name):
            tensor = identity(tensor)
        owners[key_of(tensor)] = name
        tensors.append(tensor)
    defaults = defaults_of(Graph([*tensors, *declared]))
    graph = Graph([*tensors, *declared, *defaults.values()])
    names = graph.names | owners
    taken = set(names.values())
    for key, name in graph.names.items():
        if name in outputs and key not in owners:
            if isinstance(graph.leaves.get(key), Placeholder):
                raise InvalidArgument(f"the name {show(name)} is used twice: for a placeholder and for an output")
            names[key] = next(free for number in count(2) if (free := f"{name}_{number}") not in taken)
            taken.add(names[key])
    if defaults:
        options = {**options, "defaults": {name: names[key_of(default)] for name, default in defaults.items()}}
    return _GraphEncoder(graph, names, bind(graph, None), graph.leaves).encode(options, len(tensors))


def _can_be_named(tensor: TensorLike, name: str) -> bool:
    if isinstance(tensor, Placeholder):
        return tensor.name == name
    return isinstance(tensor, Op) or (isinstance(tensor, Output) and tensor.index == 0)


def encode_feeds(feeds: Feeds | None, options: Options) -> Body:
    inputs: dict[str, Payload] = {}
    for name, data in by_name(feeds).items():
        with within(placeholder_label(check_name(name))):
            inputs[name] = _read_leaf(data)
    return _msgpack_body(inputs, options)


def _msgpack_body(inputs: list[Any] | dict[str, Payload], fields: Options) -> Body:
    return _body_of(to_msgpack("inputs", inputs, fields))


def encode_fields(fields: Options) -> Body:
    return _body_of(fields_to_msgpack(fields))


def _body_of(pieces: list[Piece]) -> Body:
    return Body(MSGPACK, sum(map(len, pieces)), lambda: pieces)


def read_array(data: Any) -> Array:
    """Data as an array, with lists in the dtype that they are written in."""
    array = read_data(data)
    return array.as_written() if isinstance(array, Untyped) else array


def _read_leaf(leaf: Any) -> Array | Untyped | Stored:
    data = leaf if isinstance(leaf, Stored) else read_data(leaf)
    if isinstance(data, np.ndarray) and data.ndim > MAX_RANK:
        parse_shape(data.shape)  # raises the error that `opwire.run` would
    return data


def _describe(op: Op) -> dict[str, Any]:
    return {field: value for field, value in op.descriptor.items() if value}


class _GraphEncoder:
    """Encodes a graph. An array that is not among `with_values` goes as its spec alone."""

    def __init__(self, graph: Graph, names: Mapping[Key, str], bound: Bound, with_values: Container[Key]) -> None:
        self._graph, self._names, self._bound, self._with_values = graph, names, bound, with_values
        self._taken = set(names.values())
        self._inputs: dict[str, Payload] = {}
        self._sent: dict[int, str] = {}  # by identity, so an array that is also a feed goes once

    def encode(self, options: Options, count: int | None = None) -> Body:
        """With `count`, only so many of the graph's outputs are results. The others are its first inputs."""
        results = self._graph.outputs[:count]
        for leaf in self._graph.outputs[len(results) :]:
            self._refer(leaf)
        nodes = list(map(self._node, self._graph.nodes))
        outputs = list(map(self._refer, results))
        return _msgpack_body(self._inputs, {"nodes": nodes, "outputs": outputs, **options})

    def _node(self, node: Op) -> dict[str, Any]:
        inputs, label = [], self._graph.label(node)
        for operand in node._sent_operands:
            with within(f"{label}: {operand.label}"):
                inputs.append(self._refer(operand.tensor))
        return {"name": self._names[key_of(node)], "op": _describe(node), "inputs": inputs}

    def _refer(self, tensor: TensorLike) -> str:
        """The name of a tensor in the request. A leaf is added to the inputs when it is first mentioned."""
        if isinstance(tensor, Output):
            name = self._names[key_of(tensor.op)]
            if not tensor.index:
                return name
            if (reference := f"{name}:{tensor.index}") in self._taken:
                raise InvalidArgument(f"the name {show(reference)} would hide an output of the node before its colon")
            return reference
        name = self._names[key := key_of(tensor)]
        if key not in self._graph.leaves or name in self._inputs:
            return name
        data = self._payload(key, tensor)
        name = self._sent.setdefault(id(data), name)
        self._inputs[name] = data
        return name

    def _payload(self, key: Key, leaf: TensorLike) -> Payload:
        data = self._bound[key] if key in self._bound else _read_leaf(leaf)
        if isinstance(data, Known):
            data = data.values
        if isinstance(data, np.ndarray) and key not in self._with_values:
            return Spec(data.dtype, data.shape)
        return data
