import numpy as np

import opwire as ow
from tests.support.references import Call, Reference, along_axes, at


def numpy_reduction(*functions):
    return lambda x, axes=(), keep_dims=False: [each(x, axes or None, keepdims=keep_dims) for each in functions]


def torch_moments(torch, x, axes=(), keep_dims=False):
    return torch.var_mean(x, axes or None, correction=0, keepdim=keep_dims)[::-1]


def sum_to_samples(random):
    yield from (Call(random.normal(size=(2, 3, 4)), shape) for shape in ([], [3, 1], [2, 1, 4]))


def sum_to(x, shape):
    padded = [1] * (x.ndim - len(shape)) + shape
    return x.sum(tuple(np.flatnonzero(np.not_equal(padded, x.shape)))).reshape(shape)


REFERENCES = [
    Reference(ow.ReduceSum, numpy_reduction(np.sum), along_axes()),
    Reference(ow.ReduceMean, numpy_reduction(np.mean), along_axes()),
    Reference(
        ow.ReduceMax,
        numpy_reduction(np.max),
        along_axes(),
        edges=[at([2, 2, 1])],
        torch=lambda torch, x, axes=(), keep_dims=False: x.amax(axes, keep_dims),
    ),
    Reference(ow.Moments, numpy_reduction(np.mean, np.var), along_axes(), edges=[at([3, 3])], torch=torch_moments),
    Reference(ow.SumTo, sum_to, sum_to_samples),
]
