import numpy as np

import opwire as ow
from tests.support.references import Call, Reference, at, elementwise

pairs = elementwise((-4, 4), (1, 3))
ties = [at([1, 0], [1, 0])]
multiples = [at([6, -6, 0, 5], [3, 3, -2, -2])]


def select_samples(random):
    for shape in (), (4,), (2, 1, 3):
        yield Call(np.asarray(random.random(shape) < 0.5), random.normal(size=shape[-1:]), random.normal(size=()))


REFERENCES = [
    Reference(ow.Add, np.add, pairs, torch=lambda torch, x, y: x + y),
    Reference(ow.Subtract, np.subtract, pairs, torch=lambda torch, x, y: x - y),
    Reference(ow.Multiply, np.multiply, pairs, torch=lambda torch, x, y: x * y),
    Reference(ow.Divide, np.divide, pairs, torch=lambda torch, x, y: x / y),
    Reference(ow.ReverseSubtract, lambda x, y: y - x, pairs, torch=lambda torch, x, y: torch.rsub(x, y)),
    Reference(ow.SquaredSubtract, lambda x, y: (x - y) ** 2, pairs, edges=ties, torch=lambda torch, x, y: (x - y) ** 2),
    Reference(ow.RealDiv, np.divide, pairs, torch=lambda torch, x, y: x / y),
    Reference(ow.ReverseDivide, lambda x, y: y / x, elementwise((1, 3), (-4, 4)), torch=lambda torch, x, y: y / x),
    Reference(
        ow.DivideNoNan,
        lambda x, y: np.ma.divide(x, y).filled(0) if x.ndim else x / y,
        pairs,
        edges=[at([1, -1, 0], [0, -0.0, 2])],
        torch=lambda torch, x, y: torch.where(y == 0, 0, x / torch.where(y == 0, 1, y)),
    ),
    Reference(
        ow.TruncateDiv,
        lambda x, y: np.trunc(x / y),
        pairs,
        edges=multiples,
        torch=lambda torch, x, y: x.div(y, rounding_mode="trunc"),
    ),
    Reference(ow.FloorMod, np.remainder, pairs, edges=multiples, torch=lambda torch, x, y: x % y),
    Reference(ow.Mod, np.remainder, pairs, edges=multiples, torch=lambda torch, x, y: x % y),
    Reference(
        ow.Pow,
        np.power,
        elementwise((0.5, 3), (-2, 2)),
        edges=[at([0, 0, 2, 1], [1, 2, 0, 0]), at([0], [3])],
        torch=lambda torch, x, y: x**y,
    ),
    Reference(
        ow.ClipByValue,
        np.clip,
        elementwise((-3, 3), (-2, -1), (1, 2)),
        edges=[at([-1, 1, 0, 5], [-1] * 4, [1] * 4)],
        torch=lambda torch, x, low, high: torch.where(x < low, low, torch.where(x > high, high, x)),
    ),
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
