"""Programs of elementwise operations. They are data, which the one kernel in `interpreter.py` runs."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array

BLOCK = 512  # elements that go through the whole program at a time; set by benchmarks/dense.py
MAX_ROW = 2048  # values in a row that a program sums. A block is then one or more whole rows
_LONGEST_STEP = 64  # elements that an instruction takes at once, even if the block ends among them


class Code(IntEnum):
    """What to compute from `x`, or from `x` and `y`. `a` and `b` are the constants of an `Operation`."""

    # These round at most once, and are computed in float32 or float64, as their operands are.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    NEGATE = auto()
    ABS = auto()
    SQUARE = auto()
    SQRT = auto()
    RECIPROCAL = auto()
    CLAMP = auto()  # min(max(x, a), b)
    CAST = auto()
    ROW_SUM = auto()  # in each place of a row of `a` values, their sum over `b`, computed in float64
    # These take float32 only, and are computed in float64 and rounded once.
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    TANH = auto()
    ERF = auto()
    RSQRT = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    GATED = auto()  # x * sigmoid(a * x + b * x**3)
    ELU = auto()  # a * expm1(x) where x is negative, and b * x elsewhere
    LEAKY = auto()  # a * x where x is negative, and x elsewhere


class Operation(NamedTuple):
    """What an elementwise op computes."""

    code: Code
    a: float = 0.0
    b: float = 0.0

    @property
    def is_arithmetic(self) -> bool:
        return self.code < Code.EXP

    def takes(self, dtype: str) -> bool:
        """Whether a program can apply it to values of this dtype."""
        return dtype == "float32" or (dtype == "float64" and self.is_arithmetic)


class Instruction(NamedTuple):
    """An operation on one or two earlier values of a program, and the dtype of its result."""

    operation: Operation
    operands: Sequence[int]
    dtype: str


class Tables(NamedTuple):
    """A program as the arrays that the kernel reads."""

    codes: Array  # for each instruction, its code and its two operands, which are the same if it has one
    constants: Array  # for each instruction
    itemsizes: Array  # for each value
    outputs: Array
    block: int  # elements
    register: int  # elements


class Program:
    """Instructions on values that broadcast together. The values are numbered: the inputs, and then each result.

    Args:
        inputs: The dtype of each input.
        instructions: What to compute, in order.
        outputs: The numbers of the results to give back.
    """

    def __init__(self, inputs: Sequence[str], instructions: Sequence[Instruction], outputs: Sequence[int]) -> None:
        kinds = [dtypes.NUMPY[dtype] for dtype in (*inputs, *(each.dtype for each in instructions))]
        row = max([int(each.operation.a) for each in instructions if each.operation.code is Code.ROW_SUM], default=1)
        block = max(1, BLOCK // row) * row
        register = -(-block // _LONGEST_STEP) * _LONGEST_STEP
        self.tables = Tables(
            np.array([(each.operation.code, each.operands[0], each.operands[-1]) for each in instructions], np.int64),
            np.array([(each.operation.a, each.operation.b) for each in instructions], np.float64),
            np.array([kind.itemsize for kind in kinds]),
            np.array(outputs),
            block,
            register,
        )
        self.output_dtypes = [kinds[output] for output in outputs]
        self.room = sum(register * kind.itemsize + 8 for kind in kinds)  # bytes for each value's register and address
        # For each element, roughly, counted in elements that a kernel moves.
        self.cost = sum(1 if each.operation.is_arithmetic else 4 for each in instructions)
