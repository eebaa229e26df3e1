"""The base of elementwise ops that are computed in float64 and rounded once."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, broadcast
from opwire_ops.graph.op import Op
from opwire_ops.kernels import threads

_BLOCK = 16384  # elements; the float64 copies and temporaries stay in cache, and small beside the tensors
_FLAGS: list[Any] = ["buffered", "delay_bufalloc", "external_loop", "ranged"]


class RealFunction(Op):
    """A function of broadcast inputs. The result has the last input's dtype, or float64 for integers."""

    _function: ClassVar[Callable[..., Any]]  # a ufunc or a method, which gets a flat float64 block of each input
    _keeps_integers: ClassVar[bool] = False  # integer data is computed in its own dtype instead

    def _dtype(self, dtype: str) -> str:
        """The result's dtype, given the last input's."""
        return dtype if self._keeps_integers else dtypes.real(dtype)

    def _infer(self, *specs: Spec) -> list[Spec]:
        shapes = {operand.label: spec.shape for operand, spec in zip(self._operands, specs, strict=True)}
        return [Spec(self._dtype(specs[-1].dtype), broadcast(**shapes))]

    def _compute(self, *arrays: Array) -> list[Array]:
        dtype = self._dtype(dtypes.name_of(arrays[-1].dtype))
        out = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)), dtypes.NUMPY[dtype])
        access: list[Any] = [["readonly"]] * len(arrays) + [["writeonly"]]
        kinds = [np.float64 if dtype in dtypes.FLOATS else out.dtype] * len(arrays) + [out.dtype]

        def fill(first: int, end: int) -> None:
            blocks = np.nditer([*arrays, out], _FLAGS, access, kinds, casting="unsafe", buffersize=_BLOCK)
            with blocks, np.errstate(all="ignore"):  # each thread has its own error state
                blocks.iterrange = (first, end)  # type: ignore[misc]  # NumPy's stubs have no setter
                for *inputs, result in blocks:
                    result[...] = dtypes.convert(self._function(*inputs), dtype)

        if out.size:
            threads.in_steps(out.size, _BLOCK, fill)
        return [out]
