"""Random tensors and indices for hypothesis, and plain loops over Python numbers to compare ops with."""

import math
import operator
from functools import reduce

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opwire_ops.core import dtypes
from tests.support.samples import rounded

DTYPES = st.sampled_from(["float16", "bfloat16", "float32", "float64", "int8", "int64", "uint64"])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
TABLES = arrays.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=3)


def greater(a, b):
    return a if a != a or a >= b else b


def lesser(a, b):
    return a if a != a or a <= b else b


FOLDS = {
    "add": operator.add,
    "sum": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "prod": operator.mul,
    "max": greater,
    "min": lesser,
    "upd": lambda _, b: b,
}


def values(draw, dtype, shape):
    if dtype in dtypes.FLOATS:
        special = st.sampled_from([0.0, math.nan, math.inf, -math.inf])
        element = st.one_of(st.floats(-300, 300), st.floats(-2, 2), st.floats(-1e-6, 1e-6), special)
        return rounded(draw(arrays.arrays(np.float64, shape, elements=element, fill=st.nothing())), dtype)
    return draw(arrays.arrays(dtype, shape, fill=st.nothing()))


def indices_within(draw, low, high, shape):
    dtype = draw(st.sampled_from(dtypes.INTEGERS))
    low = 0 if dtype.startswith("u") else low
    return draw(arrays.arrays(dtype, shape, elements=st.integers(low, high), fill=st.nothing()))


def tuples_within(draw, sizes, shape):
    columns = [draw(arrays.arrays(np.int64, shape, elements=st.integers(-size, size - 1))) for size in sizes]
    return np.stack(columns, -1) if columns else np.zeros((*shape, 0), np.int64)


def stored(table, dtype):
    """Python numbers, rounded once or wrapped."""
    if dtype in dtypes.FLOATS:
        return rounded(table.astype(float), dtype)
    return np.array([value % 2**64 for value in table.flat], np.uint64).reshape(table.shape).astype(dtype)


def exact(array):
    return np.array(array.ravel().tolist(), object).reshape(array.shape)


def reduced(how, members, empty):
    if not members:
        return empty
    if how in ("mean", "sqrt_n"):
        return reduce(operator.add, map(float, members)) / (len(members) if how == "mean" else math.sqrt(len(members)))
    return reduce(FOLDS[how], members)


def by_segment(how, data, ids, count, empty):
    result, data = np.empty((count, *data.shape[ids.ndim :]), object), exact(data)
    for segment, *rest in np.ndindex(result.shape):
        members = [data[(*where, *rest)] for where in np.ndindex(ids.shape) if ids[where] == segment]
        result[(segment, *rest)] = reduced(how, members, empty)
    return result
