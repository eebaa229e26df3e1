"""Merges: ops that combine tensors of one shape element by element, and their gradients."""

import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import share
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, OpwireError, show
from opwire_ops.core.spec import Shape, Spec, agree
from opwire_ops.graph.fields import Argument, Number, NumberList, NumberSpecList, integer
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Variadic
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import MAX, MEAN, SUM, Reduction, merge
from opwire_ops.reference.spreading import spread, spread_dtype, spread_scratch

_INPUTS = [[1, 6], [4, 0], [1, 3]]
_INDEX_DTYPES = {9: "int32", 10: "int64"}


def _common_shape(inputs: Sequence[Spec]) -> Shape:
    shape = inputs[0].shape
    for position, spec in enumerate(inputs):
        if spec.shape != shape:
            shape = agree(f"inputs[{position}]", spec.shape, shape, "like the inputs before it")
    return shape


class _Merge(Variadic, init=False):
    """The base of the ops that reduce their `inputs` element by element."""

    inputs: NumberList

    _reduction: ClassVar[Reduction]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        return [Spec(self._reduction.dtype(inputs[0].dtype), _common_shape(inputs))]

    def _compute(self, *inputs: Array) -> list[Array]:
        return [merge(self._reduction, inputs, len(inputs))]

    def _kernel(self, *inputs: Array) -> list[Array]:
        from opwire_ops.kernels.merge import merge

        return [merge(self._reduction, inputs, len(inputs))]


class MergeAddOp(
    _Merge,
    name="mergeadd",
    synonyms=["mergesum", "add_n", "addn", "accumulaten", "accumulate_n"],
    onnx=["Sum"],
    tensorflow=["AddN", "AccumulateNV2"],
    init=False,
):
    """The sum of one or more `inputs` of one shape."""

    _reduction = SUM
    examples = [Example(inputs=_INPUTS, result=[6, 9])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"inputs": [seed] * len(self.inputs)}


class MergeAvg(_Merge, name="mergeavg", onnx=["Mean"], init=False):
    """The mean of one or more `inputs` of one shape."""

    _reduction = MEAN
    examples = [Example(inputs=_INPUTS, result=[2.0, 3.0])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"inputs": [share(seed, len(self.inputs), self)] * len(self.inputs)}


class MergeMax(_Merge, name="mergemax", synonyms=["MergeMax"], init=False):
    """The greatest of one or more `inputs` of one shape."""

    _reduction = MAX
    _unlike_nd4j = "NaN propagates; ND4J passes over it."
    examples = [Example(inputs=_INPUTS, result=[4, 6])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"inputs": list(MergeMaxBp(inputs=self.inputs, grad=seed))}


def _dtype_code(value: Any) -> int:
    """ND4J's code for an index dtype, given either that code or the dtype."""
    with suppress(OpwireError):
        given = integer(value) if isinstance(value, numbers.Number) else dtypes.parse(value)
        for code, name in _INDEX_DTYPES.items():
            if given in (code, name):
                return code
    raise InvalidArgument(f"expected 9 (int32) or 10 (int64), got {show(value)}")


class MergeMaxIndex(Variadic, name="mergemaxindex", synonyms=["MergeMaxIndex"], init=False):
    """Which of `inputs` is greatest at each element: the first of a tie, or the first NaN.

    `dtype` is ND4J's code for the result's dtype: 9 for int32 or 10 for int64.
    """

    inputs: NumberList
    dtype: Annotated[int, Argument("i_args", _dtype_code)] = 9

    _forms = [Form(d_args=["dtype"])]
    examples = [Example(inputs=_INPUTS, result=[1, 0])]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        return [Spec(_INDEX_DTYPES[self.dtype], _common_shape(inputs))]

    def _compute(self, *inputs: Array) -> list[Array]:
        greatest = merge(MAX, inputs, len(inputs))
        first = np.zeros(greatest.shape, _INDEX_DTYPES[self.dtype])
        for position, array in reversed(list(enumerate(inputs))):
            check_deadline()
            first[(array == greatest) | (array != array)] = position
        return [first]

    def _scratch(self, size: int, *inputs: Array) -> int:
        return inputs[0].nbytes + 3 * size

    def _kernel(self, *inputs: Array) -> list[Array]:
        from opwire_ops.kernels.merge import first_greatest

        return [first_greatest(inputs, _INDEX_DTYPES[self.dtype])]


class _MergeBp(Variadic, init=False):
    """The base of the merges' gradient ops, which have one output for each of `inputs`."""

    inputs: NumberSpecList
    grad: Number

    _num_outputs = -1
    _reduction: ClassVar[Reduction]

    def _infer(self, *specs: Spec) -> list[Spec]:
        *inputs, grad = specs
        shape = agree("grad", grad.shape, _common_shape(inputs), "like the inputs")
        return [Spec(spread_dtype(self._reduction, grad.dtype), shape)] * len(inputs)

    def _compute(self, *operands: Any) -> list[Array]:
        return [merge(self._reduction, operands[-1:], len(self.inputs))] * len(self.inputs)

    def _kernel(self, *operands: Any) -> list[Array]:
        from opwire_ops.kernels.merge import merge

        return [merge(self._reduction, operands[-1:], len(self.inputs))] * len(self.inputs)


class MergeAddBp(_MergeBp, name="mergeadd_bp", init=False):
    """The gradient of `mergeadd` for each of `inputs`, given `grad`."""

    _reduction = SUM
    examples = [Example(inputs=_INPUTS, grad=[3, 6], results=[[3, 6]] * 3)]

    def _vjp(self, *seeds: Tensor) -> Gradients:
        return {"grad": MergeAddOp(*seeds)}


class MergeAvgBp(_MergeBp, name="mergeavg_bp", init=False):
    """The gradient of `mergeavg` for each of `inputs`, given `grad`."""

    _reduction = MEAN
    examples = [Example(inputs=_INPUTS, grad=[3, 6], results=[[1.0, 2.0]] * 3)]

    def _vjp(self, *seeds: Tensor) -> Gradients:
        return {"grad": MergeAvg(*seeds)}


class MergeMaxBp(_MergeBp, name="mergemax_bp", init=False):
    """The gradient of `mergemax` for each of `inputs`, given `grad`."""

    inputs: NumberList

    _reduction = MAX
    _unlike_nd4j = "Ties share the gradient evenly; ND4J gives the first of them all of it."
    examples = [Example(inputs=_INPUTS, grad=[3, 6], results=[[0.0, 6.0], [3.0, 0.0], [0.0, 0.0]])]

    def _locate(self, size: int) -> Addresses:
        """Address the inputs as the rows of a single segment."""
        return Addresses(np.zeros(len(self.inputs), np.int64), (1, size), segments=True)

    def _spread_by(self, spread: Callable[..., Array], *operands: Array) -> list[Array]:
        *inputs, grad = operands
        rows = spread(MAX, self._locate(grad.size), grad, np.stack([array.ravel() for array in inputs]))
        return [row.reshape(grad.shape) for row in rows]

    def _compute(self, *operands: Array) -> list[Array]:
        return self._spread_by(spread, *operands)

    def _scratch(self, size: int, *operands: Array) -> int:
        return spread_scratch(MAX, self._locate(size)) + sum(array.nbytes for array in operands)

    def _kernel(self, *operands: Array) -> list[Array]:
        from opwire_ops.kernels.spread import spread

        return self._spread_by(spread, *operands)

    def _kernel_scratch(self, size: int, *operands: Array) -> int:
        from opwire_ops.kernels.spread import spread_scratch

        return spread_scratch(MAX, self._locate(size)) + sum(array.nbytes for array in operands)

    def _vjp(self, *seeds: Tensor) -> Gradients:
        zeros = ops.ZerosLike(seeds[0])
        weights = MergeMaxBp(inputs=self.inputs, grad=zeros + 1)
        total = MergeAddOp(*(seed * weight for seed, weight in zip(seeds, weights, strict=True)))
        return {"inputs": [zeros] * len(seeds), "grad": total}
