"""A GraphDef as nodes to lower."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show, suggest
from opwire_ops.core.spec import Shape, concrete, parse_shape, text
from opwire_ops.graph.op import Op
from opwire_ops.importers import indexing, named, shapes, walk
from opwire_ops.importers.files import not_a, read_message
from opwire_ops.importers.tensorflow.nodes import ADVICE, FREEZE, LOWERINGS
from opwire_ops.importers.values import Value, constant

_KIND = "a frozen TensorFlow GraphDef"
_REFERENCE = re.compile(r"(.*?)(?::([0-9]{1,9}))?", re.DOTALL)
_NEVER_RESULTS = ("Assert", "Const", "NoOp", "Placeholder")


def import_graph(source: object, outputs: str | Sequence[str] | None) -> dict[str, Op]:
    graph = _load(source)
    wanted = _unconsumed(graph) if outputs is None else [outputs] if isinstance(outputs, str) else outputs
    if not isinstance(wanted, Sequence) or not wanted or not all(isinstance(name, str) for name in wanted):
        raise InvalidArgument(f"outputs must be the names of one or more nodes, got {show(wanted)}")
    names = [node.name for node in graph.node]
    for name, _ in map(_split, wanted):
        if name not in names:
            raise InvalidArgument(f"the graph has no node {show(name)}{suggest(name, names)}")
    return walk.lower(_nodes(graph, wanted), {name: _tensor(name) for name in wanted}, ADVICE)


def _load(source: object) -> Any:
    if isinstance(source, tf.compat.v1.GraphDef):
        return source
    if not isinstance(source, str | PathLike):
        raise InvalidArgument(
            f"expected a GraphDef, as from graph.as_graph_def(), or the path of one, got a {type(source).__name__}"
        )
    graph, path = tf.compat.v1.GraphDef(), Path(source)
    if path.name == "saved_model.pb" or (path / "saved_model.pb").is_file():
        raise InvalidArgument(f"{show(str(path))} is a SavedModel, expected {_KIND}: {FREEZE}")
    read_message(path, graph, _KIND, as_text=path.suffix == ".pbtxt")
    if not graph.node or not all(node.op for node in graph.node):
        raise not_a(_KIND, path)
    return graph


def _unconsumed(graph: Any) -> list[str]:
    # `versions` is written last. Without it, the nodes that we see last may not be the graph's last.
    if not graph.HasField("versions"):
        raise InvalidArgument("the graph has no versions, so it may be truncated; if it is whole, name its outputs")
    consumed = {_split(reference.removeprefix("^"))[0] for node in graph.node for reference in node.input}
    return [node.name for node in graph.node if node.name not in consumed and node.op not in _NEVER_RESULTS]


def _split(reference: str) -> tuple[str, int]:
    match = _REFERENCE.fullmatch(reference)
    assert match
    return match[1], int(match[2] or 0)


def _tensor(reference: str) -> str:
    return "{}:{}".format(*_split(reference))


def _data_inputs(node: Any) -> list[str]:
    """The node's inputs without its control inputs. In a frozen graph, those only order assertions."""
    return [reference for reference in node.input if not reference.startswith("^")]


def _nodes(graph: Any, wanted: Sequence[str]) -> Iterator[walk.Node]:
    outputs: defaultdict[str, dict[int, str]] = defaultdict(dict)  # only a node's readers name its outputs
    for reference in [*wanted, *(each for node in graph.node for each in _data_inputs(node))]:
        name, position = _split(reference)
        outputs[name][position] = _tensor(reference)
    lowerings = named.lowerings("tensorflow", LOWERINGS)
    for node in graph.node:
        inputs, lowering = list(map(_tensor, _data_inputs(node))), lowerings.get(node.op)
        yield walk.Node(node.name, node.op, inputs, outputs[node.name], lowering, partial(_attributes, node))


def _attributes(node: Any) -> dict[str, Any]:
    """The node's attributes, without the underscored ones, which are notes for TensorFlow's own tools."""
    return {"name": node.name} | {key: _attribute(each) for key, each in node.attr.items() if not key.startswith("_")}


def _attribute(attribute: Any) -> Any:
    match kind := attribute.WhichOneof("value"):
        case "s":
            return attribute.s.decode()
        case "type":
            return _dtype(attribute.type)
        case "shape":
            return _shape(attribute.shape)
        case "tensor":
            return _constant(attribute.tensor)
        case "list":
            return list(attribute.list.i)  # no lowering reads another kind of list
        case _:
            return getattr(attribute, kind)


def _dtype(code: int) -> str:
    name: str = tf.as_dtype(code).name
    if name == "resource":
        raise InvalidArgument(f"it is a variable: {FREEZE}")
    if name not in dtypes.ALL:
        raise DtypeMismatch(f"dtype {name} is not one of {', '.join(dtypes.ALL)}")
    return name


def _shape(shape: Any) -> Shape | None:
    return None if shape.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in shape.dim)


def _constant(tensor: Any) -> Value:
    """A tensor may list fewer elements than it has: its last one, or else zero, fills the rest.

    That filling is left to an op, which is only folded if it is small.
    """
    dtype, shape = _dtype(tensor.dtype), concrete(parse_shape([x.size for x in tensor.tensor_shape.dim]))
    size = math.prod(shape)
    listed = max((len(values) for field, values in tensor.ListFields() if field.name.endswith("_val")), default=0)
    if tensor.tensor_content or listed >= size:
        try:
            return constant(tf.make_ndarray(tensor))
        except ValueError:
            raise InvalidArgument(f"its data does not fill its shape {text(shape)}") from None
    head = type(tensor)()
    head.CopyFrom(tensor)
    head.tensor_shape.CopyFrom(tf.TensorShape([max(listed, 1)]).as_proto())
    elements = constant(np.asarray(tf.make_ndarray(head), dtypes.NUMPY[dtype]))
    if listed <= 1:
        return shapes.broadcast_to(shapes.scalar(elements), shape)
    rest = shapes.broadcast_to(indexing.gather(elements, shapes.integers(-1)), size - listed)
    return shapes.reshape(shapes.concat([elements, rest]), shape)
