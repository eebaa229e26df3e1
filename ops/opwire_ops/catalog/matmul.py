"""The matrix product."""

import math

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of, spec_of
from opwire_ops.catalog.interpreted import DENSE_KERNEL_ELEMENTS
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import Known, Shape, Spec, broadcast, concrete, require_rank, size_of, text
from opwire_ops.graph.fields import IFlag, Number, TArg
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.kernels import threads

_BLOCK_PRODUCTS = 1 << 23  # the fewest multiplications that are worth a block of their own
_BLAS_PRODUCTS_PER_NANOSECOND = 16  # roughly, on one core; NumPy's loop for integers does about one
_BLAS_BLOCK = 256  # the fewest rows or columns in a block, since BLAS packs the whole other matrix for each block
_PANEL = 64  # the most columns that the kernel computes at a time


def product_in_blocks(left: Array, right: Array) -> Array:
    """`left @ right` in blocks, so that threads can share it and a deadline can end it. Only shapes set the blocks."""
    if min(left.ndim, right.ndim) < 2 or left.size * right.size <= _BLOCK_PRODUCTS * left.shape[-1]:
        return np.asarray(left @ right)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (left, right))
    z = np.empty((*batch, left.shape[-2], right.shape[-1]), left.dtype)
    least = [1] * len(batch) + [_BLAS_BLOCK if z.dtype.kind == "f" else 1] * 2
    axis = int(np.argmax(np.divide(z.shape, least)))

    def multiply(first: int, end: int) -> None:
        part = [slice(first, end) if each == axis else slice(None) for each in range(z.ndim)]
        *batches, rows, columns = part
        with np.errstate(all="ignore"):  # each thread has its own error state
            np.matmul(left[*batches, rows, :], right[*batches, :, columns], out=z[*part])

    products_each = z.size // z.shape[axis] * left.shape[-1]
    threads.in_steps(z.shape[axis], max(least[axis], _BLOCK_PRODUCTS // products_each), multiply)
    return z


def _transposed(shape: Shape, flag: int) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if flag and len(shape) > 1 else shape


class Matmul(
    Op,
    name="matmul",
    synonyms=["mMul", "mmul", "gemm", "gemv", "dot"],
    onnx=["MatMul"],
    tensorflow=["MatMul", "BatchMatMulV2"],
):
    """`alpha * (x @ y)`, with NumPy's rules for vectors and batches. `beta` must be 0.

    The flags transpose the last two axes of `x`, of `y` and of the result; they leave a vector, and a product
    with one, as it is. The sums of floats are in float32 or float64, in the order of BLAS or of a like kernel.
    """

    x: Number
    y: Number
    transpose_x: IFlag = 0
    transpose_y: IFlag = 0
    transpose_z: IFlag = 0
    alpha: TArg = 1.0
    beta: TArg = 0.0

    _checks_deadline = True
    examples = [
        Example(x=[[1, 2], [3, 0]], y=[5, 6], result=[17, 15]),
        Example(x=[[1, 2]], y=[[3, 4], [0, 1], [1, 1]], transpose_y=1, alpha=2, result=[[22, 4, 6]]),
    ]

    def _infer(self, x: Spec, y: Spec) -> list[Spec]:
        if self.beta != 0:
            raise InvalidArgument(f"beta = {self.beta}, expected 0: there is no earlier result to scale")
        if x.dtype in dtypes.INTEGERS and not self.alpha.is_integer():
            raise DtypeMismatch(f"alpha = {self.alpha} is a fraction, but x is {x.dtype}")
        require_rank("x", x, 1)
        require_rank("y", y, 1)
        left, right = _transposed(x.shape, self.transpose_x), _transposed(y.shape, self.transpose_y)
        inner = left[-1], right[-2 if len(right) > 1 else 0]
        if None not in inner and inner[0] != inner[1]:
            raise ShapeMismatch(
                f"x of shape {text(left)} and y of shape {text(right)}, after any transposes, "
                f"have inner dimensions {inner[0]} and {inner[1]}, expected equal ones"
            )
        batch = broadcast(**{"x's batch": left[:-2], "y's batch": right[:-2]})
        matrix = left[-2:-1] + right[1:][-1:]  # a vector gives no axis
        return [Spec(x.dtype, batch + _transposed(matrix, self.transpose_z))]

    def _compute(self, x: Array, y: Array) -> list[Array]:
        dtype = x.dtype
        if not (x.size and y.size):  # NumPy would visit each of an empty tensor's batches, however many
            return [np.zeros(concrete(self._infer(Known(x), Known(y))[0].shape), dtype)]
        floats = dtypes.name_of(dtype) in dtypes.FLOATS
        if floats and dtype.itemsize < 4:
            x, y = x.astype(np.float32), y.astype(np.float32)
        left = x.mT if self.transpose_x and x.ndim > 1 else x
        right = y.mT if self.transpose_y and y.ndim > 1 else y
        z = product_in_blocks(left, right)
        if self.alpha != 1:
            z *= self.alpha if floats else np.array(int(self.alpha) % 2**64).astype(dtype)
        return [(z.mT if self.transpose_z and min(x.ndim, y.ndim) > 1 else z).astype(dtype, copy=False)]

    def _kernel_elements(self) -> int:
        return DENSE_KERNEL_ELEMENTS

    def _kernel_takes(self, x: Spec, y: Spec) -> bool:
        """Whether float32 rows meet one matrix, or a matrix for each of theirs, which suits the kernel's panels."""
        if self.transpose_x or self.transpose_y or self.transpose_z or x.dtype != "float32" or len(y.shape) < 2:
            return False
        if (width := y.shape[-1]) is None:
            return False
        if len(y.shape) == 2:
            return size_of(x.shape[:-1]) != 1 and (width % _PANEL == 0 or width > 3 * _PANEL)
        is_paired = x.shape[:-2] == y.shape[:-2] and None not in x.shape
        return is_paired and x.shape[-2] != 1 and width % (_PANEL // 2) == 0

    def _kernel(self, x: Array, y: Array) -> list[Array]:
        from opwire_ops.kernels.product import product

        if not (x.size and y.size):
            return self._compute(x, y)
        matrices = y.reshape(-1, *y.shape[-2:])
        z = product(x.reshape(len(matrices), -1, x.shape[-1]), matrices)
        if self.alpha != 1:
            z *= self.alpha
        return [z.reshape(*x.shape[:-1], -1)]

    def _scratch(self, size: int, x: Array, y: Array) -> int:
        if dtypes.name_of(x.dtype) in ("float16", "bfloat16"):
            return 4 * (x.size + y.size + size) + 2 * size * self.transpose_z
        return x.itemsize * size * self.transpose_z

    def _work(self, x: Spec, y: Spec) -> int:
        inner = _transposed(x.shape, self.transpose_x)[-1]
        products = math.prod(1 if size is None else size for size in (*self._infer(x, y)[0].shape, inner))
        return products // _BLAS_PRODUCTS_PER_NANOSECOND if x.dtype in dtypes.FLOATS else products

    def _vjp(self, seed: Tensor) -> Gradients:
        dtype = spec_of(self).dtype
        x, y = self.x, self.y
        tx, ty, tz = self.transpose_x, self.transpose_y, self.transpose_z
        if y_is_vector := rank_of(y) == 1:
            y, seed, ty, tz = ops.ExpandDims(ops.Cast(y, dtype), -1), ops.ExpandDims(seed, -1), 0, 0
        if rank_of(x) == 1:
            x, seed, tx, tz = ops.ExpandDims(ops.Cast(x, dtype), 0), ops.ExpandDims(seed, -2), 0, 0
        dx = Matmul(seed, y, tz, 1 - ty, tx, self.alpha)
        dy = Matmul(x, seed, 1 - tx, tz, ty, self.alpha)
        return {
            "x": ops.SumTo(dx, ops.ShapeOf(self.x)),
            "y": ops.SumTo(ops.Squeeze(dy, -1) if y_is_vector else dy, ops.ShapeOf(self.y)),
        }
