"""The bases of elementwise ops, each of which is a function and, if it has a gradient, a derivative."""

from collections.abc import Callable
from typing import Any, ClassVar

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of, unbroadcast, wide
from opwire_ops.catalog.real_function import RealFunction
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, broadcast
from opwire_ops.graph.fields import Number
from opwire_ops.graph.op import Gradients, Op
from opwire_ops.graph.tensors import Tensor, TensorLike


class Elementwise(Op):
    """An op on inputs that broadcast together, whose gradient follows from `_derivative`."""

    def _derivative(self, *inputs_and_result: Any) -> TensorLike | tuple[TensorLike, ...]:
        """Optional: the derivative, or a tuple with one for each input, as ops on float64 tensors."""
        raise NotImplementedError

    @classmethod
    def _has_gradient(cls) -> bool:
        return cls._derivative is not Elementwise._derivative or cls._vjp is not Elementwise._vjp

    def _vjp(self, seed: Tensor) -> Gradients:
        """`seed` times the derivative, in float64 and rounded once."""
        inputs: dict[str, Any] = {operand.label: operand.tensor for operand in self._operands}
        narrow = spec_of(self).dtype != "float64"
        widened = {name: wide(x) for name, x in inputs.items()} if narrow else inputs
        slopes = self._derivative(*widened.values(), self.replace(**widened) if narrow else self)
        seed = wide(seed) if narrow else seed
        gradients: Gradients = {}
        for (name, x), slope in zip(inputs.items(), slopes if isinstance(slopes, tuple) else [slopes], strict=True):
            gradient = unbroadcast(seed * slope, x, self) if len(inputs) > 1 else seed * slope
            gradients[name] = ops.Cast(gradient, spec_of(x).dtype) if narrow else gradient
        return gradients


class Stepwise(Elementwise):
    """A function that is constant between its jumps, so that its gradient is 0."""

    def _vjp(self, seed: Tensor) -> Gradients:
        return {operand.label: ops.ZerosLike(operand.tensor) for operand in self._operands}


class Unary(Elementwise, RealFunction):
    """A function of `x` that is computed in float64 and rounded once. Integers give float64."""

    x: Number


class Binary(Elementwise, RealFunction):
    """A function of `x` and `y` that is computed in float64 and rounded once. Integers give float64."""

    x: Number
    y: Number


class Exact(Elementwise):
    """A function that is computed in its inputs' dtype, because it rounds at most once there."""

    _function: ClassVar[Callable[..., Any]]  # a ufunc or a method, which gets the whole inputs and broadcasts them

    def _dtype(self, dtype: str) -> str:
        """The result's dtype, given the inputs'."""
        return dtype

    def _infer(self, *specs: Spec) -> list[Spec]:
        shapes = {operand.label: spec.shape for operand, spec in zip(self._operands, specs, strict=True)}
        return [Spec(self._dtype(specs[0].dtype), broadcast(**shapes))]

    def _compute(self, *arrays: Array) -> list[Array]:
        return [self._function(*arrays)]


class Predicate(Exact):
    """A function whose result is bools."""

    def _dtype(self, dtype: str) -> str:
        return "bool"


class ExactUnary(Exact):
    """A function of `x` that is computed in its dtype."""

    x: Number


class ExactBinary(Exact):
    """A function of `x` and `y` that is computed in their dtype."""

    x: Number
    y: Number
