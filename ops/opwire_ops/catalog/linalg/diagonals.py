"""Ops that build, read or keep the diagonals of matrices."""

import math
from typing import Any

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.formula import Formula
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import ShapeMismatch
from opwire_ops.core.spec import Dim, Spec, agree, could_agree, require_rank, scalar_in, text, unknown_rank
from opwire_ops.graph.fields import Data, IArg, Number, Scalar
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


def diagonal_length(rows: Dim, columns: Dim) -> Dim:
    return None if rows is None or columns is None else min(rows, columns)


def _diagonal_spec(x: Spec) -> Spec:
    require_rank("x", x, 2)
    return Spec(x.dtype, (*x.shape[:-2], diagonal_length(*x.shape[-2:])))


def _fill_diagonal(matrices: Array, diagonal: Array) -> Array:
    length = diagonal.shape[-1]
    if diagonal.size:
        np.einsum("...ii->...i", matrices[..., :length, :length])[...] = diagonal
    return matrices


def _band(x: Array, first: float, last: float) -> Array:
    """`x` with zeros outside the diagonals from `first` to `last`. Those above the main one are positive."""
    if not x.size:
        return x
    rows, columns = x.shape[-2:]
    up_to_last, before_first = (
        np.tri(rows, columns, int(min(max(k, -rows), columns)), bool) for k in (last, first - 1)
    )
    return np.where(up_to_last ^ before_first, x, np.zeros((), x.dtype))


def _band_scratch(size: int, x: Array) -> int:
    """Three masks, and the row and column numbers from which they are made."""
    rows, columns = (x.shape * 2)[-2:]
    return 3 * rows * columns + 8 * (rows + columns) if size else 0


class MatrixDiag(Op, name="matrix_diag", tensorflow=["MatrixDiag"]):
    """Square matrices of zeros, with the last axis of `x` on their diagonals."""

    x: Data

    examples = [Example(x=[1, 2], result=[[1, 0], [0, 2]])]

    def _infer(self, x: Spec) -> list[Spec]:
        require_rank("x", x, 1)
        return [Spec(x.dtype, (*x.shape, x.shape[-1]))]

    def _compute(self, x: Array) -> list[Array]:
        return [_fill_diagonal(np.zeros((*x.shape, x.shape[-1]), x.dtype), x)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": MatrixDiagPart(seed)}


class MatrixDiagPart(Op, name="matrix_diag_part", tensorflow=["MatrixDiagPart"]):
    """The diagonal of each matrix of `x`, which need not be square."""

    x: Data

    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], result=[1, 5])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [_diagonal_spec(x)]

    def _compute(self, x: Array) -> list[Array]:
        return [x.diagonal(0, -2, -1).copy()]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": MatrixSetDiag(ops.ZerosLike(self.x), seed)}


class MatrixSetDiag(Op, name="matrix_set_diag", synonyms=["MatrixSetDiag"], tensorflow=["MatrixSetDiag"]):
    """`x` with `diagonal` in place of the diagonal of each matrix."""

    x: Data
    diagonal: Data

    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], diagonal=[8, 9], result=[[8, 2, 3], [4, 9, 6]])]

    def _infer(self, x: Spec, diagonal: Spec) -> list[Spec]:
        shape = agree("diagonal", diagonal.shape, _diagonal_spec(x).shape, f"for x of shape {text(x.shape)}")
        return [Spec(x.dtype, shape[:-1] + x.shape[-2:])]

    def _compute(self, x: Array, diagonal: Array) -> list[Array]:
        return [_fill_diagonal(x.copy(), diagonal)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": MatrixSetDiag(seed, ops.ZerosLike(self.diagonal)), "diagonal": MatrixDiagPart(seed)}


class Diag(Op, name="diag", synonyms=["MatrixDiag"], tensorflow=["Diag"]):
    """Zeros of twice the rank of `x`, with `x[i, j, ...]` at `[i, j, ..., i, j, ...]`.

    A scalar, or a matrix of one row or one column, counts as a vector. Any other matrix must have a known shape.
    """

    x: Data

    examples = [Example(x=[1, 2], result=[[1, 0], [0, 2]])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, self._half_shape(x.shape) * 2)]

    def _compute(self, x: Array) -> list[Array]:
        return [np.diag(x.ravel()).reshape(self._half_shape(x.shape) * 2)]

    @staticmethod
    def _half_shape(shape: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(shape) == 2 and 1 in shape:
            return shape[1:] if shape[0] == 1 else shape[:1]
        if len(shape) == 2 and None in shape:
            raise unknown_rank("the shape of the matrix x")
        return shape or (1,)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.Reshape(DiagPart(seed), ops.ShapeOf(self.x))}


class DiagPart(Op, name="diag_part", synonyms=["DiagPart"], tensorflow=["DiagPart"]):
    """`x[i, j, ..., i, j, ...]` at `[i, j, ...]`, which undoes `diag`. The two halves of the shape must be equal."""

    x: Data

    examples = [Example(x=[[1, 2], [3, 4]], result=[1, 4])]

    def _infer(self, x: Spec) -> list[Spec]:
        require_rank("x", x, 2)
        half = len(x.shape) // 2
        if not could_agree(x.shape[:half], x.shape[half:]):
            raise ShapeMismatch(f"x has shape {text(x.shape)}, expected one whose two halves are equal")
        return [Spec(x.dtype, agree("x", x.shape[:half], x.shape[half:], "twice"))]

    def _compute(self, x: Array) -> list[Array]:
        shape = x.shape[: x.ndim // 2]
        return [x.ravel()[:: math.prod(shape) + 1].reshape(shape).copy()]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.Reshape(Diag(ops.Flatten(seed)), ops.ShapeOf(self.x))}


class Trace(Formula, name="trace"):
    """The sum of the diagonal of each matrix of `x`, which need not be square."""

    x: Number

    examples = [Example(x=[[1, 2], [3, 4]], result=5)]

    def _check(self, x: Spec) -> None:
        require_rank("x", x, 2)

    def _formula(self, x: Tensor) -> Tensor:
        return ops.ReduceSum(MatrixDiagPart(x), -1)


class MatrixBandPart(Op, name="matrix_band_part", synonyms=["band_part"], tensorflow=["MatrixBandPart"]):
    """Each matrix of `x`, with zeros beyond `num_lower` diagonals below the main one and `num_upper` above it.

    A negative count keeps the whole of that triangle, so -1 and 0 give the lower triangle.
    """

    x: Data
    num_lower: Scalar
    num_upper: Scalar

    _unlike_nd4j = "ND4J refuses a count that is as large as the matrix."
    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], num_lower=0, num_upper=1, result=[[1, 2, 0], [0, 5, 6]])]

    def _infer(self, x: Spec, num_lower: Spec, num_upper: Spec) -> list[Spec]:
        require_rank("x", x, 2)
        scalar_in("num_lower", num_lower)
        scalar_in("num_upper", num_upper)
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Array, *counts: Array) -> list[Array]:
        below, above = (math.inf if count.item() < 0 else count.item() for count in counts)
        return [_band(x, -below, above)]

    def _scratch(self, size: int, x: Array, *_: Array) -> int:
        return _band_scratch(size, x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": MatrixBandPart(seed, self.num_lower, self.num_upper)}


class Triu(Op, name="triu"):
    """Each matrix of `x`, with zeros below diagonal `k`: 0 is the main one, 1 is above it and -1 is below it.

    A vector stands for the square matrix that has it as every row.
    """

    x: Data
    k: IArg = 0

    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], k=1, result=[[0, 2, 3], [0, 0, 6]])]

    def _infer(self, x: Spec) -> list[Spec]:
        require_rank("x", x, 1)
        return [Spec(x.dtype, x.shape * 2 if len(x.shape) == 1 else x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        return [_band(np.broadcast_to(x, x.shape * 2) if x.ndim == 1 else x, self.k, math.inf)]

    def _scratch(self, size: int, x: Array) -> int:
        return _band_scratch(size, x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.SumTo(Triu(seed, self.k), ops.ShapeOf(self.x))}
