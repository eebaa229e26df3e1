"""An ONNX model as nodes to lower."""

from collections.abc import Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, defs, helper

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.graph.model import Model
from opwire_ops.graph.op import Op
from opwire_ops.importers import named, walk
from opwire_ops.importers.files import not_a, read_message
from opwire_ops.importers.onnx.nodes import ADVICE, LOWERINGS, NEWEST_OPSET
from opwire_ops.importers.onnx.tensors import read_dtype, read_tensor, read_type
from opwire_ops.importers.values import Value, constant, placeholder

_KIND = "an ONNX model"
_STANDARD = ("", "ai.onnx")  # two spellings of one domain
_HINTS = {"broadcast", "consumed_inputs"}  # attributes of the first opsets, which change no result


def import_model(source: object) -> Model[Op]:
    model, folder = _load(source)
    outputs = {output.name: output.name for output in model.graph.output}
    return walk.lower(_Reader(model, folder).nodes(), outputs, ADVICE, [x.name for x in model.graph.input])


def _load(source: object) -> tuple[ModelProto, Path | None]:
    if isinstance(source, ModelProto):
        if not _is_whole(source):
            raise InvalidArgument("the model has no outputs or no opset")
        return source, None
    if not isinstance(source, str | PathLike):
        raise InvalidArgument(f"expected an onnx.ModelProto or the path of one, got a {type(source).__name__}")
    model, path = ModelProto(), Path(source)
    read_message(path, model, _KIND)
    if not _is_whole(model):
        raise not_a(_KIND, path)
    return model, path


def _is_whole(model: ModelProto) -> bool:
    return bool(model.graph.output and model.opset_import)


class _Reader:
    """Turns an ONNX model's initializers, inputs and nodes into nodes to lower."""

    def __init__(self, model: ModelProto, folder: Path | None) -> None:
        self._graph = model.graph
        self._folder = folder
        self._has_defaults = model.ir_version >= 4  # before that, every initializer had to be listed as an input
        self._lowerings = named.lowerings("onnx", LOWERINGS)
        self._opset = max((each.version for each in model.opset_import if each.domain in _STANDARD), default=0)
        if not 0 <= self._opset <= (known := defs.onnx_opset_version()):
            raise InvalidArgument(f"the model has opset {self._opset}, but the installed onnx knows 1 to {known}")

    def nodes(self) -> Iterator[walk.Node]:
        graph = self._graph
        inputs = {declared.name: declared for declared in graph.input}
        for tensor in graph.initializer:
            if self._has_defaults and tensor.name in inputs:
                yield _source(tensor.name, "input", partial(self._input_with_default, inputs[tensor.name], tensor))
            else:
                yield _source(tensor.name, "initializer", partial(self._weight, tensor))
        for sparse in graph.sparse_initializer:
            yield _source(sparse.values.name, "sparse initializer", None)
        weights = {tensor.name for tensor in graph.initializer}
        for declared in graph.input:
            if declared.name not in weights:
                yield _source(declared.name, "input", partial(_input, declared))
        yield from map(self._node, graph.node)

    def _weight(self, tensor: TensorProto) -> Value:
        return constant(read_tensor(tensor, self._folder))

    def _input_with_default(self, declared: ValueInfoProto, tensor: TensorProto) -> Value:
        default, (dtype, shape) = read_tensor(tensor, self._folder), read_type(declared)
        return placeholder(declared.name, dtype, default.shape if shape is None else shape, default)

    def _node(self, node: NodeProto) -> walk.Node:
        kind = self._type(node)
        name, outputs = node.name or next(iter(node.output), ""), dict(enumerate(node.output))
        return walk.Node(name, kind, node.input, outputs, self._lowerings.get(kind), partial(self._attributes, node))

    def _type(self, node: NodeProto) -> str:
        """The node's key in the table or, if it is a variant that we do not import, a name for that."""
        if node.domain not in _STANDARD:
            return f"{node.domain}.{node.op_type}"
        if (kind := str(node.op_type)) not in self._lowerings:
            return kind
        if not defs.has(kind, self._opset) or defs.get_schema(kind, self._opset).since_version > NEWEST_OPSET:
            return f"{kind} of opset {self._opset}"
        if {"broadcast", "axis"} <= {attribute.name for attribute in node.attribute}:
            return f"{kind} that broadcasts from an axis"
        return kind

    def _attributes(self, node: NodeProto) -> dict[str, Any]:
        """The node's attributes. They are checked against the opset here, since a lowering accepts every opset."""
        schema = defs.get_schema(node.op_type, self._opset)
        if not schema.min_input <= len(node.input) <= schema.max_input:
            raise InvalidArgument(f"opset {self._opset} does not let it have {len(node.input)} input(s)")
        attributes: dict[str, Any] = {"opset": self._opset, "outputs": len(node.output)}
        lowering = self._lowerings[node.op_type]
        for attribute in node.attribute:
            expected = schema.attributes.get(attribute.name)
            if expected is None or int(expected.type) != attribute.type:  # type: ignore[call-overload]
                raise InvalidArgument(f"opset {self._opset} gives it no attribute {show(attribute.name)} of that type")
            if isinstance(lowering, named.OneToOne) and attribute.name not in lowering.arguments | _HINTS:
                raise InvalidArgument(f"{lowering.kind.op_name} has no argument for attribute {show(attribute.name)}")
            attributes[attribute.name] = self._attribute(attribute)
        return attributes

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self._weight(attribute.t)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode()
        return read_dtype(attribute.i) if attribute.name == "to" else helper.get_attribute_value(attribute)


def _source(name: str, kind: str, lowering: walk.Lowering | None) -> walk.Node:
    return walk.Node(name, kind, [], {0: name}, lowering, dict)


def _input(declared: ValueInfoProto) -> Value:
    return placeholder(declared.name, *read_type(declared))
