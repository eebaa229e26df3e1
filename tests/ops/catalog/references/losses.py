import numpy as np

import opwire as ow
from tests.support.references import Reference, at, elementwise

REFERENCES = [
    Reference(
        ow.L2Loss,
        lambda x: np.vdot(x, x) / 2,
        elementwise((-3, 3)),
        edges=[at([0, 0])],
        torch=lambda torch, x: x.square().sum() / 2,
    ),
]
