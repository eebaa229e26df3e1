"""ONNX's graphs and functions as nodes to lower. A call or a branch is lowered by lowering the nodes of its body."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    defs,
    helper,
)

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.importers import idioms, named, shapes, walk
from opwire_ops.importers.onnx import bags, functions, layout, scatters
from opwire_ops.importers.onnx.nodes import ADVICE, BY_BODY, NEWEST_OPSET, OLDEST_OPSETS
from opwire_ops.importers.onnx.tensors import Weights, read_dtype, read_type
from opwire_ops.importers.values import Value, placeholder

_STANDARD = ("", "ai.onnx")  # two spellings of one domain
_HINTS = {"broadcast", "consumed_inputs"}  # attributes of the first opsets, which change no result
_DTYPES = {"to", "dtype", "output_dtype", "precision", "stash_type"}  # attributes that name one, or are 0 for none


def opset_of(source: ModelProto | FunctionProto) -> int:
    opset = max((each.version for each in source.opset_import if each.domain in _STANDARD), default=0)
    if not 0 <= opset <= (known := defs.onnx_opset_version()):
        raise InvalidArgument(f"the model has opset {opset}, but the installed onnx knows 1 to {known}")
    return opset


@dataclass(frozen=True)
class Reader:
    """Reads the nodes of a model's graph, or those of one call of a function."""

    lowerings: Mapping[str, walk.Lowering]
    functions: Mapping[functions.Key, FunctionProto]
    weights: Weights
    opset: int
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # the attributes that the call gives
    absent: frozenset[str] = frozenset()  # the function's inputs that the call leaves out

    def graph(self, graph: GraphProto, inputs: Sequence[ValueInfoProto] = ()) -> Iterator[walk.Node]:
        """A node for each of `inputs`, and for each initializer and node of the graph."""
        defaults, names = {tensor.name: tensor for tensor in graph.initializer}, {x.name for x in inputs}
        for declared in inputs:
            yield _source(declared.name, "input", partial(self._input, declared, defaults.get(declared.name)))
        for tensor in graph.initializer:
            if tensor.name not in names:
                yield _source(tensor.name, "initializer", partial(self.weights.read, tensor))
        for sparse in graph.sparse_initializer:
            yield _source(sparse.values.name, "sparse initializer", None)
        yield from self._nodes(graph.node)

    def _nodes(self, nodes: Sequence[NodeProto]) -> Iterator[walk.Node]:
        """The nodes of a graph or a function, with the two forms that PyTorch spreads over several put right."""
        sums = scatters.index_adds(nodes)
        for node in map(self.node, bags.with_joined_loops(nodes)):
            is_sum = node.lowering and node.outputs.get(0) in sums
            yield replace(node, lowering=partial(layout.scatter_elements, reduction="add")) if is_sum else node

    def _input(self, declared: ValueInfoProto, tensor: TensorProto | None) -> Value:
        dtype, shape = read_type(declared)
        if tensor is None:
            return placeholder(declared.name, dtype, shape)
        default = self.weights.read(tensor)
        return placeholder(declared.name, dtype, default.shape if shape is None else shape, default.tensor)

    def node(self, node: NodeProto) -> walk.Node:
        """Its inputs are followed by the tensors that its branches or its loop read from outside."""
        name, outputs = node.name or next(iter(node.output), ""), {at: x for at, x in enumerate(node.output) if x}
        inputs = ["" if each in self.absent else each for each in [*node.input, *_captured(node)]]
        if function := self.functions.get(functions.callee(node)):
            return walk.Node(name, node.op_type, inputs, outputs, partial(self._call, node, function), dict)
        lowering = self._lowering(kind := self._type(node), node)
        return walk.Node(name, kind, inputs, outputs, lowering, partial(self._attributes, node, lowering))

    def _lowering(self, kind: str, node: NodeProto) -> walk.Lowering | None:
        if kind in BY_BODY:
            return partial(self._expand, node)
        if kind == "If":
            return partial(self._if, node)
        if kind == "Loop":
            return partial(self._loop, node)
        return self.lowerings.get(kind)

    def _type(self, node: NodeProto) -> str:
        """The node's type or, if it is a variant that we do not import, a name for that."""
        if node.domain not in _STANDARD:
            return f"{node.domain}.{node.op_type}"
        if not self._lowering(kind := str(node.op_type), node):
            return kind
        since = defs.get_schema(kind, self.opset).since_version if defs.has(kind, self.opset) else 0
        if not OLDEST_OPSETS.get(kind, 1) <= since <= NEWEST_OPSET:
            return f"{kind} of opset {self.opset}"
        if {"broadcast", "axis"} <= {attribute.name for attribute in node.attribute}:
            return f"{kind} that broadcasts from an axis"
        return kind

    def _given(self, node: NodeProto) -> dict[str, AttributeProto]:
        """The node's attributes. In a function, one may refer to an attribute of the call, which may be absent."""
        found = {x.name: self.arguments.get(x.ref_attr_name) if x.ref_attr_name else x for x in node.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def _attributes(self, node: NodeProto, lowering: walk.Lowering | None) -> dict[str, Any]:
        given, defaults = self._given(node), []
        if node.domain in _STANDARD:
            schema = defs.get_schema(node.op_type, self.opset)
            self._check(schema, len(node.input), given)
            defaults = functions.defaults(schema)
        if isinstance(lowering, named.OneToOne):
            if unread := sorted(given.keys() - lowering.arguments - _HINTS):
                raise InvalidArgument(f"{lowering.kind.op_name} has no argument for the attribute {show(unread[0])}")
            given = {default.name: default for default in defaults} | given  # the op's own defaults may be others
        values = {name: self._value(name, attribute) for name, attribute in given.items()}
        return values | {"opset": self.opset, "outputs": len(node.output)}

    def _check(self, schema: defs.OpSchema, inputs: int, attributes: Mapping[str, AttributeProto]) -> None:
        """Check a node against the opset, since a lowering accepts the forms of every opset."""
        if not schema.min_input <= inputs <= schema.max_input:
            raise InvalidArgument(f"opset {self.opset} does not let it have {inputs} input(s)")
        for name, attribute in attributes.items():
            expected = schema.attributes.get(name)
            if expected is None or int(expected.type) != attribute.type:  # type: ignore[call-overload]
                raise InvalidArgument(f"opset {self.opset} gives it no attribute {show(name)} of that type")

    def _value(self, name: str, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self.weights.read(attribute.t)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode()
        if name in _DTYPES:
            return read_dtype(attribute.i) if attribute.i else None
        return helper.get_attribute_value(attribute)

    def _expand(self, node: NodeProto, *inputs: Value | None) -> dict[int, Value]:
        """Lower a node as the function by which ONNX defines it."""
        given = ["" if x is None else name for name, x in zip(node.input, inputs, strict=True)]
        call = NodeProto(op_type=node.op_type, input=given, output=node.output)
        for name, attribute in self._given(node).items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        return self._call(call, functions.standard_body(call, self.opset, inputs), *inputs)

    def _call(self, node: NodeProto, function: FunctionProto, *inputs: Value | None) -> dict[int, Value]:
        arguments = {default.name: default for default in function.attribute_proto} | self._given(node)
        if any(attribute.type == AttributeProto.GRAPH for attribute in arguments.values()):
            raise InvalidArgument("it passes a graph to a function")
        if len(inputs) > len(function.input):
            raise InvalidArgument(f"it has {len(inputs)} inputs, but its function takes {len(function.input)}")
        given = _by_name(function.input, inputs)
        absent = frozenset(function.input).difference(given)
        reader = replace(self, opset=opset_of(function), arguments=arguments, absent=absent)
        wanted = {at: name for at, name in enumerate(function.output[: len(node.output)]) if node.output[at]}
        nodes = reader._nodes(function.node)
        return dict(zip(wanted, walk.lower_body(nodes, given, list(wanted.values()), ADVICE), strict=True))

    def _if(
        self, node: NodeProto, condition: Value, *captured: Value, then_branch: GraphProto, else_branch: GraphProto
    ) -> list[Value]:
        outer = _by_name(_captured(node), captured)
        if not condition.is_constant and then_branch.node and then_branch.node[-1].op_type == "Squeeze":
            results = self._branch(then_branch, outer)
            if idioms.is_guard_of_squeeze(condition, results[0]):
                return results[:1]
        return self._branch(then_branch if shapes.scalar(condition).required("its condition") else else_branch, outer)

    def _branch(self, branch: GraphProto, outer: Mapping[str, Value]) -> list[Value]:
        given = {name: outer[name] for name in _read_from_outside(branch) if name in outer}
        return walk.lower_body(self.graph(branch), given, [output.name for output in branch.output], ADVICE)

    def _loop(self, node: NodeProto, *inputs: Value | None) -> Value:
        return bags.lower_loop(self, node, _by_name([*node.input, *_captured(node)], inputs))


def _source(name: str, kind: str, lowering: walk.Lowering | None) -> walk.Node:
    return walk.Node(name, kind, [], {0: name}, lowering, dict)


def _by_name(names: Iterable[str], values: Iterable[Value | None]) -> dict[str, Value]:
    return {name: value for name, value in zip(names, values, strict=False) if value is not None}


def _captured(node: NodeProto) -> list[str]:
    """The tensors that a node's graphs read from the graphs around them."""
    return sorted({name for x in node.attribute if x.HasField("g") for name in _read_from_outside(x.g)})


def _read_from_outside(graph: GraphProto) -> set[str]:
    read = {name for node in graph.node for name in [*node.input, *_captured(node)]} | {x.name for x in graph.output}
    own = {name for node in graph.node for name in node.output} | {x.name for x in [*graph.input, *graph.initializer]}
    return read - own - {""}
