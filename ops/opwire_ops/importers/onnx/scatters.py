"""The scatters that PyTorch's older exporter writes for sums by index.

It writes `x + scatter(zeros, indices, updates)`, which drops all but one of the updates for a repeated index. ONNX
leaves the result for such indices undefined, so we may add the updates up, as the model did before its export.
"""

import warnings
from collections.abc import Mapping, Sequence

from onnx import NodeProto

from opwire_ops.core.errors import show

_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")


def index_adds(nodes: Sequence[NodeProto]) -> set[str]:
    """The outputs of the scatters that stand for an `index_add`, which has a form of its own.

    Any other sum has the form of `x + zeros.scatter(...)`, where a repeated index counts once. It gets a warning.
    """
    producers = {name: node for node in nodes for name in node.output}
    found = set()
    for name in (node.input[-1] for node in nodes if node.op_type == "Add" and node.input):
        if not (scatter := producers.get(name)) or not _overwrites_constant(producers, scatter):
            continue
        if scatter.op_type != "ScatterND" and _sources(producers, scatter.input[2], 3) == ["Expand", "Shape", "Slice"]:
            found.add(name)
        else:
            warnings.warn(
                f"{scatter.op_type} {show(scatter.name or name)} does not add up repeated indices. If it stands for a "
                "sum in PyTorch, export with dynamo=True, or use scatter_add and opset 16 or later",
                stacklevel=2,
            )
    return found


def _overwrites_constant(producers: Mapping[str, NodeProto], node: NodeProto) -> bool:
    if node.op_type not in _SCATTERS or len(node.input) != 3 or any(x.name == "reduction" for x in node.attribute):
        return False
    return _sources(producers, node.input[0], 1) in (["Constant"], ["ConstantOfShape"])


def _sources(producers: Mapping[str, NodeProto], name: str, count: int) -> list[str]:
    """The types of up to `count` nodes that lead to a tensor, nearest first. An `Expand` leads back to its shape."""
    types: list[str] = []
    while len(types) < count and (node := producers.get(name)):
        types.append(node.op_type)
        name = node.input[-1] if node.input else ""
    return types
