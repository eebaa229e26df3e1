"""Doing a graph's arithmetic on shapes while it is planned, so that a run takes no steps for it."""

import math
from collections.abc import Mapping

import numpy as np

from opwire_ops.catalog.formula import Formula
from opwire_ops.core import dtypes
from opwire_ops.core.errors import OpwireError
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.spec import Known, Shape, Spec, values_in
from opwire_ops.graph import registry
from opwire_ops.graph.feeds import Feeds
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Given, Inference
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Key


def shape_makers(graph: Graph) -> set[int | str]:
    """The ids of the nodes and leaves whose values lead to an input that takes a shape, a size or an axis."""
    makers: set[int | str] = set()
    for node in reversed(graph.nodes):
        is_maker = id(node) in makers
        for _, role, _, key in node._operands:
            if (role.sets_shape and role.kind != "index") or (is_maker and not role.spec_only):
                makers.add(key[0])
    return makers


def could_be_shape(dtype: str | None, shape: Shape) -> bool:
    """Whether a tensor is a few integers or bools. An empty axis counts as one, since the others may be walked."""
    return dtype not in dtypes.FLOATS and None not in shape and math.prod(filter(None, shape)) <= MAX_RANK


class FoldingInference(Inference):
    """Inference that computes each of the `shape_makers` whose inputs are known."""

    def __init__(self, graph: Graph, feeds: Feeds | None, given: Mapping[Key, Given] | None) -> None:
        self._makers = shape_makers(graph)
        super().__init__(graph, feeds, given)

    def _results_of(self, node: Op, specs: list[Spec]) -> list[Spec]:
        results = super()._results_of(node, specs)
        if id(node) not in self._makers or isinstance(node, Formula) or not registry.is_built_in(type(node)):
            return results
        inputs = [
            _known_input(spec, operand.role.spec_only) for operand, spec in zip(node._operands, specs, strict=True)
        ]
        if any(each is None for each in inputs) or not all(could_be_shape(x.dtype, x.shape) for x in results):
            return results
        try:
            with np.errstate(all="ignore"):
                return [Known(np.array(output, order="C")) for output in node._compute(*node._for_hooks(inputs))]
        except OpwireError:
            return results  # the run raises it, if it needs the node


def _known_input(spec: Spec, spec_only: bool) -> object:
    """What `_compute` takes for this input, or None if that is not known."""
    if spec_only:
        return None if None in spec.shape else spec
    if (values := values_in(spec)) is None or not could_be_shape(spec.dtype, spec.shape):
        return None
    return np.asarray(values, dtypes.NUMPY[spec.dtype], order="C")
