"""One optimizer step on some rows and their state. It is computed in float64, and each result is rounded once."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array


class Rule(IntEnum):
    """How a row's state follows its gradients. Adam's state is a row of first moments, and then one of second."""

    SGD = 0
    ADAGRAD = 1
    ROW_WISE_ADAGRAD = 2
    ADAM = 3


class Descent(NamedTuple):
    """An optimizer at one step. `rate` includes the step's decay or bias correction, and is negative to maximize."""

    rule: Rule
    rate: float
    eps: float = 0.0
    beta1: float = 0.0
    beta2: float = 0.0


def descend(descent: Descent, positions: Array, grads: Array, rows: Array, state: Array) -> None:
    """Steps `rows` and `state` in place. `grads[i]` is for row `positions[i]`, and a row's gradients are summed."""
    touched, groups = np.unique(positions, return_inverse=True)
    gradient = np.zeros((len(touched), rows.shape[1]))
    np.add.at(gradient, groups, grads)
    with np.errstate(all="ignore"):
        direction, state[touched] = _direction(descent, gradient, state[touched].astype(np.float64))
        moved = rows[touched].astype(np.float64) - descent.rate * direction
        rows[touched] = dtypes.convert(moved, dtypes.name_of(rows.dtype))


def _direction(descent: Descent, gradient: Array, state: Array) -> tuple[Array, Array]:
    """What the rate is multiplied by, and the new state."""
    if descent.rule is Rule.SGD:
        return gradient, state
    if descent.rule is Rule.ADAM:
        first, second = np.hsplit(state, 2)
        first += (gradient - first) * (1 - descent.beta1)
        second += (gradient * gradient - second) * (1 - descent.beta2)
        return first / (np.sqrt(second) + descent.eps), state
    squares = gradient * gradient
    state += squares if descent.rule is Rule.ADAGRAD else squares.mean(axis=1, keepdims=True)
    return gradient / (np.sqrt(state) + descent.eps), state
