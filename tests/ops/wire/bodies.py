"""What the tests of the wire share."""

from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opwire_ops.core.memory import Budget, Lease
from opwire_ops.wire.values import Allowance

ARRAYS = arrays.arrays(
    st.sampled_from(["bool", "int8", "int64", "uint64", "float16", "float32", "float64"]),
    arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
)


def value_of(reader, body):
    return reader.root(memoryview(body), Allowance(2**30, Lease(Budget(2**32))))
