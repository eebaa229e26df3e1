"""The base of the elementwise ops that the interpreter kernel computes, singly or in chains."""

from typing import ClassVar

from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Known, Spec
from opwire_ops.graph.op import Op
from opwire_ops.kernels.programs import Code, Instruction, Operation, Program

# NumPy is done with fewer elements than this before a kernel has started; set by benchmarks/minilm.py.
DENSE_KERNEL_ELEMENTS = 1 << 12


class Interpreted(Op):
    """An elementwise op that is one instruction of a `Program`. Its `_compute` is that instruction's NumPy twin."""

    _code: ClassVar[Code]

    def _operation(self) -> Operation:
        """Optional, if the code takes constants."""
        return Operation(self._code)

    def _kernel_elements(self) -> int:
        return DENSE_KERNEL_ELEMENTS * (8 if self._operation().is_arithmetic else 1)

    def _kernel_takes(self, *specs: Spec) -> bool:
        return self._operation().takes(specs[0].dtype)

    def _kernel(self, *arrays: Array) -> list[Array]:
        from opwire_ops.kernels.interpreter import run

        specs = list(map(Known, arrays))
        instruction = Instruction(self._operation(), range(len(specs)), self._infer(*specs)[0].dtype)
        return run(Program([spec.dtype for spec in specs], [instruction], [len(specs)]), arrays)
