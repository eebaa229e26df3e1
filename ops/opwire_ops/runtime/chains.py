"""Joining elementwise steps into chains, each of which is one program for the interpreter kernel.

A chain gives the same bits as its steps would one by one. It makes one pass over memory where they would make many, and
the values that only it reads are never allocated.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.op import Op, Operand
from opwire_ops.graph.tensors import Key
from opwire_ops.kernels.programs import Instruction, Program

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
    groups: list[list[Step]] = []
    for step in reversed(steps):
        if groups and _can_lead(step, groups[-1]):
            groups[-1].insert(0, step)
        else:
            groups.append([step])
    return [_as_one(group, uses) if _is_link(group[0]) else group[0] for group in reversed(groups)]


def _is_link(step: "Step") -> bool:
    return step.on_numba and step.settled and not step.fused and isinstance(step.node, Interpreted)


def _can_lead(step: "Step", links: list["Step"]) -> bool:
    """Whether the step can join the links that come straight after it.

    They must read its result. Unrelated steps would gain nothing, and would have to hold their memory all at once.
    """
    return (
        _is_link(step)
        and _is_link(links[0])
        and len(links) < MAX_LINKS
        and step.results[0].shape == links[0].results[0].shape
        and any(step.writes[0] in link.reads for link in links)
    )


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
        assert isinstance(link.node, Interpreted)
        taken = [values.index((x.key, spec.dtype)) for x, spec in zip(link.node._operands, link.specs, strict=True)]
        instructions.append(Instruction(link.node._operation(), taken, link.results[0].dtype))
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
    )
