"""Ops to run generic tests on, made from the examples in the registry."""

import numpy as np
import pytest

import opwire
from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from opwire_ops.graph.fields import Input

EXAMPLES = [
    pytest.param(op, example, id=f"{op.op_name}-{number}")
    for op in registry.all_ops()
    for number, example in enumerate(op.examples)
]
FIRST_EXAMPLES = [pytest.param(op, op.examples[0], id=op.op_name) for op in registry.all_ops()]


def mapped(op, change):
    """`op` with `change(tensor, role)` in place of each tensor."""
    fields = {}
    for name, field in op._fields.items():
        if isinstance(field.role, Input) and not field.inline:
            value = getattr(op, name)
            fields[name] = [change(x, field.role) for x in value] if field.role.many else change(value, field.role)
    return op.replace(**fields)


def typed(op, data="float64", index="int64"):
    """`op` with arrays for tensors."""

    def change(value, role):
        dtype = data if role.shared else index if role.kind == "index" else None
        return np.array(value).astype(dtypes.NUMPY[dtype]) if dtype else np.array(value)

    return mapped(op, change)


def data_dtypes(op):
    return next(field.role.dtypes for field in op._fields.values() if getattr(field.role, "shared", False))


def outputs(op, **options):
    return opwire.run(list(op), **options)


def assert_inferred(specs, arrays):
    for spec, array in zip(specs, arrays, strict=True):
        assert spec.dtype == array.dtype.name
        assert all(dim in (None, size) for dim, size in zip(spec.shape, array.shape, strict=True))


def assert_same(got, expected):
    """The same dtype, shape and values, NaN included."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    wide = np.float64 if got.dtype.kind in "fV" else got.dtype
    np.testing.assert_array_equal(got.astype(wide), expected.astype(wide))


def rounded(value, dtype):
    """The float of `dtype` nearest to a float64, ties to even, by exact arithmetic."""
    digits, least = {"float16": (11, -24), "bfloat16": (8, -133), "float32": (24, -149), "float64": (53, -1074)}[dtype]
    value = np.asarray(value, np.float64)
    with np.errstate(all="ignore"):
        place = np.maximum(np.frexp(value)[1] - digits, least)
        return np.asarray(np.ldexp(np.rint(np.ldexp(value, -place)), place)).astype(dtypes.NUMPY[dtype])
