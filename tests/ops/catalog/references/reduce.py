import itertools
from functools import partial

import numpy as np
import scipy.special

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


def in_torch(name, **arguments):
    """The torch function of this name, which takes `dim` and `keepdim`."""

    def function(torch, x, axes=(), keep_dims=False, **own):
        owner = torch.linalg if name == "vector_norm" else torch
        correction = {"correction": int(own.get("bias_corrected", 0))} if name in ("var", "std") else {}
        return getattr(owner, name)(x, dim=axes or tuple(range(x.ndim)), keepdim=keep_dims, **arguments, **correction)

    return function


def on_rows(x, axes, function):
    """`function` of each row that `axes` make, for arrays or torch tensors, with the other axes first."""
    axes = sorted(axis % x.ndim for axis in axes) or list(range(x.ndim))
    order = [axis for axis in range(x.ndim) if axis not in axes] + axes
    moved = x.transpose(order) if isinstance(x, np.ndarray) else x.permute(order)
    return function(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1)), moved.shape, np.argsort(order).tolist()


def by_rows(function):
    def reduction(x, axes=(), keep_dims=False, **arguments):
        shape = np.zeros(x.shape).sum(axes or None, keepdims=keep_dims).shape
        return on_rows(x, axes, partial(function, **arguments))[0].reshape(shape)

    return reduction


def norm(order):
    return by_rows(lambda rows: np.linalg.norm(rows, order, axis=-1))


def spread(function):
    return by_rows(lambda rows, bias_corrected=False: function(rows, -1, ddof=int(bias_corrected)))


def spread_samples(random):
    for (shape, axes), corrected in itertools.product(
        [((5,), ()), ((3, 4), (1,)), ((2, 3, 2), (0, -1))], [False, True]
    ):
        yield Call(random.normal(size=shape), axes=axes, keep_dims=corrected, bias_corrected=corrected)


def logic_samples(random):
    for call in along_axes()(random):
        yield from (Call(np.asarray(x), **call.kwargs) for x in (call.args[0] > -2, np.trunc(call.args[0] / 2)))


def percentile_samples(random):
    for (shape, axes), interpolation in itertools.product([((6,), ()), ((2, 3, 2), (0, -1))], range(3)):
        x, q = random.normal(size=shape), random.uniform(0, 100)
        yield Call(x, axes=axes, keep_dims=interpolation == 1, q=q, interpolation=interpolation)


METHODS = ["lower", "higher", "nearest"]


def percentile(rows, q, interpolation):
    return np.percentile(rows, q, -1, method=METHODS[interpolation])


def torch_percentile(rows, q, interpolation):
    return rows.quantile(q / 100, -1, interpolation=METHODS[interpolation])


def running_samples(random):
    shapes = [((), ()), ((4,), (0,)), ((3, 2), (0,)), ((2, 2, 2), (-1, 0)), ((2, 2), ())]
    for number, (shape, axes) in enumerate(shapes * 2):
        yield Call(random.uniform(-2, 2, shape), axes=axes, exclusive=number % 2, reverse=number // 2 % 2)


def running(name, library, x, axes=(), exclusive=0, reverse=0):
    """`cumsum` or `cumprod` by NumPy or torch."""

    def scan(rows):
        rows = library.flip(rows, (-1,)) if reverse else rows
        if exclusive:
            rows = library.concatenate([rows[..., :1] * 0 + (name == "cumprod"), rows[..., :-1]], -1)
        totals = getattr(library, name)(rows, -1)
        return library.flip(totals, (-1,)) if reverse else totals

    totals, shape, back = on_rows(x, axes, scan)
    return totals.reshape(shape).transpose(back) if library is np else totals.reshape(shape).permute(back)


def clip_samples(random):
    for shape, axes in ((), ()), ((4,), ()), ((5, 2), (1,)), ((2, 3, 2), (0, -1)):
        yield Call(random.normal(size=shape), 1.5, axes)


def clip_by_norm(x, limit, axes=()):
    return x * np.minimum(1, limit / norm(2)(x, axes, keep_dims=True))


def torch_clip_by_norm(torch, x, limit, axes=()):
    length = in_torch("vector_norm")(torch, x, axes, keep_dims=True)
    return x * limit / torch.where(length > limit, length, limit)


def global_clip_samples(random):
    for limit in 1, 9:
        yield Call(*(random.normal(size=shape) for shape in [(2, 2), (), (3,), (0,)]), clip_norm=limit)


def clip_by_global_norm(library, *inputs, clip_norm):
    length = library.linalg.norm(library.concatenate([x.ravel() for x in inputs]))
    return [*(x * clip_norm / library.where(length > clip_norm, length, clip_norm) for x in inputs), length]


def bincount_samples(random):
    for shape, lengths in ((9,), {}), ((2, 3), {"min_length": 8}), ((9,), {"max_length": 3}), ((0,), {}):
        yield from (Call(random.integers(5, size=shape), w, **lengths) for w in (None, random.normal(size=shape)))


def bincount(values, weights, min_length=0, max_length=None):
    counts = np.bincount(values.ravel(), None if weights is None else weights.ravel(), min_length)[:max_length]
    return counts.astype(np.int32 if weights is None else np.float64)


def confusion_samples(random):
    for size, classes in (12, None), (5, 4), (0, 2):
        pair = random.integers(3, size=(2, size))
        yield from (Call(*pair, weights, classes) for weights in (None, random.normal(size=size)))


def confusion_matrix(labels, predictions, weights, classes):
    edges = np.arange((classes or max(*labels, *predictions) + 1) + 1)
    totals = np.histogram2d(labels, predictions, edges, weights=weights)[0]
    return totals.astype(np.int64 if weights is None else np.float64)


def histogram_samples(random):
    yield from (Call(random.normal(size=shape), [-1.5, 1], n) for shape, n in [((), 1), ((40,), 7), ((3, 4), 100)])
    yield Call(np.arange(-3, 104), [0, 100], 100)


def zero_samples(random):
    yield from (Call(random.integers(3, size=shape)) for shape in [(9,), (2, 4)])
    yield Call(random.normal(size=3))


ZEROS = [at([2, 0, 3]), at([[2, 0, 3, 0], [0, 0, 0, 5]], axes=(1,))]
NORM_EDGES = [at([0, 0]), at([[2, -2, 0], [0, 0, 0]], axes=(1,))]
SPREAD_EDGES = [at([3, 3, 3]), at([[1], [2]], axes=(1,))]
RUNNING_ZEROS = [at([3, 2, 0, 4, 0, 0, 5], exclusive=one, reverse=other) for one, other in np.ndindex(2, 2)]

REFERENCES = [
    Reference(ow.BinCount, bincount, bincount_samples),
    Reference(ow.ConfusionMatrix, confusion_matrix, confusion_samples),
    Reference(ow.HistogramFixedWidth, lambda x, ends, n: np.histogram(x.clip(*ends), n, ends)[0], histogram_samples),
    Reference(ow.ZeroFraction, lambda x: np.mean(x == 0), zero_samples, rounds_once=False),
    Reference(ow.ReduceMin, numpy_reduction(np.min), along_axes(), edges=[at([1, 2, 1])], torch=in_torch("amin")),
    Reference(
        ow.ReduceProd,
        numpy_reduction(np.prod),
        along_axes(-2, 2),
        edges=ZEROS,
        torch=lambda torch, *args, **kwargs: by_rows(lambda rows: rows.prod(-1))(*args, **kwargs),
    ),
    *(
        Reference(op, norm(order), along_axes(), edges=NORM_EDGES, torch=in_torch("vector_norm", ord=order))
        for op, order in [(ow.ReduceNorm1, 1), (ow.ReduceNorm2, 2), (ow.ReduceNormMax, np.inf)]
    ),
    Reference(
        ow.ReduceSqNorm,
        by_rows(lambda rows: np.vecdot(rows, rows)),
        along_axes(),
        edges=NORM_EDGES,
        torch=lambda torch, x, **kwargs: in_torch("sum")(torch, x * x, **kwargs),
    ),
    Reference(
        ow.ReduceLogSumExp,
        by_rows(partial(scipy.special.logsumexp, axis=-1)),
        along_axes(),
        edges=[at([0, -50]), at([-800, -800]), at([-np.inf, 1, 2])],
        torch=in_torch("logsumexp"),
    ),
    Reference(ow.ReduceVariance, spread(np.var), spread_samples, edges=SPREAD_EDGES, torch=in_torch("var")),
    Reference(ow.ReduceStdev, spread(np.std), spread_samples, edges=SPREAD_EDGES, torch=in_torch("std")),
    Reference(ow.All, numpy_reduction(np.all), logic_samples, edges=[at([np.nan, 1]), at([-0.0, 1])]),
    Reference(ow.Any, numpy_reduction(np.any), logic_samples, edges=[at([np.nan, 0]), at([-0.0, 0])]),
    Reference(ow.ArgMax, by_rows(partial(np.argmax, axis=-1)), along_axes(), edges=[at([1, 2, 2])]),
    Reference(ow.ArgMin, by_rows(partial(np.argmin, axis=-1)), along_axes(), edges=[at([2, 1, 1])]),
    Reference(
        ow.Percentile,
        by_rows(percentile),
        percentile_samples,
        edges=[at([3, 1, 2], q=q, interpolation=1) for q in (0, 50, 100)],
        torch=lambda torch, *args, **kwargs: by_rows(torch_percentile)(*args, **kwargs),
    ),
    *(
        Reference(op, partial(running, name, np), running_samples, edges=RUNNING_ZEROS, torch=partial(running, name))
        for op, name in [(ow.CumSum, "cumsum"), (ow.CumProd, "cumprod")]
    ),
    Reference(
        ow.ClipByNorm,
        clip_by_norm,
        clip_samples,
        edges=[Call(np.array(x), 5) for x in ([3.0, 4], [0.0, 0])],
        torch=torch_clip_by_norm,
    ),
    Reference(
        ow.ClipByGlobalNorm,
        partial(clip_by_global_norm, np),
        global_clip_samples,
        edges=[at([3], [4], clip_norm=5), at([0], [0, 0], clip_norm=1), at([0], [3, 4], clip_norm=1)],
        torch=clip_by_global_norm,
    ),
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
