"""The base of the ops that give each matrix of a batch to LAPACK."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import Dim, Known, Shape, Spec, agree, concrete, could_agree, require_rank, text
from opwire_ops.graph.op import Op

_BLOCK_ELEMENTS = 1 << 15  # small matrices go to LAPACK in blocks of this size, between checks of the deadline
_FLOPS_PER_NANOSECOND = 32  # roughly, on one core


class Unsuitable(np.linalg.LinAlgError):
    """A matrix that the op cannot take. The message says what it is, as in "not symmetric"."""


class MatrixFunction(Op):
    """A function of each matrix of the first input, and of the matching right-hand side if there is a second input."""

    _square: ClassVar[bool] = True
    _failure: ClassVar[str] = "singular"  # what a matrix is if LAPACK gives up on it
    _copies: ClassVar[int] = 6  # the working memory, in float64 copies of a block's inputs and outputs

    def _shapes(self, rows: Dim, columns: Dim, /, *right_columns: Dim) -> list[Shape]:
        """The shapes of the outputs for one matrix."""
        return [(rows, columns)]

    def _apply(self, *blocks: Any) -> Sequence[Array]:
        """The outputs for float64 inputs of rank 3, of which the first is finite. It must not change them."""
        raise NotImplementedError

    def _flops(self, rows: int, columns: int, /, *right_columns: int) -> int:
        """The work for one matrix, as the number of operations of a matrix product that takes as long."""
        raise NotImplementedError

    def _read(self, matrices: Array) -> Array:
        """The matrices with zeros where the op does not look."""
        return matrices

    def _infer(self, *inputs: Spec) -> list[Spec]:
        for operand, spec in zip(self._operands, inputs, strict=True):
            require_rank(operand.label, spec, 2)
        name, shape = self._operands[0].label, inputs[0].shape
        *batch, rows, columns = shape
        if self._square:
            if not could_agree((rows,), (columns,)):
                raise ShapeMismatch(f"{name} has shape {text(shape)}, expected square matrices")
            rows = columns = columns if rows is None else rows
        for b in inputs[1:]:
            *batch, rows, _ = agree("b", b.shape, (*batch, rows, None), f"for {name} of shape {text(shape)}")
        shapes = self._shapes(rows, columns, *(b.shape[-1] for b in inputs[1:]))
        return [Spec(dtypes.real(inputs[0].dtype), (*batch, *each)) for each in shapes]

    def _compute(self, *inputs: Array) -> list[Array]:
        specs = self._infer(*map(Known, inputs))
        outputs = [np.empty(concrete(spec.shape), dtypes.NUMPY[spec.dtype]) for spec in specs]
        if not any(output.size for output in outputs):
            return outputs
        batch = inputs[0].shape[:-2]
        count, step = math.prod(batch), max(1, _BLOCK_ELEMENTS // self._elements_each(inputs))
        sources, targets = ([x.reshape(count, *x.shape[len(batch) :]) for x in xs] for xs in (inputs, outputs))
        for first in range(0, count, step):
            check_deadline()
            blocks = [x[first : first + step].astype(np.float64, copy=False) for x in sources]
            try:
                results = self._apply_to_finite(*blocks)
            except np.linalg.LinAlgError as error:
                position, reason = self._first_failure(blocks, error)
                place = text([int(i) for i in np.unravel_index(first + position, batch)]) if batch else ""
                raise InvalidArgument(f"{self._operands[0].label}{place} is {reason}") from None
            for target, spec, result in zip(targets, specs, results, strict=True):
                target[first : first + step] = dtypes.convert(result, spec.dtype)
        return outputs

    def _apply_to_finite(self, matrices: Array, *right: Array) -> Sequence[Array]:
        """`_apply`, with NaN for each matrix that is not finite, on which LAPACK may fail or never end."""
        matrices = self._read(matrices)
        finite = np.asarray(np.isfinite(matrices).all((1, 2)))
        if finite.all():
            return self._apply(matrices, *right)
        results = self._apply(np.where(finite[:, None, None], matrices, np.eye(*matrices.shape[1:])), *right)
        for result in results:
            if result.dtype.kind == "f":
                result[~finite] = np.nan
        return results

    def _first_failure(self, blocks: list[Array], error: Exception) -> tuple[int, str]:
        """The position in a block of the first matrix that fails, and what is wrong with it."""
        position = 0
        for position in range(len(blocks[0]) if len(blocks[0]) > 1 else 0):
            try:
                self._apply_to_finite(*(x[position : position + 1] for x in blocks))
            except np.linalg.LinAlgError as own_error:
                error = own_error
                break
        return position, str(error) if isinstance(error, Unsuitable) else self._failure

    def _elements_each(self, inputs: Sequence[Array]) -> int:
        """The elements of the inputs and outputs for one matrix."""
        outputs = self._shapes(*inputs[0].shape[-2:], *(b.shape[-1] for b in inputs[1:]))
        return sum(math.prod(x or 0 for x in shape) for shape in (*(x.shape[-2:] for x in inputs), *outputs))

    def _scratch(self, size: int, *inputs: Array) -> int:
        each, count = self._elements_each(inputs), math.prod(inputs[0].shape[:-2])
        return 8 * self._copies * min(count * each, max(each, _BLOCK_ELEMENTS))

    def _work(self, *inputs: Spec) -> int:
        *sizes, rows, columns = (1 if size is None else size for size in inputs[0].shape)
        flops = self._flops(rows, columns, *(b.shape[-1] or 1 for b in inputs[1:]))
        return math.prod(sizes) * (flops // _FLOPS_PER_NANOSECOND + 2000) if rows and columns else 0


def svd_flops(rows: int, columns: int) -> int:
    """As `MatrixFunction._flops`, for the singular values and as many singular vectors."""
    short, long = sorted((rows, columns))
    return (12 * long + 16 * short + 4000) * short**2


def lu_factors(matrices: Array) -> tuple[Array, Array]:
    """For each matrix, L and U in one matrix, and the row with which each row was swapped in its turn."""
    from scipy.linalg.lapack import dgetrf

    factors, swaps = np.empty_like(matrices), np.empty(matrices.shape[:2], np.int32)
    for at, matrix in enumerate(matrices if matrices.size else ()):
        factors[at], swaps[at], _ = dgetrf(matrix)
    return factors, swaps
