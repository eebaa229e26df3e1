"""JAX's ways to do each job: jitted, with int32 indices that it is told not to check."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.libraries import Ways
from opwire_ops.core.dtypes import Array

_UNCHECKED = "promise_in_bounds"


def prepare(_: int) -> str:
    jax.config.update("jax_enable_x64", True)
    return jax.__version__


def _ways(function: Callable[..., Any], *arrays: Array) -> Ways:
    compiled = jax.jit(function)
    inputs = [jnp.array(array, np.int32) if array.dtype == np.int64 else jnp.from_dlpack(array) for array in arrays]
    return {"jit": lambda: compiled(*inputs).block_until_ready()}


def _sqrt_n(data: jax.Array, ids: jax.Array, count: int, is_sorted: bool) -> jax.Array:
    totals, sizes = (
        jax.ops.segment_sum(values, ids, count, indices_are_sorted=is_sorted, mode=_UNCHECKED)
        for values in (data, jnp.ones(len(ids), data.dtype))
    )
    return totals / jnp.sqrt(jnp.maximum(sizes, 1)).reshape(-1, *[1] * (data.ndim - 1))


def sqrt_n(data: Array, ids: Array, count: int, is_sorted: bool) -> Ways:
    return _ways(lambda data, ids: _sqrt_n(data, ids, count, is_sorted), data, ids)


def scatter_nd(indices: Array, updates: Array, shape: tuple[int, int]) -> Ways:
    return _ways(lambda i, u: jnp.zeros(shape, u.dtype).at[tuple(i.T)].add(u, mode=_UNCHECKED), indices, updates)


def gather_nd(data: Array, indices: Array) -> Ways:
    return _ways(lambda data, i: data.at[tuple(i.T)].get(mode=_UNCHECKED), data, indices)


def mergeadd(*inputs: Array) -> Ways:
    return _ways(lambda *inputs: reduce(jnp.add, inputs), *inputs)


def digamma(x: Array) -> Ways:
    return _ways(jax.scipy.special.digamma, x)


def pooling(table: Array, ids: Array, bags: Array, count: int) -> Ways:
    return _ways(lambda t, ids, bags: _sqrt_n(t.at[ids].get(mode=_UNCHECKED), bags, count, True), table, ids, bags)
