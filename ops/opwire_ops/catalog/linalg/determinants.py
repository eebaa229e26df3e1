"""Determinants, and the cofactors that are their gradients."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.linalg.lapack import MatrixFunction, lu_factors, svd_flops
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Dim, Shape
from opwire_ops.graph.fields import BArg, Number
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor

_MANTISSAS_PER_PRODUCT = 1000  # each is 1/2 or more, so the product of this many does not underflow


def _determinants(factors: Array, swaps: Array) -> Array:
    """The signed products of the pivots. Exponents are summed apart, so that no partial product overflows."""
    mantissas, exponents = np.frexp(factors.diagonal(0, 1, 2))
    product, exponent = (-1.0) ** (swaps != np.arange(swaps.shape[1])).sum(1), exponents.sum(1)
    for first in range(0, swaps.shape[1], _MANTISSAS_PER_PRODUCT):
        product, carried = np.frexp(product * mantissas[:, first : first + _MANTISSAS_PER_PRODUCT].prod(1))
        exponent += carried
    return np.asarray(np.ldexp(product, exponent) + 0.0)  # the sum turns -0.0 into 0.0


def _cofactors_by_svd(matrices: Array) -> Array:
    """Cofactors without a division: each singular value gives way to the product of the others."""
    u, s, vt = np.linalg.svd(matrices)
    others = np.where(np.eye(s.shape[1], dtype=bool), 1, s[:, None, :]).prod(2)
    sign = np.sign(_determinants(*lu_factors(u @ vt)))
    return np.asarray((u * (sign[:, None] * others)[:, None, :]) @ vt)


class _Determinant(MatrixFunction):
    """The base of the ops that give one number for each square matrix of `x`."""

    x: Number

    def _shapes(self, *_: Dim) -> list[Shape]:
        return [()]

    def _flops(self, n: int, *_: int) -> int:
        return n**3


class MatrixDeterminant(_Determinant, name="matrix_determinant", onnx=["Det"], tensorflow=["MatrixDeterminant"]):
    """The determinant of each square matrix of `x`. Its gradient is right at singular matrices too."""

    examples = [Example(x=[[[1, 3], [2, 4]], [[2, 0], [0, 3]]], result=[-2.0, 6.0])]

    def _apply(self, x: Array) -> list[Array]:
        return [_determinants(*lu_factors(x))]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.ExpandDims(seed, (-2, -1)) * MatrixCofactors(self.x)}


class LogMatrixDeterminant(_Determinant, name="log_matrix_determinant"):
    """`log(abs(det))` of each square matrix of `x`, also where `det` would overflow. It does not give the sign."""

    _unlike_nd4j = (
        "A singular matrix gives -inf; ND4J leaves that element unwritten, and takes the log of a rounded `det`."
    )
    examples = [Example(x=[[[1, 3], [2, 4]]], result=[0.6931471805599453])]

    def _apply(self, x: Array) -> list[Array]:
        factors, _ = lu_factors(x)
        return [np.log(np.abs(factors.diagonal(0, 1, 2))).sum(1)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.ExpandDims(seed, (-2, -1)) * MatrixCofactors(self.x, relative=True)}


class MatrixCofactors(MatrixFunction, name="matrix_cofactors"):
    """The cofactors of each square matrix of `x`, which are the gradient of its determinant.

    With `relative` they are divided by the determinant. At a singular matrix that result is not finite, and neither
    is the gradient of either result.
    """

    x: Number
    relative: BArg = False

    _copies = 8
    _failure = "a matrix whose singular values do not converge"
    _unlike_nd4j = "ND4J has no such op. The determinants' gradients need it, since a singular matrix has no inverse."
    examples = [Example(x=[[1, 3], [2, 4]], result=[[4.0, -2.0], [-3.0, 1.0]])]

    def _apply(self, x: Array) -> list[Array]:
        from scipy.linalg.lapack import dgetrs

        factors, swaps = lu_factors(x)
        identity = np.eye(x.shape[1])
        relative = np.array([dgetrs(*each, identity, trans=1)[0] for each in zip(factors, swaps, strict=True)])
        if self.relative:
            return [relative]
        determinants = _determinants(factors, swaps)
        cofactors = determinants[:, None, None] * relative
        lost = (np.abs(determinants) < np.finfo(float).tiny) | ~np.isfinite(cofactors).all((1, 2))
        if lost.any():
            cofactors[lost] = _cofactors_by_svd(x[lost])
        return [cofactors]

    def _flops(self, n: int, *_: int) -> int:
        return 3 * n**3 if self.relative else svd_flops(n, n)

    def _vjp(self, seed: Tensor) -> Gradients:
        relative = self if self.relative else MatrixCofactors(self.x, relative=True)
        through_inverse = -ops.Matmul(ops.Matmul(self, seed, transpose_y=1), relative)
        if self.relative:
            return {"x": through_inverse}
        return {"x": through_inverse + ops.ReduceSum(self * seed, (-2, -1), keep_dims=True) * relative}
