"""Pooling bags of a table's rows, in NumPy. The kernel must agree with this."""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import Reduction, combine


def pool(reduction: Reduction, table: Array, rows: Array, offsets: Array, weights: Array | None = None) -> Array:
    """Each bag's sum, mean, sqrt_n or max of `table[rows[offsets[bag] : offsets[bag + 1]]]`, or 0 if it is empty.

    A row is first multiplied by its weight, and the product is rounded to the dtype of `weights`.
    """
    dtype, picked = reduction.dtype(dtypes.name_of(table.dtype)), table[rows]
    if weights is not None:
        products = picked.astype(np.float64) * weights.astype(np.float64)[:, None]
        picked = dtypes.convert(products, dtypes.name_of(weights.dtype)).astype(np.float64)
    bags = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return dtypes.convert(combine(reduction, Addresses(bags, (len(offsets) - 1, table.shape[1])), picked), dtype)
