"""Writing results into the caller's arrays."""

import numpy as np
import pytest

import opwire as ow
from opwire import run

X = np.array([1.0, 2.0], np.float32)


def test_out_is_written_only_if_everything_fits():
    values, indices = np.zeros(4, np.float32)[::2], np.zeros(2, np.int64)
    with pytest.raises(ow.ShapeMismatch, match="out has shape"):
        run(ow.TopK(X, 2), out=(values, indices[:1]))
    with pytest.raises(ow.DtypeMismatch, match="out is int64"):
        run(ow.Neg(X), out=indices)
    assert not values.any()
    assert run(ow.TopK(X, 2), out=(values, indices))[0] is values
    assert run(ow.Gather(values, [1, 0]), out=values).tolist() == [1, 2]
