import numpy as np

import opwire as ow
from tests.support.references import Call, Reference, elementwise


def range_samples(random):
    yield from (Call(*random.integers([-9, 0, 1], [0, 9, 4]).tolist()) for _ in range(4))


def filled(random):
    yield from (Call(np.array(shape, int), random.normal(size=())) for shape in ([], [3], [2, 2], [0, 2]))


def sizes(random):
    yield from (Call(*random.integers(1, 6, 2).tolist(), batch) for batch in ((), (), (), (2,), (2, 1), (0,)))
    yield from (Call(3), Call(0), Call(5, 2), Call(2, 0), Call(2, batch_shape=(3,)))


def eye(rows, columns=None, batch_shape=()):
    matrix = np.eye(rows, columns, dtype=np.float32)
    return np.broadcast_to(matrix, batch_shape + matrix.shape)


def shape_pairs(random):
    for x, y in ([2, 1, 3], [4, 1]), ([], [5]), ([0, 1], [1, 3]), ([], []):
        yield Call(np.array(x, int), np.array(y, int))


def ends(random):
    yield from (Call(random.normal(size=()), random.normal(size=()), num) for num in (0, 1, 2, 7, 50))


REFERENCES = [
    Reference(ow.ZerosLike, np.zeros_like, elementwise((-9, 9))),
    Reference(ow.ShapeOf, lambda x: np.array(x.shape, np.int64), elementwise((-9, 9))),
    Reference(ow.Range, np.arange, range_samples),
    Reference(ow.OnesAs, np.ones_like, elementwise((-9, 9))),
    Reference(ow.Size, lambda x: np.int64(x.size), elementwise((-9, 9))),
    Reference(ow.SizeAt, np.size, lambda random: (Call(random.normal(size=(2, 0, 3)), axis) for axis in (0, 1, -1))),
    Reference(ow.Rank, lambda x: np.int32(x.ndim), elementwise((-9, 9))),
    Reference(ow.Fill, np.full, filled, torch=lambda torch, shape, value: value.expand(shape.tolist())),
    Reference(ow.Eye, eye, sizes, refuses_empty=True),
    Reference(ow.BroadcastDynamicShape, lambda x, y: np.array(np.broadcast_shapes(x, y), int), shape_pairs),
    Reference(
        ow.LinSpace,
        np.linspace,
        ends,
        rtol=0,
        torch=lambda torch, start, stop, num: start.lerp(stop, torch.linspace(0, 1, num, dtype=start.dtype)),
    ),
]
