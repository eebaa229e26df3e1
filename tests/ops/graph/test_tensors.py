"""Other libraries' arrays, as inputs and in arithmetic with ops."""

import numpy as np
import pandas as pd
import pytest

import opwire as ow
from opwire import run


@pytest.mark.parametrize("column", [pd.Series([1.0, 2.0]), pd.Series([3.0]), pd.DataFrame({"v": [1.0, 2.0]})])
def test_pandas_builds_an_op_from_either_side(column):
    negated, squares = ow.Neg(column), (-(column**2)).to_numpy()
    for product in run([column * negated, negated * column]):
        np.testing.assert_array_equal(product, squares, strict=True)


def test_a_mask_is_never_dropped():
    assert run(ow.ReduceSum(np.ma.array([1, 2], mask=False))) == 3
    with pytest.raises(ow.DtypeMismatch, match="masked"):
        run(ow.ReduceSum(np.ma.array([1, 2, 1000], mask=[0, 0, 1])))
