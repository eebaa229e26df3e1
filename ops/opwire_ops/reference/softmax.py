"""The softmax and its logarithm along axis 1, in float64."""

import numpy as np

from opwire_ops.core.dtypes import Array

BYTES_PER_LOGIT = 48  # of the temporaries, those that round to bfloat16 included


def _shifted(logits: Array) -> Array:
    """A copy whose greatest logits are 0, so that no exponential overflows."""
    shifted = logits.astype(np.float64)
    shifted -= shifted.max(1, keepdims=True)
    return shifted


def softmax(logits: Array) -> Array:
    powers: Array = np.exp(_shifted(logits))
    powers /= powers.sum(1, keepdims=True)
    return powers


def log_softmax(logits: Array) -> Array:
    shifted = _shifted(logits)
    powers = np.exp(shifted)
    # The greatest power is 1, or NaN. It is left to log1p, since adding 1 to the sum would swamp small terms.
    top = shifted.argmax(1, keepdims=True)
    np.put_along_axis(powers, top, np.take_along_axis(powers, top, 1) - 1, 1)
    shifted -= np.log1p(powers.sum(1, keepdims=True))
    return shifted
