from functools import partial

import numpy as np

import opwire as ow
from tests.support.references import Call, Reference


def hot_indices(random):
    for shape, axis in ((), 0), ((5,), -1), ((5,), 0), ((2, 3), 1), ((2, 0), -1):
        yield Call(random.integers(-2, 6, shape), 4, axis, 2.5, -1.0)


def one_hot(indices, depth, axis, on, off):
    return np.moveaxis(np.where(np.equal.outer(indices, np.arange(depth)), on, off), -1, axis).astype(np.float32)


def lengths(random):
    for shape, maxlen in ((), 0), ((4,), 7), ((2, 3), 2), ((0,), 3):
        yield Call(random.integers(-1, 6, shape), maxlen)


def conditions(random):
    for shapes in [(3,), (3, 3), (3, 3)], [(2, 3), (2, 3), ()], [(), (2,), (2,)], [(2,), (3,), (2, 1, 3)]:
        yield Call(np.asarray(random.random(shapes[0]) < 0.5), *(random.normal(size=shape) for shape in shapes[1:]))
    yield from (Call(random.integers(0, 3, shape)) for shape in ((), (6,), (2, 3, 2), (0, 2)))


def where(library, condition, x=None, y=None):
    if x is None:
        return library.argwhere(condition)
    rows = condition.reshape(-1, *[1] * (max(x.ndim, y.ndim) - 1))
    return library.where(rows if condition.ndim == 1 else condition, x, y)


def partitioned(random):
    for shape, row in ((6,), ()), ((2, 3), (2,)), ((), (2,)), ((0,), (3,)):
        yield Call(random.normal(size=shape + row), random.integers(-1, 3, shape), 3)


def partition(data, partitions, count):
    return [data[partitions == each] for each in range(count)]


def stitched(random):
    for shapes, row in ([(4,), (3,)], ()), ([(), (2, 2), (0,)], (2,)), ([(5,)], (1, 2)):
        indices = [random.integers(0, 5, shape) for shape in shapes]
        yield Call(indices, [random.normal(size=shape + row) for shape in shapes])


def stitch(library, indices, data):
    height = max(int(each) for at in indices for each in at.ravel()) + 1
    result = library.zeros((height, *data[0].shape[indices[0].ndim :]), dtype=library.float64)
    for at, rows in zip(indices, data, strict=True):
        for place in np.ndindex(*at.shape):
            result[int(at[place])] = rows[place]
    return result


def sparse(random):
    for shape, count in ([5], 3), ([2, 2], 6), ([2, 3, 2], 0), ([], 1):
        indices = random.integers(0, np.array(shape, int), (count, len(shape)))
        yield Call(indices, np.array(shape, int), random.normal(size=count), random.normal(size=()))
    yield Call(np.array([0, 1, 1, 2]), np.array([2, 3]), random.normal(size=2))


def dense(library, indices, shape, values, default=0):
    result = library.zeros(shape.tolist(), dtype=library.float64)
    result[...] = default
    for place, value in zip(indices.reshape(len(values), len(shape)).tolist(), values, strict=True):
        result[tuple(place)] = value
    return result


REFERENCES = [
    Reference(ow.OneHot, one_hot, hot_indices),
    Reference(ow.SequenceMask, lambda x, maxlen: np.greater.outer(x, np.arange(x.max(initial=maxlen))), lengths),
    Reference(ow.Where, partial(where, np), conditions, torch=where, sized_by_data=True),
    Reference(
        ow.DynamicPartition,
        partition,
        partitioned,
        torch=lambda torch, *inputs: partition(*inputs),
        sized_by_data=True,
    ),
    Reference(ow.DynamicStitch, partial(stitch, np), stitched, torch=stitch),
    Reference(ow.InvertPermutation, np.argsort, lambda random: (Call(random.permutation(n)) for n in (0, 1, 9))),
    Reference(ow.CompatSparseToDense, partial(dense, np), sparse, torch=dense),
]
