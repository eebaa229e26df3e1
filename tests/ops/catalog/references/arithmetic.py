import numpy as np

import opwire as ow
from tests.support.references import Call, Reference, at, elementwise

pairs = elementwise((-4, 4), (1, 3))
ties = [at([1, 0], [1, 0])]


def select_samples(random):
    for shape in (), (4,), (2, 1, 3):
        yield Call(np.asarray(random.random(shape) < 0.5), random.normal(size=shape[-1:]), random.normal(size=()))


REFERENCES = [
    Reference(ow.Add, np.add, pairs, torch=lambda torch, x, y: x + y),
    Reference(ow.Subtract, np.subtract, pairs, torch=lambda torch, x, y: x - y),
    Reference(ow.Multiply, np.multiply, pairs, torch=lambda torch, x, y: x * y),
    Reference(ow.Divide, np.divide, pairs, torch=lambda torch, x, y: x / y),
    Reference(ow.Floordiv, np.floor_divide, pairs),
    Reference(ow.Maximum, np.maximum, pairs, edges=ties, torch=lambda torch, x, y: x.maximum(y)),
    Reference(ow.Minimum, np.minimum, pairs, edges=ties, torch=lambda torch, x, y: x.minimum(y)),
    Reference(
        ow.TfAtan2,
        np.arctan2,
        elementwise((-4, 4), (-4, 4)),
        edges=[at([0, 1, 0], [2, 0, 0])],
        torch=lambda torch, x, y: x.atan2(y),
    ),
    Reference(ow.Select, np.where, select_samples, torch=lambda torch, *inputs: torch.where(*inputs)),
]
