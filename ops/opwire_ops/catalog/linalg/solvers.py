"""Inverses, and the solutions of linear systems."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.linalg.lapack import MatrixFunction, svd_flops
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Dim, Shape, Spec
from opwire_ops.graph.fields import BArg, Number, TArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor

_SMALL_TRIANGLE = 64  # rows up to which the general solver's needless elimination costs little


def _back_substitute(upper: Array, b: Array) -> Array:
    """Solve by halves, with NumPy's general solver, which swaps no row of an upper triangle. SciPy's holds the GIL."""
    if (n := upper.shape[1]) <= _SMALL_TRIANGLE:
        return np.linalg.solve(upper, b)
    top, bottom = slice(n // 2), slice(n // 2, n)
    last = _back_substitute(upper[:, bottom, bottom], b[:, bottom])
    first = _back_substitute(upper[:, top, top], b[:, top] - upper[:, top, bottom] @ last)
    return np.concatenate([first, last], 1)


class MatrixInverse(MatrixFunction, name="matrix_inverse"):
    """The inverse of each square matrix of `x`. A matrix that elimination finds exactly singular is an error."""

    x: Number

    _unlike_nd4j = (
        "ND4J refuses every matrix whose determinant is within 1e-6 of zero, such as a small multiple of `eye`."
    )
    examples = [Example(x=[[1, 3], [2, 4]], result=[[-2.0, 1.5], [1.0, -0.5]])]

    def _apply(self, x: Array) -> list[Array]:
        return [np.linalg.inv(x)]

    def _flops(self, n: int, *_: int) -> int:
        return 3 * n**3

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": -ops.Matmul(ops.Matmul(self, seed, transpose_x=1), self, transpose_y=1)}


class _System(MatrixFunction):
    """The base of the ops that find `x` in `a @ x == b`."""

    a: Number
    b: Number

    def _shapes(self, rows: Dim, columns: Dim, *right_columns: Dim) -> list[Shape]:
        return [(columns, *right_columns)]


def _system_gradients(system: "Solve | TriangularSolve", seed: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the whole of `a`, and of `b`."""
    db = system.replace(b=seed, adjoint=not system.adjoint)
    left, right = (system, db) if system.adjoint else (db, system)
    return -ops.Matmul(left, right, transpose_y=1), db


class Solve(_System, name="solve", tensorflow=["MatrixSolve"]):
    """The `x` with `a @ x == b`, or with `adjoint` `a.T @ x == b`, for each square matrix of `a`.

    `b` has a matrix for each of them, with a column for each system. A matrix that elimination finds exactly singular
    is an error.
    """

    adjoint: BArg = False

    _forms = [Form(inputs=["a", "b", "adjoint"])]
    _unlike_nd4j = "For some singular matrices ND4J gives infinities. It ignores an `adjoint` that comes as an input."
    examples = [Example(a=[[1, 3], [2, 4]], b=[[7], [10]], result=[[1.0], [2.0]])]

    def _apply(self, a: Array, b: Array) -> list[Array]:
        return [np.linalg.solve(a.mT if self.adjoint else a, b)]

    def _flops(self, n: int, _: int, *right_columns: int) -> int:
        return n**2 * (n + 2 * sum(right_columns))

    def _vjp(self, seed: Tensor) -> Gradients:
        da, db = _system_gradients(self, seed)
        return {"a": da, "b": db}


class TriangularSolve(_System, name="triangular_solve", tensorflow=["MatrixTriangularSolve"]):
    """As `solve`, reading only the `lower` triangle of `a`, or else the upper. A zero on its diagonal is an error."""

    lower: BArg = True
    adjoint: BArg = False

    _forms = [Form(inputs=["a", "b", "lower", "adjoint"])]
    _failure = "singular: it has a zero on its diagonal"
    _unlike_nd4j = "ND4J divides by a zero on the diagonal. It ignores flags that come as inputs."
    examples = [Example(a=[[2, 0], [1, 4]], b=[[2], [9]], result=[[1.0], [2.0]])]

    def _read(self, matrices: Array) -> Array:
        return np.tril(matrices) if self.lower else np.triu(matrices)

    def _apply(self, a: Array, b: Array) -> list[Array]:
        a = a.mT if self.adjoint else a
        if self.lower == self.adjoint:
            return [_back_substitute(a, b)]
        return [_back_substitute(a[:, ::-1, ::-1].copy(), b[:, ::-1])[:, ::-1]]  # reversed, a lower triangle is upper

    def _flops(self, n: int, _: int, *right_columns: int) -> int:
        return 2 * n**2 * sum(right_columns)

    def _vjp(self, seed: Tensor) -> Gradients:
        da, db = _system_gradients(self, seed)
        return {"a": ops.MatrixBandPart(da, -1, 0) if self.lower else ops.Triu(da), "b": db}


class Lstsq(_System, name="lstsq", synonyms=["MatrixSolveLs"], tensorflow=["MatrixSolveLs"]):
    """The `x` with the least `sum((a @ x - b) ** 2) + l2_regularizer * sum(x ** 2)`, for each matrix of `a` and `b`.

    Of several such `x` it is the shortest. With `fast` off, `l2_regularizer` is ignored; nothing else changes.
    """

    l2_regularizer: TArg = 0.0
    fast: BArg = True

    _square = False
    _copies = 12
    _failure = "a matrix whose singular values do not converge"
    _unlike_nd4j = (
        "It always uses the singular values, so `a` may be wide or lack full rank, where ND4J's methods fail."
    )
    examples = [Example(a=[[1, 0], [0, 2], [0, 0]], b=[[3], [4], [5]], result=[[3.0], [2.0]])]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        if self.l2_regularizer < 0:
            raise InvalidArgument(f"l2_regularizer = {self.l2_regularizer} is negative, expected 0 or more")
        return super()._infer(*inputs)

    def _apply(self, a: Array, b: Array) -> list[Array]:
        u, s, vt = np.linalg.svd(a, full_matrices=False)
        is_noise = s <= np.finfo(float).eps * max(a.shape[1:]) * s[:, :1]
        divisors = np.where(is_noise, np.inf, s + (self.l2_regularizer if self.fast else 0) / s)
        return [vt.mT @ (u.mT @ b / divisors[:, :, None])]

    def _flops(self, rows: int, columns: int, *right_columns: int) -> int:
        return svd_flops(rows, columns) + 4 * rows * columns * sum(right_columns)
