import numpy as np

import opwire as ow
from tests.support.references import Call, Reference, at, elementwise

COMPARISONS = {
    ow.Equals: np.equal,
    ow.NotEquals: np.not_equal,
    ow.Greater: np.greater,
    ow.GreaterEqual: np.greater_equal,
    ow.Less: np.less,
    ow.LessEqual: np.less_equal,
}
ties = [at([1, 0, np.nan, np.nan, np.inf], [1, -0.0, np.nan, 1, np.inf])]


def bools(count):
    def samples(random):
        for call in elementwise(*[(0, 1)] * count)(random):
            yield Call(*(np.asarray(x < 0.5) for x in call.args))

    return samples


REFERENCES = [
    *(Reference(op, function, elementwise((0, 1), (0, 1)), edges=ties) for op, function in COMPARISONS.items()),
    Reference(ow.BooleanAnd, np.logical_and, bools(2)),
    Reference(ow.BooleanOr, np.logical_or, bools(2)),
    Reference(ow.BooleanXor, np.logical_xor, bools(2)),
    Reference(ow.BooleanNot, np.logical_not, bools(1)),
]
