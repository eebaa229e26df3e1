"""Products of tensors along any of their axes."""

from typing import Any

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import positions, product, rank_of, spec_of
from opwire_ops.catalog.formula import Formula, RealFormula
from opwire_ops.catalog.linalg.equations import Equation, unused_letters
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, within
from opwire_ops.core.spec import Spec, agree, axes_of, concrete, could_agree, text
from opwire_ops.graph.fields import Axes, Number, NumberList, SArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Variadic
from opwire_ops.graph.tensors import Tensor, TensorLike

_FLOAT_PRODUCTS_PER_NANOSECOND = 16  # roughly, on one core; NumPy's loop for integers does about one


class Einsum(Variadic, name="einsum", onnx=["Einsum"], tensorflow=["Einsum"], init=False):
    """The sum of products that `equation` writes in NumPy's notation, such as `"bij,bjk->bik"`, of up to 32 `inputs`.

    Each letter names an axis, and `...` stands for any others. A letter that the output lacks is summed over, and one
    that an input repeats takes its diagonal. Without `->`, the output has the letters that occur once, sorted. Axes of
    size 1 broadcast. Inputs are multiplied in pairs, in an order that keeps the products small; floats go through BLAS
    in float64. In Python the equation may come first: `Einsum("ij,jk", a, b)`.
    """

    inputs: NumberList
    equation: SArg

    _unlike_nd4j = "ND4J has no such op."
    examples = [
        Example(inputs=[[[1, 2], [3, 0]], [5, 6]], equation="ij,j->i", result=[17, 15]),
        Example(inputs=[[[1, 2], [3, 4]]], equation="...i->...", result=[3, 7]),
    ]

    def __init__(self, *inputs: Any, **fields: Any) -> None:
        if inputs and isinstance(inputs[0], str) and "equation" not in fields:
            fields["equation"], inputs = inputs[0], inputs[1:]
        super().__init__(*inputs, **fields)

    def _equation_for(self, *inputs: Spec | Array) -> Equation:
        return Equation(self.equation, [x.shape for x in inputs])

    def _infer(self, *inputs: Spec) -> list[Spec]:
        equation = self._equation_for(*inputs)
        return [Spec(inputs[0].dtype, [equation.sizes[label] for label in equation.output])]

    def _compute(self, *inputs: Array) -> list[Array]:
        equation, dtype = self._equation_for(*inputs), dtypes.name_of(inputs[0].dtype)
        shape = concrete(tuple(equation.sizes[label] for label in equation.output))
        if not all(x.size for x in inputs):
            return [np.zeros(shape, inputs[0].dtype)]
        return [dtypes.convert(equation.evaluate(inputs, dtypes.accumulator(dtype)), dtype).reshape(shape)]

    def _scratch(self, size: int, *inputs: Array) -> int:
        if not all(x.size for x in inputs):
            return 0
        equation = self._equation_for(*inputs)
        products = sum(equation.elements(each.kept) for each in equation.products())
        # Each input is widened, and each input or product may be transposed.
        read = sum(x.size * (8 if x.itemsize == 8 else 16) for x in inputs)
        return read + 16 * products + dtypes.narrowing_scratch(size, inputs[0].dtype)

    def _work(self, *inputs: Spec) -> int:
        if any(0 in x.shape for x in inputs):
            return 0
        equation = self._equation_for(*inputs)
        speed = _FLOAT_PRODUCTS_PER_NANOSECOND if inputs[0].dtype in dtypes.FLOATS else 1
        return sum(each.multiplications // speed + equation.elements(each.kept) for each in equation.products())

    def _vjp(self, seed: Tensor) -> Gradients:
        equation = self._equation_for(*map(spec_of, self.inputs))
        factors = list(zip(equation.terms, self.inputs, strict=True))
        return {
            "inputs": [
                _factor_gradient(term, x, [(equation.output, seed), *factors[:at], *factors[at + 1 :]])
                for at, (term, x) in enumerate(factors)
            ]
        }


def _factor_gradient(term: str, x: TensorLike, others: list[tuple[str, TensorLike]]) -> Tensor:
    """The gradient of one input of an `Einsum`: the seed times the other inputs, put where `x` was read."""
    terms, labels = ",".join(each for each, _ in others), "".join(dict.fromkeys(term))
    gradient: Tensor = Einsum(
        inputs=[tensor for _, tensor in others], equation=f"{terms}->{''.join(filter(terms.__contains__, labels))}"
    )
    if summed_alone := [axis for axis, label in enumerate(labels) if label not in terms]:
        gradient = ops.ExpandDims(gradient, summed_alone)
    read = x if labels == term else Einsum(inputs=[positions(x)], equation=f"{term}->{labels}")
    if (shape := spec_of(read).shape) != spec_of(gradient).shape or None in shape:  # either may have been broadcast
        gradient = ops.SumTo(gradient + ops.ZerosLike(read, spec_of(x).dtype), ops.ShapeOf(read))
    if labels == term:
        return gradient
    return ops.Reshape(ops.UnsortedSegmentSum(gradient, read, product(ops.ShapeOf(x))), ops.ShapeOf(x))


class TensorMmul(Formula, name="tensormmul", synonyms=["tensordot"]):
    """The sum of products of `a` along `a_axes` and `b` along `b_axes`, as NumPy's `tensordot` and by `einsum`.

    The result has the other axes of `a`, and then those of `b`.
    """

    a: Number
    b: Number
    a_axes: Axes = ()
    b_axes: Axes = ()

    _forms = [Form(i_args=["#a_axes", "*a_axes", "#b_axes", "*b_axes"], b_args=flags) for flags in ([], [False] * 3)]
    _unlike_nd4j = "The three transpose flags that ND4J's Java class sends must be false. ND4J ignores them."
    examples = [Example(a=[[1, 2], [3, 0]], b=[5, 6], a_axes=[0], b_axes=[0], result=[23, 10])]

    def _pairs(self, a_rank: int, b_rank: int) -> dict[int, int]:
        """For each summed axis of `b`, that of `a`."""
        with within("a_axes"):
            a_axes = axes_of(self.a_axes, a_rank)
        with within("b_axes"):
            b_axes = axes_of(self.b_axes, b_rank)
        if len(a_axes) != len(b_axes):
            raise InvalidArgument(f"a_axes = {text(a_axes)} and b_axes = {text(b_axes)} must have one length")
        return dict(zip(b_axes, a_axes, strict=True))

    def _check(self, a: Spec, b: Spec) -> None:
        for j, i in self._pairs(len(a.shape), len(b.shape)).items():
            if not could_agree((a.shape[i],), (b.shape[j],)):
                raise ShapeMismatch(f"axis {i} of a has size {a.shape[i]}, but axis {j} of b has size {b.shape[j]}")

    def _formula(self, a: Tensor, b: Tensor) -> Tensor:
        pairs, letters = self._pairs(rank_of(a), rank_of(b)), unused_letters()
        left = "".join(next(letters) for _ in range(rank_of(a)))
        right = "".join(left[pairs[axis]] if axis in pairs else next(letters) for axis in range(rank_of(b)))
        return Einsum(f"{left},{right}", a, b)  # the letters are in order, so the implied output is too


class Cross(RealFormula, name="cross", tensorflow=["Cross"]):
    """The cross product of `a` and `b`, which have one shape, along their last axis, which has size 3."""

    a: Number
    b: Number

    _keeps_integers = True
    examples = [Example(a=[[1, 2, 3]], b=[[4, 5, 6]], result=[[-3, 6, -3]])]

    def _check(self, a: Spec, b: Spec) -> None:
        agree("b", b.shape, agree("a", a.shape, (*a.shape[:-1], 3), "for vectors of 3 values"), "like a")

    def _formula(self, a: Tensor, b: Tensor) -> Tensor:
        def rolled(x: Tensor) -> Tensor:
            return ops.Gather(x, [1, 2, 0], -1)

        return rolled(a * rolled(b) - rolled(a) * b)
