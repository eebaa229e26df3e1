"""The loops that PyTorch's exporters write for `nn.EmbeddingBag`, as segment reductions.

A loop is written out as one expression, which must match a pattern. An expression is a tuple of a node's type and its
inputs, or a `Value` where it does not depend on the iteration. In a pattern, a string stands for a `Value` and gives it
a name, a number or a list stands for a constant, and `...` stands for anything.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, helper

from opwire_ops import catalog as ops
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.importers import indexing, shapes, walk
from opwire_ops.importers.arithmetic import equal, where
from opwire_ops.importers.values import Value, apply, operands_of

if TYPE_CHECKING:
    from opwire_ops.importers.onnx.graphs import Reader

Expression: TypeAlias = Value | tuple[Any, ...] | None
Scope: TypeAlias = MutableMapping[str, Expression]
Pattern: TypeAlias = Any

_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax"}
_READ_ELSEWHERE = ("axes", "body", "then_branch", "else_branch", "to")  # attributes that are not part of a type


def _torchscript_loop(mode: str, weighted: bool) -> Pattern:
    """The older exporter gathers and reduces the rows of one bag in each iteration."""
    start, end = (("Unsqueeze", ("Gather", bounds, ("input 0 of loop 1",)), [0]) for bounds in ("offsets", "ends"))
    rows: Pattern = ("Gather", "table", ("Slice", "ids", start, end, [0]))
    if weighted:
        rows = ("Mul", rows, ("Unsqueeze", ("Slice", "weights", start, end, [0]), [1]))
    return ("Loop", "count", True, True, (f"{_REDUCTIONS[mode]} keepdims=0", rows, [0]))


def _dynamo_loop(row: Pattern) -> Pattern:
    """The newer exporter gathers all the rows first. Each iteration appends one bag's `row` to a sequence."""
    following = ("Add", _BAG, 1)
    appended = ("SequenceInsert", ("input 2 of loop 1",), row)
    return ("Loop", None, ..., None, 0, ("Less", following, "count"), appended, following)


_BAG = ("input 3 of loop 1",)


def _dynamo_row(mode: str) -> Pattern:
    at = ("Reshape", _BAG, [-1])
    start, end = ("Slice", "offsets", at, ("Add", at, 1)), ("Slice", "offsets", ("Add", at, 1), ("Add", at, 2))
    rows, is_last = ("Slice", "rows", start, end), ("Equal", _BAG, "last")
    total, size = ("ReduceSum", rows, [0]), ("Sub", "size", start)
    last_mean = ("If", ("Greater", size, 0), ("Div", total, ("Cast", size)), total)
    reduced = {
        "sum": total,
        "mean": ("If", is_last, last_mean, ("ReduceMean", rows, [0])),
        "max": ("ReduceMax", ("If", is_last, ("Slice", "rows", start, "size"), rows), [0]),
    }
    return ("If", ("Equal", start, end), "zeros", reduced[mode])


def _dynamo_padded_row(mode: str) -> Pattern:
    """With a `padding_idx`, an inner loop lists the positions of the bag's other ids."""
    start, end = ("Gather", "offsets", _BAG), ("Gather", "offsets", ("Add", _BAG, 1))
    listed, at = ("input 2 of loop 2",), ("input 3 of loop 2",)
    given = ("Gather", "ids", at)
    is_real = ("Not", ("Equal", ("If", ("Less", given, 0), ("Add", given, "height"), given), "padding"))
    longer, following = ("If", is_real, ("Concat", listed, ("Reshape", at, [-1])), listed), ("Add", at, 1)
    positions: Pattern = ("Loop", None, ("Less", start, end), [], start, ("Less", following, end), longer, following)
    return ("If", ("Equal", ("Size", positions), 0), "zeros", (_REDUCTIONS[mode], ("Gather", "rows", positions), [0]))


def _patterns(mode: str) -> list[Pattern]:
    older = [_torchscript_loop(mode, weighted) for weighted in (False, True)]
    return [*older, _dynamo_loop(_dynamo_row(mode)), _dynamo_loop(_dynamo_padded_row(mode))]


def with_joined_loops(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, where a loop that fills an empty sequence stands in for the concatenation of that sequence."""
    empty = {name for node in nodes if node.op_type == "SequenceEmpty" for name in node.output}
    loops = {
        output: node
        for node in nodes
        if node.op_type == "Loop"
        for initial, output in zip(node.input[2:], node.output, strict=False)
        if initial in empty
    }
    for node in nodes:
        joins = node.op_type == "ConcatFromSequence" and not any(attribute.i for attribute in node.attribute)
        if joins and node.input and (loop := loops.get(node.input[0])):
            inputs = ["" if name in empty else name for name in loop.input]
            yield NodeProto(op_type="Loop", name=loop.name, input=inputs, output=node.output, attribute=loop.attribute)
        else:
            yield node


def lower_loop(reader: "Reader", loop: NodeProto, values: Mapping[str, Value]) -> Value:
    expression = _expression(reader, loop, dict(values), 0)
    for mode in _REDUCTIONS:
        for pattern in _patterns(mode):
            found: dict[str, Value] = {}
            if _matches(pattern, expression, found) and _is_bag(found):
                return _pooled(mode, found)
    raise InvalidArgument("a graph of ops has no loops, and this is not the loop of PyTorch's nn.EmbeddingBag")


def _type(node: NodeProto) -> str:
    """The node's type, and then each attribute that does not have its usual value."""
    given = {x.name: helper.get_attribute_value(x) for x in node.attribute if x.name not in _READ_ELSEWHERE}
    unusual = [f"{name}={value}" for name, value in given.items() if value != (1 if name == "keepdims" else 0)]
    return " ".join([node.op_type, *unusual])


def _expression(reader: "Reader", node: NodeProto, scope: Scope, loops: int) -> Expression:
    """The expression for the main output of a node that is within so many loops."""
    inputs, attributes = [scope.get(name) for name in node.input], {x.name: x for x in node.attribute}
    if node.op_type == "Loop":
        return _loop(reader, attributes["body"].g, inputs, scope, loops + 1)
    if node.op_type == "If":
        branches = (attributes[name].g for name in ("then_branch", "else_branch"))
        then, otherwise = (_outputs(reader, branch, scope, loops)[0] for branch in branches)
        if isinstance(condition := inputs[0], Value) and (known := shapes.scalar(condition).literal) is not None:
            return then if known else otherwise
        return ("If", condition, then, otherwise)
    if node.op_type == "Identity":
        return inputs[0]
    if node.op_type == "CastLike":  # the exporter casts its constants to the dtype that they have already
        return inputs[0] if isinstance(inputs[0], Value) else ("Cast", inputs[0])
    given = {name: x for name, x in zip(node.input, inputs, strict=True) if isinstance(x, Value)}
    if given.keys() >= set(node.input) and (invariant := reader.node(node)).lowering:
        return walk.lower_body([invariant], given, node.output[:1], {})[0]
    axes = [shapes.integers(list(attributes["axes"].ints))] if "axes" in attributes else []  # an input in later opsets
    return (_type(node), *inputs, *axes)


def _loop(reader: "Reader", body: GraphProto, inputs: list[Expression], scope: Scope, number: int) -> Expression:
    """The loop's inputs, and then its body's outputs."""
    order = [0, 1, *(2 + at for at in _collection_first(inputs[2:]))]
    own: Scope = {body.input[at].name: (f"input {place} of loop {number}",) for place, at in enumerate(order)}
    outputs = _outputs(reader, body, ChainMap(own, scope), number)  # input 0, the iteration's number, has none
    return ("Loop", *(inputs[at] for at in order), *(outputs[at - 1] for at in order[1:]), *outputs[len(order) - 1 :])


def _collection_first(carried: Sequence[Expression]) -> list[int]:
    """An order for a loop's counter and the collection that it fills. Their own order changes from export to export."""
    is_collection = [x is None or (isinstance(x, Value) and x.rank > 0) for x in carried]
    return sorted(range(len(carried)), key=lambda at: not is_collection[at])


def _outputs(reader: "Reader", graph: GraphProto, outer: Scope, loops: int) -> list[Expression]:
    own: Scope = {tensor.name: reader.weights.read(tensor) for tensor in graph.initializer}
    scope = ChainMap(own, outer)
    for node in graph.node:
        carried = [scope.get(name) for name in node.input[2:] if node.op_type == "Loop"]
        main = node.output[_collection_first(carried)[0] if carried else 0]
        scope |= {**dict.fromkeys(node.output, ("unknown",)), main: _expression(reader, node, scope, loops)}
    return [scope[output.name] for output in graph.output]


def _matches(pattern: Pattern, expression: Expression, found: dict[str, Value]) -> bool:
    """Whether the expression has the form of the pattern. `found` gets the values that the pattern names."""
    if isinstance(pattern, tuple):
        if not isinstance(expression, tuple) or (expression[0], len(expression)) != (pattern[0], len(pattern)):
            return False
        return all(_matches(part, own, found) for part, own in zip(pattern[1:], expression[1:], strict=True))
    if pattern is ... or not isinstance(expression, Value):
        return pattern is ... or pattern is expression
    if isinstance(pattern, str):
        return found.setdefault(pattern, expression) is expression
    return pattern is not None and expression.rank < 2 and expression.literal == pattern


def _is_bag(found: Mapping[str, Value]) -> bool:
    """Whether an empty bag gives zeros and each bag ends where the next one starts, which no pattern can say."""
    if found["offsets"].rank != 1:
        return False
    if "zeros" in found:
        return _is_all(found["zeros"], 0)
    offsets, ends = found["offsets"], found["ends"]
    if offsets.literal is not None:
        return bool(ends.literal == offsets.literal[1:])
    operands = operands_of(ends, ops.StridedSlice)
    return operands[:1] == (offsets,) and [x.literal for x in operands[1:]] == [[1], [indexing.LAST], [1]]


def _pooled(mode: str, found: Mapping[str, Value]) -> Value:
    """Each bag's reduction. An empty bag gives zeros, as in PyTorch."""
    count = shapes.scalar(found["count"])
    rows = _unweighted(found["rows"]) if "rows" in found else indexing.gather(found["table"], found["ids"])
    bags = _bag_of_each_row(indexing.sliced(found["offsets"], 0, 0, count + 1), count, _length(rows))
    if "weights" in found:
        rows = rows * shapes.expand_dims(found["weights"], 1)
    if "padding" in found:
        ids = found["ids"]
        bags = where(equal(where(ids < 0, ids + found["height"], ids), found["padding"]), -1, bags)
    if mode != "max":
        return apply(ops.UnsortedSegmentSum if mode == "sum" else ops.UnsortedSegmentMean, rows, bags, count)
    sizes = apply(ops.UnsortedSegmentSum, shapes.ones_like(bags, "int64"), bags, count)
    return where(shapes.expand_dims(sizes, 1) > 0, apply(ops.UnsortedSegmentMax, rows, bags, count), 0)


def _bag_of_each_row(offsets: Value, count: Value, rows: Value) -> Value:
    """A row before the first offset, or from the last one on, gets -1, which a segment reduction drops."""
    outside = shapes.integers([-1])
    labels = shapes.concat([outside, apply(ops.Range, 0, count), outside])
    starts = shapes.concat([shapes.integers([0]), shapes.integers(offsets)])
    ends = shapes.concat([shapes.integers(offsets), shapes.vector(rows)])
    return apply(ops.Repeat, labels, ends - starts)


def _length(rows: Value) -> Value:
    """The number of rows. It is read from their ids, since a plan must copy out rows that have a second reader."""
    gathered = operands_of(rows, ops.Gather)  # the table, the ids and the axis
    has_ids = gathered and gathered[1].rank == 1 and gathered[2].literal == 0
    return indexing.size_along(gathered[1] if has_ids else rows, 0)


def _unweighted(rows: Value) -> Value:
    """The newer exporter multiplies by ones if there are no weights. Without them, a plan pools from the table."""
    factors = operands_of(rows, ops.Multiply)
    return factors[0] if factors and _is_all(factors[1], 1) and factors[0].shape == rows.shape else rows


def _is_all(x: Value, number: int) -> bool:
    """Whether every element is known to be this number, even if the shape is not known."""
    while operands := operands_of(x, ops.ExpandDims, ops.BroadcastTo):
        x = operands[0]
    return x.is_constant and bool(np.all(np.equal(x.literal, number)))
