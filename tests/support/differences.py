"""Finite differences, to check gradients against."""

import numpy as np

import opwire as ow
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.graph.graph import Graph
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan

STEP = 1e-6


def weighted_sum(op):
    """A scalar that depends on every float output of `op`, and not linearly."""
    random = np.random.default_rng(3)
    floats = [(y, value) for y, value in zip(op, ow.run(list(op)), strict=True) if value.dtype.kind == "f"]
    bounded = [(ow.Select(np.abs(value) < 1e300, y, 0), value) for y, value in floats]  # not an empty segment's
    return ow.MergeAddOp(*(ow.ReduceSum(ow.Softplus(y * random.normal(size=value.shape) / 8)) for y, value in bounded))


def slopes(loss, arrays):
    """For each array, the slopes of `loss` to the left and to the right of each element."""
    plan, budget = Plan(Graph([loss]), backend="numpy"), Budget(2**40)  # the plan holds the arrays by reference

    def value():
        with Lease(budget) as lease:
            return float(execute(plan, lease)[0])

    middle = value()
    for x in arrays:
        left, right = np.empty_like(x), np.empty_like(x)
        for where in np.ndindex(x.shape):
            centre = x[where]
            for side, step in (left, -STEP), (right, STEP):
                x[where] = centre + step
                side[where] = (value() - middle) / step
            x[where] = centre
        yield left, right


def gradients_by_backend(loss, arrays):
    """For each array, its gradient on each backend."""
    gradients = ow.grad(loss, arrays)
    return zip(*(ow.run(gradients, backend=backend) for backend in ("numpy", "numba")), strict=True)


def assert_matches_differences(loss, arrays):
    assert arrays
    for (left, right), found in zip(list(slopes(loss, arrays)), gradients_by_backend(loss, arrays), strict=True):
        for got in found:
            np.testing.assert_allclose(got, np.asarray((left + right) / 2), rtol=1e-6, atol=1e-7, strict=True)


def assert_between_slopes(loss, arrays):
    """At a kink the gradient lies between the two slopes. Nothing is asked at a jump, a pole or a domain's end."""
    for (left, right), found in zip(list(slopes(loss, arrays)), gradients_by_backend(loss, arrays), strict=True):
        gentle = (np.abs(left) < 100) & (np.abs(right) < 100)
        low, high = np.minimum(left, right)[gentle], np.maximum(left, right)[gentle]
        for got in found:
            np.testing.assert_allclose(got[gentle], np.clip(got[gentle], low, high), atol=1e-4, equal_nan=False)
