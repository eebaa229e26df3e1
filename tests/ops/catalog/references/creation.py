import numpy as np

import opwire as ow
from tests.support.references import Call, Reference, elementwise


def range_samples(random):
    yield from (Call(*random.integers([-9, 0, 1], [0, 9, 4]).tolist()) for _ in range(4))


REFERENCES = [
    Reference(ow.ZerosLike, np.zeros_like, elementwise((-9, 9))),
    Reference(ow.ShapeOf, lambda x: np.array(x.shape, np.int64), elementwise((-9, 9))),
    Reference(ow.Range, np.arange, range_samples),
]
