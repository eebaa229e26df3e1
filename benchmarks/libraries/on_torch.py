"""PyTorch's ways to do each job."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from benchmarks.libraries import Ways
from opwire_ops.core.dtypes import Array


def prepare(threads: int) -> str:
    torch.set_num_threads(threads)
    return torch.__version__


def _ways(functions: list[Callable[..., Any]], *arrays: Array) -> Ways:
    tensors = list(map(torch.from_numpy, arrays))
    return {function.__name__: partial(function, *tensors) for function in functions}


def _flat(indices: Tensor, width: int) -> Tensor:
    return indices[:, 0] if indices.shape[1] == 1 else torch.add(indices[:, 1], indices[:, 0], alpha=width)


def _beside(ids: Tensor, data: Tensor) -> Tensor:
    """`ids` with an axis of length 1 for each further axis of `data`."""
    return ids.view(-1, *[1] * (data.ndim - 1))


def sqrt_n(data: Array, ids: Array, count: int, is_sorted: bool) -> Ways:
    shape = (count, *data.shape[1:])

    def normalised(totals: Tensor, sizes: Tensor) -> Tensor:
        return totals.div_(_beside(sizes.clamp_(min=1).to(totals.dtype).sqrt_(), totals))

    def index_add(data: Tensor, ids: Tensor) -> Tensor:
        return normalised(data.new_zeros(shape).index_add_(0, ids, data), ids.bincount(minlength=count))

    def scatter_add(data: Tensor, ids: Tensor) -> Tensor:
        totals = data.new_zeros(shape).scatter_add_(0, _beside(ids, data).expand_as(data), data)
        return normalised(totals, ids.bincount(minlength=count))

    def bags(data: Tensor, ids: Tensor) -> Tensor:
        offsets = torch.searchsorted(ids, torch.arange(count + 1))
        rows = data.view(len(data), -1)
        totals = embedding_bag(torch.arange(len(ids)), rows, offsets, mode="sum", include_last_offset=True)
        return normalised(totals.view(shape), offsets.diff())

    def segment_reduce(data: Tensor, ids: Tensor) -> Tensor:
        offsets = torch.searchsorted(ids, torch.arange(count + 1))
        return normalised(torch.segment_reduce(data, "sum", offsets=offsets, unsafe=True), offsets.diff())

    return _ways([index_add, scatter_add, *([bags, segment_reduce] if is_sorted else [])], data, ids)


def scatter_nd(indices: Array, updates: Array, shape: tuple[int, int]) -> Ways:
    def index_add(indices: Tensor, updates: Tensor) -> Tensor:
        table = updates.new_zeros(shape).view(-1, *updates.shape[1:])
        return table.index_add_(0, _flat(indices, shape[1]), updates).view(shape)

    def scatter_add(indices: Tensor, updates: Tensor) -> Tensor:
        table = updates.new_zeros(shape).view(-1, *updates.shape[1:])
        return table.scatter_add_(0, _beside(_flat(indices, shape[1]), updates).expand_as(updates), updates).view(shape)

    def index_put(indices: Tensor, updates: Tensor) -> Tensor:
        return updates.new_zeros(shape).index_put_(tuple(indices.T), updates, accumulate=True)

    return _ways([index_add, scatter_add, index_put], indices, updates)


def gather_nd(data: Array, indices: Array) -> Ways:
    def index(data: Tensor, indices: Tensor) -> Tensor:
        return data[tuple(indices.T)]

    def index_select(data: Tensor, indices: Tensor) -> Tensor:
        return data.view(-1, *data.shape[indices.shape[1] :]).index_select(0, _flat(indices, data.shape[1]))

    def take(data: Tensor, indices: Tensor) -> Tensor:
        return data.take(_flat(indices, data.shape[1]))

    return _ways([index, index_select, *([take] if indices.shape[1] == 2 else [])], data, indices)


def mergeadd(*inputs: Array) -> Ways:
    def in_place(first: Tensor, second: Tensor, *rest: Tensor) -> Tensor:
        return reduce(Tensor.add_, rest, first + second)

    return _ways([in_place], *inputs)


def digamma(x: Array) -> Ways:
    return _ways([torch.digamma], x)


def pooling(table: Array, ids: Array, bags: Array, count: int) -> Ways:
    """It is handed the bags' offsets and sizes, which opwire must find for itself."""
    offsets = np.searchsorted(bags, np.arange(count + 1))
    roots = np.sqrt(np.maximum(np.diff(offsets), 1)).astype(table.dtype)[:, None]

    def normalised_bags(table: Tensor, ids: Tensor, offsets: Tensor, roots: Tensor) -> Tensor:
        return embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True).div_(roots)

    return _ways([normalised_bags], table, ids, offsets, roots)


def summed_bags(table: Array, ids: Array, bags: Array, count: int, weights: Array | None) -> Ways:
    """It is handed the bags' offsets."""

    def summed(table: Tensor, ids: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
        return embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)

    offsets = np.searchsorted(bags, np.arange(count + 1))
    return _ways([summed], table, ids, offsets, *([] if weights is None else [weights]))
