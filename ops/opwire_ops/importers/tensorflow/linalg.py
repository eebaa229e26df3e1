"""Nodes of linear algebra."""

from opwire_ops import catalog as ops
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.importers import indexing, shapes
from opwire_ops.importers.arithmetic import stop_gradient, where
from opwire_ops.importers.values import Value, apply, apply_all, cast
from opwire_ops.importers.walk import Lowering


def _transposed(x: Value) -> Value:
    return shapes.move_axes(x, [-1, -2], x.rank)


def _matmul(a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    return apply(ops.Matmul, a, b, transpose_x=transpose_a, transpose_y=transpose_b)


def _batch_matmul(x: Value, y: Value, adj_x: bool, adj_y: bool, Tout: str | None = None) -> Value:
    return _matmul(cast(x, Tout or x.dtype), cast(y, Tout or y.dtype), adj_x, adj_y)


def _cholesky(x: Value) -> Value:
    """TensorFlow reads only the lower triangle, yet gives a symmetric gradient, which `x - fixed` carries."""
    fixed = stop_gradient(x)
    upper = apply(ops.Triu, _transposed(fixed), k=1)
    return apply(ops.Cholesky, apply(ops.MatrixBandPart, fixed, -1, 0) + upper + (x - fixed))


def _log_determinant(x: Value) -> list[Value]:
    """The sign and the logarithm. The sign comes from `x` scaled to a determinant of 1 or -1, which cannot vanish."""
    logarithm = apply(ops.LogMatrixDeterminant, x)
    per_row = logarithm / cast(indexing.size_along(x, -1), x.dtype)
    scale = apply(ops.Exp, where(apply(ops.IsFinite, per_row), per_row, 0))
    sign = apply(ops.Sign, apply(ops.MatrixDeterminant, x / shapes.expand_dims(scale, [-2, -1])))
    return [stop_gradient(sign), logarithm]


def _require_main_diagonal(k: Value) -> None:
    if shapes.vector(k).required("k") not in ([0], [0, 0]):
        raise InvalidArgument(f"it is only imported for the main diagonal, but k = {k.literal}")


def _matrix_diag(diagonal: Value, k: Value, rows: Value, columns: Value, padding: Value) -> Value:
    """A number of rows or of columns that is -1 is the length of the diagonal."""
    _require_main_diagonal(k)
    if (rows.literal, columns.literal, padding.literal) == (-1, -1, 0):
        return apply(ops.MatrixDiag, diagonal)
    sides = shapes.integers(shapes.stack([rows, columns]))
    batch = shapes.dims_of(diagonal, range(diagonal.rank - 1))
    shape = shapes.concat([batch, where(sides < 0, indexing.size_along(diagonal, -1), sides)])
    return apply(ops.MatrixSetDiag, shapes.broadcast_to(padding, shape), diagonal)


def _matrix_diag_part(x: Value, k: Value, padding: Value) -> Value:
    _require_main_diagonal(k)
    return apply(ops.MatrixDiagPart, x)


def _matrix_set_diag(x: Value, diagonal: Value, k: Value) -> Value:
    _require_main_diagonal(k)
    return apply(ops.MatrixSetDiag, x, diagonal)


LOWERINGS: dict[str, Lowering] = {
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV2": _batch_matmul,
    "BatchMatMulV3": _batch_matmul,
    "Cholesky": _cholesky,
    "LogMatrixDeterminant": _log_determinant,
    "Lu": lambda x, output_idx_type: apply_all(ops.Lu, x, dtype=output_idx_type),
    "MatMul": _matmul,
    "MatrixDiagPartV2": _matrix_diag_part,
    "MatrixDiagPartV3": _matrix_diag_part,
    "MatrixDiagV2": _matrix_diag,
    "MatrixDiagV3": _matrix_diag,
    "MatrixInverse": lambda x, adjoint: apply(ops.MatrixInverse, _transposed(x) if adjoint else x),
    "MatrixSetDiagV2": _matrix_set_diag,
    "MatrixSetDiagV3": _matrix_set_diag,
}
