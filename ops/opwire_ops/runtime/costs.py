"""What a plan will cost to run, which a server needs to know before it chooses a thread for it.

A cost is counted in elements that a kernel moves, which take about a nanosecond each.
"""

import math

from opwire_ops.catalog.formula import Body
from opwire_ops.catalog.gather import RowGather
from opwire_ops.core.spec import Spec, bytes_of
from opwire_ops.graph.tensors import Key, key_of
from opwire_ops.runtime.planning import Plan, Step

NODE_COST = 1 << 15  # of inferring one node, and again of starting it

_NUMPY_COST = 32  # of one element, in the slowest ops
_SENDING_COST = 16  # of one element
_READ_AHEAD_BYTES = 1 << 17  # what Linux reads from disk around a touched page, at least


def cost_of(plan: Plan) -> int:
    """A rough cost of running the plan and sending its outputs.

    A value with an open dimension, such as the result of `unique`, counts as large as its step's largest input.
    """
    sizes: dict[Key, int] = {}
    total = _cost_of_steps(plan, sizes)
    for output, spec, name in zip(plan.graph.outputs, plan.inference.outputs, plan.into, strict=True):
        if name is None:
            total += _SENDING_COST * (sizes.get(key_of(output)) or _elements(spec))
    return total


def _cost_of_steps(plan: Plan, sizes: dict[Key, int]) -> int:
    """`sizes` has the elements of the values that are known so far, and gets those of each step's outputs."""
    total = 0
    for step in plan.steps:
        node = step.node
        taken = [sizes.get(x.key) or _elements(spec) for x, spec in zip(node._operands, step.specs, strict=True)]
        read = [size for size, operand in zip(taken, node._operands, strict=True) if not operand.role.spec_only]
        if _touches_rows_only(step):
            del read[0]
        written = [] if step.patches else step.results
        guess = max(read, default=1) * (_row_size(step) if isinstance(node, RowGather) else 1)
        made = [max(guess, _elements(spec)) if None in spec.shape else _elements(spec) for spec in written]
        sizes.update(zip(step.writes, made, strict=False))
        total += NODE_COST + step.work
        if step.parts:
            body = step.parts.graph
            assert isinstance(body, Body)
            total += _cost_of_steps(step.parts, dict(zip(body.specs, taken, strict=True)))
        else:
            total += (sum(read) + sum(made)) * (1 if step.on_numba else _NUMPY_COST)
    return total


def scanned_by(plan: Plan) -> set[Key]:
    """The values of which the plan reads so much that reading ahead on the disk pays, if they are stored."""
    scanned = set(map(key_of, plan.graph.outputs))
    for step in plan.steps:
        reads = step.reads
        if _touches_rows_only(step) and _elements(step.specs[1]) * _READ_AHEAD_BYTES < (bytes_of(step.specs[0]) or 0):
            reads = reads[1:]
        scanned.update(filter(None, reads))
    return scanned


def _touches_rows_only(step: Step) -> bool:
    """Whether the step's first input is a table, and its second holds indices of the only rows that it touches."""
    return step.patches or isinstance(step.node, RowGather)


def _row_size(gather: Step) -> int:
    return math.prod(filter(None, gather.specs[0].shape[1:]))


def _elements(spec: Spec) -> int:
    """An open axis counts as one, and so does an empty axis, since the others may still be walked."""
    return math.prod(filter(None, spec.shape))
