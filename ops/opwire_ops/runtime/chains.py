"""Joining elementwise steps into chains, each of which is one program for the interpreter kernel.

A chain rounds each value as its steps would one by one. It makes one pass over memory where they would make many, and
the values that only it reads are never allocated. It may also hold sums and means of short rows, as a normalization
does. Such a *summary*, and whatever is computed from it alone, is then repeated along its row and stays in the chain.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opwire_ops import catalog as ops
from opwire_ops.catalog.interpreted import DENSE_KERNEL_ELEMENTS, Interpreted
from opwire_ops.catalog.reduce.base import chosen_axes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Shape
from opwire_ops.graph.op import Op, Operand
from opwire_ops.graph.tensors import Key
from opwire_ops.kernels.programs import MAX_ROW, Code, Instruction, Operation, Program

if TYPE_CHECKING:
    from opwire_ops.runtime.planning import Step

MAX_LINKS = 24  # steps in a chain, which bounds the registers that it needs


class Chain(Op):
    """The node that stands for a chain's ops in a plan."""

    op_name = "chain"
    _last: Op  # which is blamed for an error
    _program: Program

    def __init__(self, last: Op, operands: Iterable[Operand], program: Program) -> None:
        vars(self).update(_last=last, _operands=tuple(operands), _program=program)

    def _kernel(self, *arrays: Array) -> list[Array]:
        from opwire_ops.kernels.interpreter import run

        return run(self._program, arrays)


def chained(steps: Sequence["Step"], outputs: Iterable[Key]) -> list["Step"]:
    """The steps, with one in place of each chain. `outputs` are the values that are wanted of them."""
    uses = Counter([*outputs, *(key for step in steps for key in step.reads)])
    summaries = _summaries(steps)
    groups: list[list[Step]] = []
    for step in reversed(steps):
        if groups and _can_lead(step, groups[-1], uses, summaries):
            groups[-1].insert(0, step)
        else:
            groups.append([step])
    return [step for group in reversed(groups) for step in ([_as_one(group, uses)] if _pays(group) else group)]


def _is_elementwise(step: "Step") -> bool:
    return (
        isinstance(step.node, Interpreted) and step.settled and not step.fused and step.node._kernel_takes(*step.specs)
    )


def _sums_rows(step: "Step") -> bool:
    node = step.node
    if not (isinstance(node, ops.ReduceSum | ops.ReduceMean) and step.settled and node._kernel_takes(*step.specs)):
        return False
    *others, width = step.specs[0].shape
    return node.keep_dims and chosen_axes(node.axes, len(others) + 1) == (len(others),) and 0 < (width or 0) <= MAX_ROW


def _summaries(steps: Sequence["Step"]) -> dict[Key | None, Shape]:
    """The values that are summaries, each with the shape of the tensor whose rows it sums up."""
    found: dict[Key | None, Shape] = {}
    for step in steps:
        if _sums_rows(step):
            found[step.writes[0]] = step.specs[0].shape
        elif _is_elementwise(step):
            for key, spec in zip(step.reads, step.specs, strict=True):
                if key in found and spec.shape == step.results[0].shape:
                    found[step.writes[0]] = found[key]
    return found


def _can_lead(step: "Step", links: list["Step"], uses: Counter[Key | None], summaries: dict[Key | None, Shape]) -> bool:
    """Whether the step can join the links that come straight after it.

    They must read its result. Unrelated steps would gain nothing, and would have to hold their memory all at once.
    """
    shape, result = links[-1].results[0].shape, step.writes[0]
    readings = sum(link.reads.count(result) for link in links)
    if not (readings and len(links) < MAX_LINKS and _is_elementwise(links[-1])):
        return False
    if summaries.get(result) == shape:
        return readings == uses[result]
    return _is_elementwise(step) and step.results[0].shape == shape


def _pays(links: list["Step"]) -> bool:
    """Whether the steps should run as a chain. Several may gain together that are each too small for the kernel."""
    is_long = len(links) > 1 and len(links) * links[-1].size >= 8 * DENSE_KERNEL_ELEMENTS
    return _is_elementwise(links[-1]) and (is_long or any(link.on_numba for link in links))


def _operation(link: "Step") -> Operation:
    if isinstance(link.node, Interpreted):
        return link.node._operation()
    width = link.specs[0].shape[-1] or 0
    return Operation(Code.ROW_SUM, width, width if isinstance(link.node, ops.ReduceMean) else 1)


def _as_one(links: list["Step"], uses: Counter[Key | None]) -> "Step":
    made = [link.writes[0] for link in links]
    inputs = {  # by key and dtype, since two ops may take one number in different dtypes
        (operand.key, spec.dtype): (operand, spec, read)
        for link in links
        for operand, spec, read in zip(link.node._operands, link.specs, link.reads, strict=True)
        if read not in made
    }
    values = [*inputs, *((link.writes[0], link.results[0].dtype) for link in links)]
    instructions = []
    for link in links:
        taken = [values.index((x.key, spec.dtype)) for x, spec in zip(link.node._operands, link.specs, strict=True)]
        instructions.append(Instruction(_operation(link), taken, link.results[0].dtype))
    own_uses = Counter(key for link in links for key in link.reads)
    given = [position for position, key in enumerate(made) if uses[key] > own_uses[key]]

    operands, specs, reads = zip(*inputs.values(), strict=True)
    program = Program([spec.dtype for spec in specs], instructions, [len(inputs) + position for position in given])
    return replace(
        links[-1],
        node=Chain(links[-1].node, operands, program),
        specs=list(specs),
        results=[links[position].results[0] for position in given],
        reads=list(reads),
        writes=[made[position] for position in given],
        on_numba=True,
    )
