import numpy as np
import scipy.special

import opwire as ow
from tests.support.references import Reference, at, elementwise


def relu_samples(random):
    yield from elementwise((-3, 3))(random)
    yield from elementwise((-3, 3), cutoff=0.5)(random)


REFERENCES = [
    Reference(
        ow.Relu,
        lambda x, cutoff=0: np.maximum(x, cutoff),
        relu_samples,
        edges=[at([0, -0.0]), at([1], cutoff=1)],
        torch=lambda torch, x, cutoff=0: torch.threshold(x, cutoff, cutoff),
    ),
    Reference(ow.Sigmoid, scipy.special.expit, elementwise((-9, 9)), torch=lambda torch, x: x.sigmoid()),
    Reference(
        ow.Softplus,
        lambda x: np.logaddexp(x, 0),
        elementwise((-9, 9)),
        edges=[at([0])],
        torch=lambda torch, x: torch.nn.functional.softplus(x),
    ),
]
