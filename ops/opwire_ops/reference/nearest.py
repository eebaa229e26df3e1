"""Exact search: for each query, the rows that score best. Scores are float64, and ties go to the lower key."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.reference.blocks import BLOCK, blocks

LOWEST_MERIT = float(np.finfo(np.float64).min)  # of a row whose score overflows


class Metric(IntEnum):
    """How a row is scored. Its merit is the dot product, the cosine, or minus the square of the distance."""

    DOT = 0
    COSINE = 1
    L2 = 2


class Matches(NamedTuple):
    """A row of keys for each query, and their merits. Higher is better, and -inf marks a place that is not filled."""

    keys: Array
    merits: Array

    @classmethod
    def none(cls, queries: int, k: int) -> "Matches":
        return cls(np.zeros((queries, k), np.int64), np.full((queries, k), -np.inf))


def best_of(parts: Sequence[Matches], k: int) -> Matches:
    """The best `k` for each query, in order, of the matches among different rows."""
    keys, merits = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    order = np.lexsort((keys, -merits))[:, :k]
    return Matches(np.take_along_axis(keys, order, 1), np.take_along_axis(merits, order, 1))


def nearest(metric: Metric, rows: Array, keys: Array, queries: Array, k: int, exclude: Array) -> Matches:
    """The best `k` of `rows` for each of the float64 `queries`. `exclude` has a row of keys for all, or for each."""
    matches = Matches.none(len(queries), k)
    for position, query in enumerate(directions(queries)[0] if metric is Metric.COSINE else queries):
        best = Matches.none(1, k)
        for block in blocks(len(rows), len(query), max(BLOCK, k * len(query))):
            merits = _merits(metric, rows[block].astype(np.float64), query)
            merits[np.isin(keys[block], exclude[position % len(exclude)])] = -np.inf
            best = best_of([best, Matches(keys[None, block], merits[None])], k)
        matches.keys[position], matches.merits[position] = best
    return matches


def nearest_scratch(dim: int, count: int, k: int) -> int:
    """The most bytes that a search for `count` queries holds: its queries and matches, and one block of rows."""
    return 40 * count * (dim + k) + 120 * max(BLOCK, k * dim, dim)


def directions(queries: Array) -> tuple[Array, Array]:
    """Each query as a unit vector, or as zeros, and its length. Scaling first keeps the squares within range."""
    largest = np.abs(queries).max(axis=1, keepdims=True, initial=np.finfo(np.float64).tiny)
    scaled = queries / largest
    lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
    with np.errstate(over="ignore"):
        return scaled / np.where(lengths, lengths, 1), (lengths * largest).ravel()


def _merits(metric: Metric, rows: Array, query: Array) -> Array:
    with np.errstate(all="ignore"):
        merits = -np.square(rows - query).sum(axis=1) if metric is Metric.L2 else (rows * query).sum(axis=1)
        if metric is Metric.COSINE:
            lengths = np.sqrt(np.square(rows).sum(axis=1))
            merits = np.where(lengths, merits / lengths, 0)
    floored: Array = np.fmax(merits, LOWEST_MERIT)
    return floored
