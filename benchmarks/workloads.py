"""The kernel workloads: float32 data, uniform random int64 indices, and each library's ways to do the job.

Every peer gets its inputs in its own tensor type beforehand. JAX is jitted and gets int32 indices, its default.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import tensorflow as tf
import torch

import opwire

Call = Callable[[], Any]
random = np.random.default_rng(0)


@dataclass
class Workload:
    name: str
    ours: Call
    peers: dict[str, Call]  # by "library" or "library: way"; a library counts with its fastest way
    exact: Callable[[], np.ndarray]  # in float64


def on_torch(function: Callable[..., Any], *arrays: np.ndarray) -> Call:
    return partial(function, *map(torch.tensor, arrays))


def on_jax(function: Callable[..., Any], *arrays: np.ndarray) -> Call:
    compiled, inputs = jax.jit(function), list(map(jnp.asarray, arrays))
    return lambda: compiled(*inputs).block_until_ready()


def on_tensorflow(function: Callable[..., Any], *arrays: np.ndarray) -> dict[str, Call]:
    inputs = list(map(tf.constant, arrays))
    traced = tf.function(function, autograph=False)
    return {"TensorFlow: eager": partial(function, *inputs), "TensorFlow: graph": partial(traced, *inputs)}


def normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def numpy_sqrt_n(data: np.ndarray, ids: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros((count, *data.shape[1:]), data.dtype)
    np.add.at(totals, ids, data)
    return (totals.T / np.sqrt(np.maximum(np.bincount(ids, minlength=count), 1), dtype=data.dtype)).T


def jax_sqrt_n(data: jax.Array, ids: jax.Array, count: int) -> jax.Array:
    sizes = jax.ops.segment_sum(jnp.ones(len(ids)), ids, count)
    return (jax.ops.segment_sum(data, ids, count).T / jnp.sqrt(jnp.maximum(sizes, 1))).T


def torch_normalise(totals: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    sizes = torch.bincount(ids, minlength=len(totals)).clamp_(min=1)
    return totals.div_(sizes.sqrt().view(-1, *[1] * (totals.ndim - 1)))


def sqrt_n(name: str, shape: tuple[int, ...], count: int) -> Workload:
    data, ids = normal(*shape), random.integers(count, size=shape[0])

    def index_add(data: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return torch_normalise(torch.zeros(count, *shape[1:]).index_add_(0, ids, data), ids)

    def scatter_add(data: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        index = ids.view(-1, *[1] * (data.ndim - 1)).expand_as(data)
        return torch_normalise(torch.zeros(count, *shape[1:]).scatter_add_(0, index, data), ids)

    peers = {
        "NumPy": partial(numpy_sqrt_n, data, ids, count),
        "PyTorch: index_add": on_torch(index_add, data, ids),
        "PyTorch: scatter_add": on_torch(scatter_add, data, ids),
        "JAX": on_jax(partial(jax_sqrt_n, count=count), data, ids),
        **on_tensorflow(lambda data, ids: tf.math.unsorted_segment_sqrt_n(data, ids, count), data, ids),
    }
    return Workload(
        name,
        lambda: opwire.run(opwire.UnsortedSegmentSqrtN(data, ids, count)),
        peers,
        lambda: numpy_sqrt_n(data.astype(float), ids, count),
    )


def tuples_into(shape: tuple[int, ...], count: int, depth: int) -> np.ndarray:
    return random.integers(shape[:depth], size=(count, depth))


def scatter_nd(name: str, shape: tuple[int, int], count: int, depth: int) -> Workload:
    indices, updates = tuples_into(shape, count, depth), normal(count, *shape[depth:])

    def add_at(updates: np.ndarray) -> np.ndarray:
        out = np.zeros(shape, updates.dtype)
        np.add.at(out, tuple(indices.T), updates)
        return out

    def index_add(i: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        rows = i[:, 0] if depth == 1 else i[:, 0] * shape[1] + i[:, 1]
        return torch.zeros(shape).view(-1, *shape[depth:]).index_add_(0, rows, u).view(shape)

    def index_put(i: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        return torch.zeros(shape).index_put_(tuple(i.T), u, accumulate=True)

    peers = {
        "NumPy": partial(add_at, updates),
        "PyTorch: index_add": on_torch(index_add, indices, updates),
        "PyTorch: index_put": on_torch(index_put, indices, updates),
        "JAX": on_jax(lambda i, u: jnp.zeros(shape).at[tuple(i.T)].add(u), indices, updates),
        **on_tensorflow(lambda i, u: tf.scatter_nd(i, u, shape), indices, updates),
    }
    return Workload(
        name,
        lambda: opwire.run(opwire.ScatterNd(indices, updates, shape)),
        peers,
        lambda: add_at(updates.astype(float)),
    )


def gather_nd(name: str, shape: tuple[int, int], count: int, depth: int) -> Workload:
    data, indices = normal(*shape), tuples_into(shape, count, depth)

    def index(data: Any, indices: Any) -> Any:
        return data[tuple(indices.T)]

    def index_select(data: torch.Tensor, i: torch.Tensor) -> torch.Tensor:
        rows = i[:, 0] if depth == 1 else i[:, 0] * shape[1] + i[:, 1]
        return data.view(-1, *shape[depth:]).index_select(0, rows)

    peers = {
        "NumPy": partial(index, data, indices) if depth > 1 else partial(data.take, indices[:, 0], axis=0),
        "PyTorch: index": on_torch(index, data, indices),
        "PyTorch: index_select": on_torch(index_select, data, indices),
        "JAX": on_jax(index, data, indices),
        **on_tensorflow(tf.gather_nd, data, indices),
    }
    return Workload(name, lambda: opwire.run(opwire.GatherNd(data, indices)), peers, lambda: index(data, indices))


def mergeadd(name: str, count: int, size: int) -> Workload:
    inputs = [normal(size) for _ in range(count)]

    def in_place(first: Any, second: Any, *rest: Any) -> Any:
        return reduce(lambda total, x: total.__iadd__(x), rest, first + second)

    peers = {
        "NumPy": partial(in_place, *inputs),
        "PyTorch": on_torch(in_place, *inputs),
        "JAX": on_jax(lambda *xs: reduce(jnp.add, xs), *inputs),
        **on_tensorflow(lambda *xs: tf.add_n(xs), *inputs),
    }
    return Workload(name, lambda: opwire.run(opwire.MergeAddOp(*inputs)), peers, lambda: np.sum(inputs, 0, float))


def digamma(name: str, size: int) -> Workload:
    x = random.uniform(0.01, 50, size).astype(np.float32)
    peers = {
        "NumPy": partial(scipy.special.digamma, x),
        "PyTorch": on_torch(torch.digamma, x),
        "JAX": on_jax(jax.scipy.special.digamma, x),
        **on_tensorflow(tf.math.digamma, x),
    }
    return Workload(name, lambda: opwire.run(opwire.Digamma(x)), peers, lambda: scipy.special.digamma(x.astype(float)))


def single_ops() -> Iterator[Callable[[], Workload]]:
    yield partial(sqrt_n, "sqrt_n, 200k x 64 into 10k", (200_000, 64), 10_000)
    yield partial(sqrt_n, "sqrt_n, 4M into 1k", (4_000_000,), 1000)
    yield partial(scatter_nd, "scatter_nd, 100k rows into 200k x 64", (200_000, 64), 100_000, 1)
    yield partial(scatter_nd, "scatter_nd, 1M scalars into 2000 x 2000", (2000, 2000), 1_000_000, 2)
    yield partial(gather_nd, "gather_nd, 1M scalars from 2000 x 2000", (2000, 2000), 1_000_000, 2)
    yield partial(gather_nd, "gather_nd, 100k rows from 200k x 64", (200_000, 64), 100_000, 1)
    yield partial(mergeadd, "mergeadd, 8 x 2M", 8, 2_000_000)
    yield partial(digamma, "digamma, 4M in (0.01, 50)", 4_000_000)
