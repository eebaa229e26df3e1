"""`reference.descent` on Numba."""

import math

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.jit import Out, kernel, loop
from opwire_ops.kernels.rows import prefetch_row
from opwire_ops.reference.descent import Descent, Rule

_AHEAD = 8  # gradients to prefetch


def descend(descent: Descent, positions: Array, grads: Array, rows: Array, state: Array) -> None:
    count, dim = grads.shape
    # Sorting one number is several times faster than a stable argsort, and gives the same order.
    targets, order = np.divmod(np.sort(positions * count + np.arange(count)), max(count, 1))

    def step(top: int, bottom: int) -> None:
        own = slice(*np.searchsorted(targets, (top, bottom)))
        _descend(*descent, targets[own], order[own], grads, np.empty(dim), rows, state)

    threads.in_steps(len(rows), max(1, threads.GRAIN // dim), step)


@kernel
def _descend(
    rule: Rule,
    rate: float,
    eps: float,
    beta1: float,
    beta2: float,
    targets: Array,
    order: Array,
    grads: Array,
    gradient: Out,
    rows: Out,
    state: Out,
) -> None:
    """`grads[order[i]]` is for row `targets[i]`, and the targets are sorted. `gradient` is room for one row's sum."""
    i, dim = 0, gradient.size
    while i < targets.size:
        row = targets[i]
        gradient[:] = 0
        while i < targets.size and targets[i] == row:
            prefetch_row(grads, order[min(i + _AHEAD, order.size - 1)])
            first = order[i] * dim
            for j in range(dim):
                gradient[j] += load(grads, first + j)
            i += 1
        if rule == Rule.ADAGRAD:
            _adagrad(eps, gradient, state[row])
        elif rule == Rule.ROW_WISE_ADAGRAD:
            _row_wise_adagrad(eps, gradient, state[row])
        elif rule == Rule.ADAM:
            _adam(eps, beta1, beta2, gradient, state[row])
        for j in range(dim):
            store(rows, row * dim + j, load(rows, row * dim + j) - rate * gradient[j])


# Each rule updates a row's state, and turns its gradient into the direction of its step.


@loop
def _adagrad(eps: float, gradient: Array, sums: Array) -> None:
    for j in range(gradient.size):
        sums[j] = total = load(sums, j) + gradient[j] * gradient[j]
        gradient[j] /= math.sqrt(total) + eps


@loop
def _row_wise_adagrad(eps: float, gradient: Array, sums: Array) -> None:
    squares = 0.0
    for j in range(gradient.size):
        squares += gradient[j] * gradient[j]
    sums[0] = total = load(sums, 0) + squares / gradient.size
    for j in range(gradient.size):
        gradient[j] /= math.sqrt(total) + eps


@loop
def _adam(eps: float, beta1: float, beta2: float, gradient: Array, moments: Array) -> None:
    dim = gradient.size
    for j in range(dim):
        first, second = load(moments, j), load(moments, dim + j)
        first += (gradient[j] - first) * (1 - beta1)
        second += (gradient[j] * gradient[j] - second) * (1 - beta2)
        store(moments, j, first)
        store(moments, dim + j, second)
        gradient[j] = first / (math.sqrt(second) + eps)
