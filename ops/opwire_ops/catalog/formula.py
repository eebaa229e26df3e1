"""The bases of ops that are formulas of other ops.

A formula is one node wherever it is sent or saved. Inference, a plan and a gradient each work on its `Body`.
"""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of, using_specs
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.errors import OpwireError, ShapeMismatch
from opwire_ops.core.spec import Known, Spec, text
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Placeholder, Tensor, key_of


class Body(Graph):
    """The ops of a formula, for inputs of given specs. Each input is a placeholder that has its operand's label."""

    def __init__(self, op: "Formula", specs: Sequence[Spec]) -> None:
        self.inputs = [Placeholder(x.label, s.dtype, s.shape) for x, s in zip(op._operands, specs, strict=True)]
        self.specs = dict(zip(map(key_of, self.inputs), specs, strict=True))
        super().__init__(self.inputs)  # all that inference knows while the formula is being built
        inference = Inference(self, given=self.specs)
        with using_specs(inference.spec_of):
            outputs = op._outputs_from(self.inputs)
        super().__init__(outputs)
        self.results = [Spec(spec.dtype, spec.shape) for spec in map(inference.spec_of, outputs)]

    def blame(self, error: OpwireError, node: Op) -> OpwireError:
        """The error in terms of the formula's inputs, since the caller knows nothing of its parts."""
        if isinstance(error, ShapeMismatch):
            used = Graph([node]).leaves
            shapes = [f"{x.name} of shape {text(x.shape)}" for x in self.inputs if key_of(x) in used]
            verb = "do not fit together" if len(shapes) > 1 else "does not fit the op and its arguments"
            return ShapeMismatch(f"{' and '.join(shapes) or 'a shape'} {verb}")
        for operand in node._operands:
            sources = [x.name for x in Graph([operand.tensor]).leaves.values() if isinstance(x, Placeholder)]
            if sources and re.match(rf"{re.escape(operand.label)}(?!\w)", str(error)):
                return type(error)(sources[0] + str(error).removeprefix(operand.label))
        return error


class Formula(Op):
    """An op that is written as other ops, from which it has its inference, gradient, kernels and limits."""

    _differentiable: ClassVar[bool] = True

    def _formula(self, *inputs: Any) -> Tensor | Sequence[Tensor]:
        """The output, or a list of the outputs, as ops on the inputs. `spec_of` answers for any tensor here."""
        raise NotImplementedError

    def _check(self, *inputs: Any) -> None:
        """Optional: given the inputs' specs, refuse what the formula would accept, or would explain poorly."""

    @classmethod
    def _has_gradient(cls) -> bool:
        return cls._differentiable

    def _outputs_from(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = self._formula(*self._for_hooks(inputs))
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)

    def _new_body(self, specs: Sequence[Spec]) -> Body:
        """The formula for these specs of the operands."""
        check_deadline()
        self._check(*self._for_hooks(specs))
        return Body(self, specs)

    def _body(self, specs: Sequence[Spec]) -> Body:
        """As `_new_body`, but the last one is kept for the plan that follows inference. It holds no data."""
        specs = [s if x.role.sets_shape else Spec(s.dtype, s.shape) for x, s in zip(self._operands, specs, strict=True)]
        if any(isinstance(spec, Known) for spec in specs):
            return self._new_body(specs)
        body: Body | None = vars(self).get("_last_body")
        if body is None or list(body.specs.values()) != specs:
            body = vars(self)["_last_body"] = self._new_body(specs)
        return body

    def _infer(self, *specs: Spec | None) -> list[Spec]:
        return self._body([spec for spec in specs if spec is not None]).results


class RealFormula(Formula):
    """A formula that is computed in float64 and rounded once, as is its gradient. Integer data gives float64."""

    _keeps_integers: ClassVar[bool] = False  # integer data is computed in its own dtype instead

    def _outputs_from(self, inputs: Sequence[Any]) -> list[Tensor]:
        widened, dtype = [], "float64"
        for operand, x in zip(self._operands, inputs, strict=True):
            role, narrow = operand.role, dtypes.FLOATS if self._keeps_integers else dtypes.NUMBERS
            widens = "float64" in role.dtypes and not role.sets_shape and x.dtype in narrow and x.dtype != "float64"
            widened.append(ops.Cast(x, "float64") if widens else x)
            if role.shared:
                dtype = dtypes.real(x.dtype)
        outputs = super()._outputs_from(widened)
        return [ops.Cast(y, dtype) if spec_of(y).dtype == "float64" != dtype else y for y in outputs]
