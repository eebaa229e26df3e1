"""A table as the input of an op: one in a store, or a matrix that stands for one."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.initializers import Zeros
from opwire_ops.tables.loops import Loops
from opwire_ops.tables.parts import Parts, definition_in
from opwire_ops.tables.table import Table


class LockedTable:
    """A table that a transaction has locked. `read` gives its parts, and takes `scan` as the transaction does."""

    def __init__(self, read: Callable[..., Parts]) -> None:
        self.read, self.spec = read, definition_in(read()).spec
        self.dtype, self.shape = dtypes.NUMPY[self.spec.dtype], self.spec.shape


Operand: TypeAlias = LockedTable | Array


class _Matrix(Table):
    """A table whose keys are the numbers of a matrix's rows, and so needs no index."""

    def __init__(self, rows: Array, loops: Loops) -> None:
        self.rows, self.loops, self.lease = rows, loops, Lease(Budget(sys.maxsize))
        self.definition = Definition(rows.shape[1], dtypes.name_of(rows.dtype), Zeros())

    @cached_property
    def keys(self) -> Array:  # type: ignore[override]
        return np.arange(len(self.rows))

    def find(self, keys: Array) -> tuple[Array, Array]:
        numbers = np.where((keys >= 0) & (keys < len(self.rows)), keys, -1)
        return numbers, numbers


def opened(operand: Operand, loops: Loops, *, scan: bool = False) -> Table:
    """The operand as a table to read. The op has reserved the working memory."""
    return Table(operand.read(scan=scan), loops) if isinstance(operand, LockedTable) else _Matrix(operand, loops)
