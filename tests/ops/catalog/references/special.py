import numpy as np
import scipy.special

import opwire as ow
from tests.support.references import Call, Reference, elementwise

positive = (0.3, 4)


def polygamma_samples(random):
    yield from (Call(n, random.uniform(*positive, shape)) for n, shape in [(1, (5,)), (np.array([[2], [3]]), (3,))])


REFERENCES = [
    Reference(ow.Digamma, scipy.special.digamma, elementwise(positive), rounds_once=False),
    Reference(ow.Lgamma, scipy.special.gammaln, elementwise(positive), atol=1e-15),
    Reference(ow.Polygamma, scipy.special.polygamma, polygamma_samples, constant=["n"]),
    Reference(ow.Zeta, scipy.special.zeta, elementwise((2, 4), (1, 3)), constant=["x"]),
    Reference(ow.Igamma, scipy.special.gammainc, elementwise(positive, positive), constant=["a"]),
    Reference(ow.Igammac, scipy.special.gammaincc, elementwise(positive, positive), constant=["a"]),
    Reference(ow.BetaInc, scipy.special.betainc, elementwise(positive, positive, (0.1, 0.9)), constant=["a", "b"]),
]
