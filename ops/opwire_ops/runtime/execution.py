"""Running a plan, within a memory lease and a deadline."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_ops.catalog.formula import Body, Formula
from opwire_ops.catalog.gather import RowGather
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DeadlineExceeded, OpwireError
from opwire_ops.core.memory import Lease, out_of_memory
from opwire_ops.core.spec import Known, Spec
from opwire_ops.graph.tensors import Key, key_of
from opwire_ops.reference.addresses import Picked
from opwire_ops.reference.patches import Patched
from opwire_ops.runtime.patching import gather_through, patch
from opwire_ops.runtime.planning import Plan, Step

_POOLED_PER_NANOSECOND = 4  # elements; roughly, on one core, from a table that is in cache


def execute(
    plan: Plan, lease: Lease, deadline: Deadline | None = None, late: Mapping[Key, Array] | None = None
) -> list[Any]:
    """The graph's outputs, as contiguous arrays; one that changes a stored tensor in place may be `Patched`.

    They stay on the lease, and may share memory with inputs. One that shares memory with the plan is read-only.
    """
    with np.errstate(all="ignore"):  # overflow and NaN are results here, not warnings
        return _Run(plan, lease, deadline, late or {}).finish()


class _Run:
    """One run of a plan, and the values that it has computed so far."""

    def __init__(self, plan: Plan, lease: Lease, deadline: Deadline | None, late: Mapping[Key, Array]) -> None:
        self._plan = plan
        self._lease = lease
        self._deadline = deadline
        self._late = late
        self._values: dict[Key, Any] = dict(late)
        self._contiguous: dict[int, Array] = {}  # copies of the strided or byte-swapped inputs

    def finish(self) -> list[Any]:
        """Take every step, and give the graph's outputs."""
        for step in self._plan.steps:
            try:
                self._take(step if step.settled else self._settled(step))
            except OpwireError as error:
                raise self._plan.graph.blame(error, step.blamed) from None
            except MemoryError:
                raise self._plan.graph.blame(out_of_memory(), step.blamed) from None
        return self._outputs()

    def _take(self, step: Step) -> None:
        node = step.node
        if self._deadline:
            self._deadline.check()
            if step.work and not node._checks_deadline:
                _require_time(self._deadline, step.work)
            if step.fused:  # no memory limit bounds these rows, and nothing stops a kernel within one segment
                _require_time(self._deadline, step.size // _POOLED_PER_NANOSECOND)
        inputs: list[Any] = [
            spec if operand.role.spec_only else self._read(key, step) if key else self._constant(spec)
            for operand, key, spec in zip(node._operands, step.reads, step.specs, strict=True)
        ]
        outputs: Sequence[Array | Picked | Patched]
        if step.parts:
            outputs = self._run_formula(step.parts, inputs)
        elif step.fused:
            outputs = [node._pick(self._lease, *inputs) if isinstance(node, RowGather) else _weighted(*inputs)]
        elif step.patches and (isinstance(inputs[0], Patched) or step.reads[0] in self._late):
            outputs = [patch(step, self._lease, *inputs)]  # unless another op has had the chain's value built whole
        elif isinstance(node, RowGather) and isinstance(inputs[0], Patched):
            outputs = [gather_through(step, self._lease, *inputs)]
        else:
            outputs = self._compute(step, inputs)
        self._values.update(zip(step.writes, outputs, strict=True))
        for key in step.frees:
            self._lease.release(self._values.pop(key).nbytes)

    def _settled(self, step: Step) -> Step:
        """The step, inferred again. Values that were not there at first may set a shape now, or break a rule."""
        node, specs = step.node, list(step.specs)
        for position, (operand, key) in enumerate(zip(node._operands, step.reads, strict=True)):
            if key and operand.role.sets_shape:
                specs[position] = Known(self._whole(key))
            elif key:
                specs[position] = Spec(self._values[key].dtype, self._values[key].shape)
        results = node._infer(*node._for_hooks(specs))
        parts = self._plan.plan_formula(node, specs) if step.parts and isinstance(node, Formula) else None
        return replace(step, specs=specs, results=results, parts=parts)

    def _run_formula(self, plan: Plan, inputs: list[Any]) -> list[Array]:
        """Run the formula's parts on this lease, which ends up holding exactly the outputs' bytes more than before."""
        assert isinstance(plan.graph, Body)
        before = self._lease.held
        outputs = _Run(plan, self._lease, self._deadline, dict(zip(plan.graph.specs, inputs, strict=True))).finish()
        self._lease.reserve(before + sum(output.nbytes for output in outputs) - self._lease.held, "its output")
        return outputs

    def _compute(self, step: Step, inputs: list[Any]) -> list[Array]:
        """The node's outputs. The lease ends up holding exactly their bytes more than before."""
        node, reserved = step.node, step.room
        self._lease.reserve(reserved, "its output")
        compute, scratch_of = (node._kernel, node._kernel_scratch) if step.on_numba else (node._compute, node._scratch)
        given = node._for_hooks(inputs)
        if scratch := scratch_of(step.size, *given):
            self._lease.reserve(scratch, "its working memory")
            reserved += scratch
        outputs = [np.asarray(output, order="C") for output in compute(*given)]
        if unforeseen := sum([output.nbytes for output in outputs]) - reserved:
            self._lease.reserve(unforeseen, "its output")
        return outputs

    def _outputs(self) -> list[Any]:
        plan, outputs = self._plan, []
        for tensor, name, spec in zip(plan.graph.outputs, plan.into, plan.inference.outputs, strict=True):
            if (key := key_of(tensor)) not in self._values:
                outputs.append(self._constant(spec))
            elif (key, name) in plan.in_place:
                outputs.append(self._values[key])
            else:
                outputs.append(self._whole(key))
        return outputs

    def _read(self, key: Key, step: Step) -> Any:
        """A step's input. A patched table is built whole, unless the step gathers from it or patches it further."""
        value = self._values[key]
        if isinstance(value, np.ndarray):
            return self._laid_out(value)
        takes_patches = step.patches or isinstance(step.node, RowGather)
        return value if takes_patches and key not in step.reads[1:] else self._whole(key)

    def _whole(self, key: Key) -> Any:
        if isinstance(value := self._values[key], Patched):
            self._lease.reserve(value.size * value.dtype.itemsize - value.nbytes, "the whole of an updated table")
            value = self._values[key] = value.whole()
        return self._laid_out(value) if isinstance(value, np.ndarray) else value

    def _constant(self, spec: Spec) -> Array:
        """Values that the plan holds. They are read-only, since an op's result may be a view of them."""
        assert isinstance(spec, Known)
        view = self._laid_out(spec.values).view()
        view.setflags(write=False)
        return view

    def _laid_out(self, array: Array) -> Array:
        """The array, or a copy of it if it is not contiguous and in native byte order."""
        if array.flags.c_contiguous and array.dtype.isnative:
            return array
        if id(array) not in self._contiguous:
            self._lease.reserve(array.nbytes, "a contiguous copy of its input")
            self._contiguous[id(array)] = array.astype(dtypes.NUMPY[dtypes.name_of(array.dtype)], order="C")
        return self._contiguous[id(array)]


def _weighted(x: Any, y: Any) -> Picked:
    """The product of picked rows and their weights, which come in either order. It takes no memory of its own."""
    rows, weights = (x, y) if isinstance(x, Picked) else (y, x)
    return Picked(rows.table, rows.rows, rows.shape, 0, weights.ravel())


def _require_time(deadline: Deadline, nanoseconds: int) -> None:
    """Refuse work that could not end in time, since nothing can stop it once it has begun."""
    if nanoseconds > (deadline.at - time.monotonic()) * 1e9:
        seconds = nanoseconds // 10**9 + 1
        raise DeadlineExceeded(f"it needs about {seconds} s, which is past the server's time limit (timeout)")
