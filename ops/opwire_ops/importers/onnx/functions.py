"""The bodies of functions: those that a model defines, and those by which ONNX defines some types of node."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, defs, helper
from onnx.shape_inference import InferenceError

from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.importers import walk
from opwire_ops.importers.onnx.nodes import NEWEST_OPSET
from opwire_ops.importers.values import Value

Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload


def callee(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def of_model(model: ModelProto) -> dict[Key, FunctionProto]:
    """The model's own functions. Their size is counted before any is inlined, since it can double at each level."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    calls = {key: {callee(node) for node, _ in _nested(each.node)} for key, each in functions.items()}
    extents: dict[Key, tuple[int, int]] = {}
    try:
        for key in filter(functions.__contains__, TopologicalSorter(calls).static_order()):
            extents[key] = _extent(functions[key].node, extents, 1)
    except CycleError as error:
        raise InvalidArgument(f"the function {show(error.args[1][0][1])} calls itself") from None
    _extent(model.graph.node, extents, 0)
    return functions


def _extent(nodes: Iterable[NodeProto], functions: Mapping[Key, tuple[int, int]], level: int) -> tuple[int, int]:
    """The depth and the number of the nested nodes, once calls are inlined. `nodes` are themselves `level` deep."""
    deepest = total = 0
    for node, own_depth in _nested(nodes, level):
        depth, count = functions.get(callee(node), (0, 0))
        deepest, total = max(deepest, own_depth + depth), total + count + (own_depth > 0)
    walk.check_nesting(deepest, total)
    return deepest, total


def _nested(nodes: Iterable[NodeProto], level: int = 0) -> Iterator[tuple[NodeProto, int]]:
    """Each node and its depth, those of branches and loops included."""
    pending = [(node, level) for node in nodes]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        pending += [(inner, depth + 1) for attribute in node.attribute for inner in attribute.g.node]


def standard_body(node: NodeProto, opset: int, inputs: Sequence[Value | None]) -> FunctionProto:
    """The body that the `onnx` package has for this node, with the defaults of its attributes."""
    schema: Any = defs.get_schema(node.op_type, opset)  # onnx's stubs lack the members for functions
    if not (schema.has_function or schema.has_context_dependent_function):
        schema = defs.get_schema(node.op_type, NEWEST_OPSET)  # a body may be younger than its type
    body = FunctionProto()
    try:
        body.ParseFromString(_serialized_body(schema, node, inputs))
    except InferenceError as error:
        raise InvalidArgument(show(str(error))) from None
    if not body.node:
        raise InvalidArgument("ONNX does not define it for these attributes and inputs")
    body.attribute_proto.extend(defaults(schema))
    return body


def _serialized_body(schema: Any, node: NodeProto, inputs: Sequence[Value | None]) -> Any:
    if not schema.has_context_dependent_function:
        return schema.get_function_with_opset_version(max(schema.function_opset_versions))
    newest = max(schema.context_dependent_function_opset_versions)
    types = [_type_of(x).SerializeToString() for x in inputs]
    return schema.get_context_dependent_function_with_opset_version(newest, node.SerializeToString(), types)


def _type_of(x: Value | None) -> TypeProto:
    if x is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtypes.NUMPY[x.dtype]), x.shape)


def defaults(schema: defs.OpSchema) -> list[AttributeProto]:
    return [attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.name]
