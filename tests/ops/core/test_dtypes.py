"""The names of dtypes, and rounding between them."""

import numpy as np
import pytest

import opwire as ow
from opwire import run
from opwire_ops.core import dtypes
from tests.support.samples import assert_same, rounded

BASES = {base for scalar in np.sctypeDict.values() for base in scalar.__mro__[1:] if issubclass(base, np.generic)}
ABSTRACT = sorted(BASES, key=repr)


def test_dtype_names():
    names = ["FLOAT", "DOUBLE", "HALF", "INT", "LONG", "SHORT", "BYTE", "UBYTE", "BFloat16", np.uint16]
    expected = ["float32", "float64", "float16", "int32", "int64", "int16", "int8", "uint8", "bfloat16", "uint16"]
    assert [ow.Spec(name, ()).dtype for name in names] == expected


@pytest.mark.parametrize("family", ABSTRACT)
def test_an_abstract_type_is_no_dtype(family):
    with pytest.raises(ow.InvalidArgument, match="expected the name of a dtype"):
        ow.Cast([1], family)


def test_float64_reaches_bfloat16_in_one_rounding():
    ties = np.arange(256, 1024, 1.0) * np.array([[2.0**-135], [1], [-(2.0**118)]])
    values = np.stack([ties, ties * (1 + 2.0**-40), ties * (1 - 2.0**-40)])
    assert_same(run(ow.Cast(values, "bfloat16")), rounded(values, "bfloat16"))
    zero = np.zeros((), dtypes.NUMPY["bfloat16"])
    assert_same(run(ow.Add(zero, values.tolist())), rounded(values, "bfloat16"))
