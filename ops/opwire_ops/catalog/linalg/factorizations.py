"""Ops that write a matrix as a product of simpler ones."""

from collections.abc import Sequence

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of
from opwire_ops.catalog.linalg.diagonals import diagonal_length
from opwire_ops.catalog.linalg.lapack import MatrixFunction, Unsuitable, lu_factors, svd_flops
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch
from opwire_ops.core.spec import Dim, Shape, Spec
from opwire_ops.graph.fields import BArg, DArg, IArg, IFlag, Number
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor

_MOST_ASYMMETRY = 0.01  # relative to the diagonal; one rounding to bfloat16 stays below it

# For a matrix of up to 500 columns, however tall, NumPy's `qr` and `svdvals` hold the GIL, which would stall a server.
# SciPy's `qr` lets it go, but is slow on a batch of small matrices, so it takes only those of over this many elements.
_LARGE_MATRIX = 1 << 16
_QR_PANEL_ROWS = 32  # LAPACK's QR asks for this many rows of workspace, however few the matrix has


def _transposed(x: Tensor) -> Tensor:
    return ops.Permute(x, (*range(rank_of(x) - 2), -1, -2))


def _compressed(x: Array) -> Array:
    """Matrices with the same singular values as those of `x`, which are square if those are large and far from it."""
    short, long = sorted(x.shape[1:])
    if short * long <= _LARGE_MATRIX or long < 2 * short:
        return x
    from scipy.linalg import qr

    return np.array([qr(each if len(each) == long else each.T, mode="raw", check_finite=False)[1] for each in x])


class Cholesky(MatrixFunction, name="cholesky"):
    """The lower triangular `L` with `L @ L.T == x`, for each symmetric, positive definite matrix of `x`.

    Any other matrix is an error. The two triangles are averaged, so the gradient is symmetric.
    """

    x: Number

    _failure = "not positive definite"
    _unlike_nd4j = (
        "`x[i, j]` and `x[j, i]` may differ by 1% of `sqrt(x[i, i] * x[j, j])`, which allows for rounding. "
        "ND4J wants them equal, and refuses a determinant below 1e-6."
    )
    examples = [Example(x=[[4, 2], [2, 10]], result=[[2.0, 0.0], [1.0, 3.0]])]

    def _apply(self, x: Array) -> list[Array]:
        asymmetry, scale = x.mT - x, np.sqrt(np.abs(x.diagonal(0, 1, 2)))
        if (uneven := np.abs(asymmetry) > _MOST_ASYMMETRY * scale[:, :, None] * scale[:, None, :]).any():
            at, i, j = np.unravel_index(uneven.argmax(), x.shape)
            raise Unsuitable(f"not symmetric: it has {x[at, i, j]} at [{i}, {j}] and {x[at, j, i]} at [{j}, {i}]")
        return [np.linalg.cholesky(x + asymmetry / 2)]

    def _flops(self, n: int, *_: int) -> int:
        return n**3 // 2

    def _vjp(self, seed: Tensor) -> Gradients:
        product = ops.Matmul(self, ops.MatrixBandPart(seed, -1, 0), transpose_x=1)
        lower = ops.MatrixSetDiag(ops.MatrixBandPart(product, -1, 0), ops.MatrixDiagPart(product) / 2)
        left = ops.TriangularSolve(self, lower, adjoint=True)
        both = ops.TriangularSolve(self, _transposed(left), adjoint=True)
        return {"x": (both + _transposed(both)) / 2}


class Lu(MatrixFunction, name="lu"):
    """The factors of `x[p] == L @ U` for each square matrix of `x`, and the order of rows `p`, as int32 or int64.

    The first output holds `U`, and below the diagonal `L`, whose own diagonal is ones. Pivoting is partial.
    """

    x: Number
    dtype: DArg = "int32"

    _forms = [Form(i_args=["dtype"], d_args=[]), Form()]
    _num_outputs = 2
    _unlike_nd4j = "A singular matrix gives a zero on the diagonal of `U`, where ND4J may fail."
    examples = [Example(x=[[1, 3], [2, 4]], results=[[[2.0, 4.0], [0.5, 1.0]], [1, 0]])]

    def _shapes(self, n: Dim, *_: Dim) -> list[Shape]:
        return [(n, n), (n,)]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        if self.dtype not in ("int32", "int64"):
            raise DtypeMismatch(f"dtype is {self.dtype}, expected int32 or int64")
        factors, order = super()._infer(*inputs)
        return [factors, Spec(self.dtype, order.shape)]

    def _apply(self, x: Array) -> list[Array]:
        factors, swaps = lu_factors(x)
        each, order = np.arange(len(x)), np.tile(np.arange(x.shape[1]), (len(x), 1))
        for row, other in enumerate(swaps.T):
            order[each, row], order[each, other] = order[each, other], order[each, row]
        return [factors, order]

    def _flops(self, n: int, *_: int) -> int:
        return n**3


class Qr(MatrixFunction, name="qr", tensorflow=["Qr"]):
    """`Q` with orthonormal columns and the upper triangular `R`, such that `Q @ R == x`, for each matrix of `x`.

    `Q` has as many columns as the shorter side of `x`, or with `full_matrices` is square.
    """

    x: Number
    full_matrices: BArg = False

    _square = False
    _num_outputs = 2
    _unlike_nd4j = "The signs are LAPACK's, so a column of `Q` and its row of `R` may both be the negatives of ND4J's."
    examples = [Example(x=[[0, 1], [2, 3]], results=[[[0.0, -1.0], [-1.0, 0.0]], [[-2.0, -3.0], [0.0, -1.0]]])]

    def _shapes(self, rows: Dim, columns: Dim, *_: Dim) -> list[Shape]:
        inner = rows if self.full_matrices else diagonal_length(rows, columns)
        return [(rows, inner), (inner, columns)]

    def _apply(self, x: Array) -> Sequence[Array]:
        if x[0].size > _LARGE_MATRIX:
            from scipy.linalg import qr

            return qr(x, mode="full" if self.full_matrices else "economic", check_finite=False)
        return np.linalg.qr(x, "complete" if self.full_matrices else "reduced")

    def _scratch(self, size: int, *inputs: Array) -> int:
        return super()._scratch(size, *inputs) + (size and 8 * _QR_PANEL_ROWS * inputs[0].shape[-1])

    def _flops(self, rows: int, columns: int, *_: int) -> int:
        return 8 * rows * min(rows, columns) * (max(rows, columns) if self.full_matrices else columns)


class Svd(MatrixFunction, name="svd", tensorflow=["Svd"]):
    """The singular values `s` of each matrix of `x`, greatest first, and with `compute_uv` also `u` and `v`.

    `x == u @ diag(s) @ v.T`: the third output is not transposed, as NumPy's is. `u` and `v` have a column for each
    singular value, or with `full_matrices` are square. `switch_num` is accepted, and changes nothing.
    """

    x: Number
    full_matrices: IFlag = 0
    compute_uv: IFlag = 1
    switch_num: IArg = 16

    _forms = [Form(), Form(i_args=["switch_num"], b_args=["full_matrices", "compute_uv"])]
    _square = False
    _copies = 4
    _num_outputs = -1
    _failure = "a matrix whose singular values do not converge"
    _unlike_nd4j = (
        "The signs are LAPACK's, so a column of `u` and its column of `v` may both be the negatives of ND4J's."
    )
    examples = [
        Example(x=[[3, 0], [0, 2]], results=[[3.0, 2.0], [[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, 1.0]]]),
        Example(x=[[3, 4]], compute_uv=0, result=[5.0]),
    ]

    @property
    def _output_count(self) -> int:
        return 3 if self.compute_uv else 1

    def _shapes(self, rows: Dim, columns: Dim, *_: Dim) -> list[Shape]:
        count = diagonal_length(rows, columns)
        vectors = [(side, side if self.full_matrices else count) for side in (rows, columns)]
        return [(count,), *vectors] if self.compute_uv else [(count,)]

    def _apply(self, x: Array) -> list[Array]:
        if not self.compute_uv:
            return [np.linalg.svdvals(_compressed(x))]
        u, s, vt = np.linalg.svd(x, bool(self.full_matrices))
        return [s, u, vt.mT]

    def _flops(self, rows: int, columns: int, *_: int) -> int:
        if not self.compute_uv:
            return svd_flops(rows, columns) // 2
        return svd_flops(rows, columns) + 6 * rows * columns * max(rows, columns) * self.full_matrices
