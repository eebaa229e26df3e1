"""Compiling a table's kernels ahead of their use, by using a tiny table.

Each function takes one element of the table's dtype. Arguments reach the kernels in dtypes that follow from that, so
there is nothing more that a request could make a server compile.
"""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.tables.arguments import MODES, Bags, Queries
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.loops import on_numba
from opwire_ops.tables.optimizers import Adagrad
from opwire_ops.tables.parts import build, empty_columns
from opwire_ops.tables.table import Table
from opwire_ops.tables.writes import Step, write

_KEYS = np.arange(2)  # the table holds the first
_DIMS = (1, 2, 4)  # rows are copied in the largest words that fit them
_MANY_QUERIES = 16


def finding(x: Array) -> None:
    _tiny_table(x).contains(_KEYS)


def looking_up(x: Array) -> None:
    for dim in _DIMS:
        _tiny_table(x, dim).lookup(_KEYS)


def pooling(x: Array) -> None:
    looking_up(x)
    table, keys = _tiny_table(x), _KEYS[None]
    for mode in MODES:
        table.pool(Bags.of(keys, mode=mode))
    table.pool(Bags.of(keys, weights=np.ones(keys.shape)))


def searching(x: Array) -> None:
    _tiny_table(x).search(Queries.of(np.ones((_MANY_QUERIES, 1))))


def writing(x: Array) -> None:
    for dim in _DIMS:
        table = _tiny_table(x, dim)
        write(table, [Step(_KEYS, np.ones((len(_KEYS), dim), table.definition.wide_dtype))], now=0)


def _tiny_table(x: Array, dim: int = 1) -> Table:
    definition = Definition(dim, dtypes.name_of(x.dtype), optimizer=Adagrad())
    return Table(build(definition, columns=empty_columns(definition, 1)), on_numba())
