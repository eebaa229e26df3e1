"""Ops to run generic tests on, made from the examples in the registry."""

import numpy as np
import pytest

import opwire
from opwire import Placeholder
from opwire_ops.catalog.formula import Formula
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
        if isinstance(field.role, Input) and not field.inline and (value := getattr(op, name)) is not None:
            fields[name] = [change(x, field.role) for x in value] if field.role.many else change(value, field.role)
    return op.replace(**fields)


def typed(op, data="float64", index="int64", force=False):
    """`op` with arrays for tensors. An op that does not take `data` gets a dtype that it takes, unless `force`."""

    def change(value, role):
        if role.shared:
            dtype = data if force or data in role.dtypes else "int64" if "int64" in role.dtypes else role.dtypes[-1]
        else:
            dtype = index if role.kind == "index" else None
        return np.array(value).astype(dtypes.NUMPY[dtype]) if dtype else np.array(value)

    return mapped(op, change)


def data_dtypes(op):
    """The dtypes that all of the op's shared inputs take."""
    roles = [field.role for field in op._fields.values() if getattr(field.role, "shared", False)]
    return tuple(dtype for dtype in dtypes.ALL if all(dtype in role.dtypes for role in roles))


def backends(op):
    """The backends on which the op may run different code."""
    return ["numpy", "numba"] if op._has_kernel() or issubclass(op, Formula) else ["numpy"]


def with_open_dimensions(op, known=()):
    """`op` on placeholders whose sizes are open unless they set a rank, and their feeds. `known` inputs stay data."""
    feeds, kept = {}, {name: getattr(op, name) for name in known}

    def forget(x, role):
        if not isinstance(x, np.ndarray) or any(x is value for value in kept.values()):
            return x
        feeds[name := f"x{len(feeds)}"] = x
        sets_rank = role.kind == "shape" or ("_nd" in op.op_name and role.kind == "index")
        last = x.shape[-1:] if sets_rank else ()
        return Placeholder(name, x.dtype, (*[None] * (x.ndim - len(last)), *last))

    return mapped(op, forget), feeds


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


def wrapped(integers, dtype):
    """Python's integers, of any size, as they wrap in `dtype`."""
    return (np.array(integers, object) % 2**64).astype(np.uint64).astype(dtype)
