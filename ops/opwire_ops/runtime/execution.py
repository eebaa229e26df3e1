"""Running a plan, within a memory lease and a deadline."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opwire_ops.catalog.formula import Body, Formula
from opwire_ops.catalog.gather import RowGather
from opwire_ops.catalog.scatter import TableScatter
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DeadlineExceeded, OpwireError
from opwire_ops.core.memory import Lease, out_of_memory
from opwire_ops.core.spec import Known, Spec, bytes_of, concrete, size_of
from opwire_ops.graph.graph import output_keys
from opwire_ops.graph.tensors import Key, key_of
from opwire_ops.reference.addresses import Picked
from opwire_ops.reference.patches import Patched
from opwire_ops.runtime.planning import Plan, Step


def execute(
    plan: Plan, lease: Lease, deadline: Deadline | None = None, late: Mapping[Key, Array] | None = None
) -> list[Any]:
    """The graph's outputs, as contiguous arrays; one that changes a stored tensor in place may be `Patched`.

    They stay on the lease, and may share memory with inputs. The `late` data is contiguous and in native byte order.
    """
    run = _Run(plan, lease, deadline, late or {})
    with np.errstate(all="ignore"):  # overflow and NaN are results here, not warnings
        for step in plan.steps:
            try:
                if deadline:
                    deadline.check()
                run.take(step)
            except OpwireError as error:
                raise plan.graph.blame(error, step.node) from None
            except MemoryError:
                raise plan.graph.blame(out_of_memory(), step.node) from None
    return run.outputs()


class _Run:
    """One run of a plan, and the values that it has computed so far."""

    def __init__(self, plan: Plan, lease: Lease, deadline: Deadline | None, late: Mapping[Key, Array]) -> None:
        self._plan = plan
        self._lease = lease
        self._deadline = deadline
        self._values: dict[Key, Any] = dict(late)
        self._contiguous: dict[int, Array] = {}  # copies of the strided or byte-swapped inputs

    def take(self, step: Step) -> None:
        node = step.node
        specs, results = (step.specs, self._plan.inference.results[node]) if step.settled else self._infer_again(step)
        inputs: list[Any] = [
            spec if operand.role.spec_only else self._read(key, step) if key else self._data(spec)
            for operand, key, spec in zip(node._operands, step.reads, specs, strict=True)
        ]
        if self._deadline and not node._checks_deadline:
            _require_time(self._deadline, node._work(*node._for_hooks(specs)))
        outputs: Sequence[Array | Picked | Patched]
        if step.parts:
            outputs = self._run_formula(step, specs, inputs)
        elif step.fused:
            assert isinstance(node, RowGather)
            outputs = [node._pick(self._lease, *inputs)]
        elif step.patches:
            outputs = [self._patch(step, *inputs)]
        elif isinstance(node, RowGather) and isinstance(patched := inputs[0], Patched):
            inputs[0], at = patched.table, node._locate(patched.table, *inputs[1:])
            outputs = (gathered,) = self._compute(step, inputs, results)
            self._lease.reserve(scratch := at.scratch(per_position=32), "its working memory")
            patched.correct(gathered, at)
            self._lease.release(scratch)
        else:
            outputs = self._compute(step, inputs, results)
        self._values.update(zip(output_keys(node), outputs, strict=True))
        if step.frees:
            self._lease.release(sum(self._values.pop(key).nbytes for key in step.frees))

    def _infer_again(self, step: Step) -> tuple[list[Spec], list[Spec]]:
        """Values that were not there for the first inference may set a shape now, or break a rule."""
        specs = list(step.specs)
        for position, (operand, key) in enumerate(zip(step.node._operands, step.reads, strict=True)):
            if key and operand.role.sets_shape:
                specs[position] = Known(self._whole(key))
            elif key:
                specs[position] = Spec(self._values[key].dtype, self._values[key].shape)
        return specs, step.node._infer(*step.node._for_hooks(specs))

    def _run_formula(self, step: Step, specs: list[Spec], inputs: list[Any]) -> list[Array]:
        """Run the formula's parts on this lease, which ends up holding exactly the outputs' bytes more than before."""
        assert isinstance(step.node, Formula)
        plan = step.parts if step.parts and step.settled else self._plan.plan_formula(step.node, specs)
        assert isinstance(plan.graph, Body)
        before = self._lease.held
        outputs = execute(plan, self._lease, self._deadline, dict(zip(plan.graph.specs, inputs, strict=True)))
        self._lease.reserve(before + sum(output.nbytes for output in outputs) - self._lease.held, "its output")
        return outputs

    def _compute(self, step: Step, inputs: list[Any], results: list[Spec]) -> list[Array]:
        """The node's outputs. The lease ends up holding exactly their bytes more than before."""
        node, reserved = step.node, sum(map(_room_for, results))
        self._lease.reserve(reserved, "its output")
        compute, scratch_of = (node._kernel, node._kernel_scratch) if step.on_numba else (node._compute, node._scratch)
        given = node._for_hooks(inputs)
        if scratch := scratch_of(size_of(results[0].shape) or 0, *given):
            self._lease.reserve(scratch, "its working memory")
            reserved += scratch
        outputs = [np.asarray(output, order="C") for output in compute(*given)]
        if unforeseen := sum(output.nbytes for output in outputs) - reserved:
            self._lease.reserve(unforeseen, "its output")
        return outputs

    def _patch(self, step: Step, data: Array, indices: Array, updates: Array) -> Patched:
        node = step.node
        assert isinstance(node, TableScatter)
        reserved = 2 * updates.nbytes + 80 * indices.size  # the rows before and after, and the sorts that find them
        if not step.on_numba:
            reserved += node._scratch(updates.size, data, indices, updates)
        self._lease.reserve(reserved, "the rows that it changes")
        patched = node._patch(node._kernel if step.on_numba else node._compute, data, indices, updates)
        self._lease.reserve(patched.nbytes - reserved, "the rows that it changes")
        return patched

    def outputs(self) -> list[Any]:
        plan, outputs = self._plan, []
        for tensor, name, spec in zip(plan.graph.outputs, plan.into, plan.inference.outputs, strict=True):
            if (key := key_of(tensor)) not in self._values:
                outputs.append(self._data(spec))
            elif (key, name) in plan.in_place:
                outputs.append(self._values[key])
            else:
                outputs.append(self._whole(key))
        return outputs

    def _read(self, key: Key, step: Step) -> Any:
        """A step's input. A patched table is built whole, unless the step is a gather from it."""
        gathers_from_it = isinstance(step.node, RowGather) and key not in step.reads[1:]
        return self._values[key] if gathers_from_it else self._whole(key)

    def _whole(self, key: Key) -> Any:
        if isinstance(value := self._values[key], Patched):
            self._lease.reserve(value.table.nbytes - value.nbytes, "the whole of an updated table")
            self._values[key] = value.whole()
        return self._values[key]

    def _data(self, spec: Spec) -> Array:
        assert isinstance(spec, Known)
        array = spec.values
        if array.flags.c_contiguous and array.dtype.isnative:
            return array
        if id(array) not in self._contiguous:
            self._lease.reserve(array.nbytes, "a contiguous copy of its input")
            self._contiguous[id(array)] = array.astype(dtypes.NUMPY[spec.dtype], order="C")
        return self._contiguous[id(array)]


def _require_time(deadline: Deadline, nanoseconds: int) -> None:
    """Refuse work that could not end in time, since nothing can stop it once it has begun."""
    if nanoseconds and nanoseconds > (deadline.at - time.monotonic()) * 1e9:
        seconds = nanoseconds // 10**9 + 1
        raise DeadlineExceeded(f"it needs about {seconds} s, which is past the server's time limit (timeout)")


def _room_for(spec: Spec) -> int:
    """The bytes to reserve. A size that only computing reveals is at most an input's, and is added then."""
    size = bytes_of(spec)
    if size == 0:
        concrete(spec.shape)  # raises if NumPy cannot make an empty array of this shape
    return size or 0
