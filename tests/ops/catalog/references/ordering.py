import itertools
from collections import Counter

import numpy as np
import pandas

import opwire as ow
from tests.support.references import Call, Reference, at


def top_k_samples(random):
    yield from (Call(random.normal(size=shape), k) for shape, k in [((5,), 5), ((2, 3, 4), 2)])


def top_k(x, k):
    return np.sort(x)[..., ::-1][..., :k], np.argsort(-x, stable=True)[..., :k]


def unique_samples(random):
    yield from (Call(random.integers(4, size=size)) for size in (1, 9))


def unique(x):
    positions, values = pandas.factorize(x)
    return values, positions


def sort_samples(random):
    for (shape, axis), descending in itertools.product([((5,), -1), ((3, 2, 2), 0), ((2, 0), 1)], [False, True]):
        yield Call(random.normal(size=shape), axis, descending)


def argsort(x, axis=-1, descending=False):
    return np.argsort(-x if descending else x, axis, stable=True)


def nth_samples(random):
    yield from (Call(random.normal(size=shape), n, n % 2) for shape, n in [((1,), 0), ((5,), 3), ((2, 2, 3), 2)])


def in_top_k_samples(random):
    yield from (Call(random.normal(size=(9, 4)), random.integers(-1, 5, 9), k) for k in (0, 1, 3, 7))


def in_top_k(predictions, targets, k):
    return np.array([target in np.argsort(-row)[:k] for row, target in zip(predictions, targets, strict=True)])


def counts_samples(random):
    yield from (Call(x) for x in [random.integers(4, size=(3, 3)), random.normal(size=(2, 2)), np.zeros(0, np.int8)])


def unique_with_counts(x):
    return *unique(x.ravel()), np.array(list(Counter(x.flat).values()), np.int64)


def listdiff_samples(random):
    yield from (Call(random.integers(6, size=9), random.integers(6, size=size)) for size in (0, 3, 40))
    yield Call(random.normal(size=4), random.normal(size=2))


TIES = [at([2, 1, 2], descending=descending) for descending in (False, True)]

REFERENCES = [
    Reference(
        ow.Sort,
        lambda x, axis=-1, descending=False: np.flip(np.sort(x, axis), axis if descending else ()),
        sort_samples,
        torch=lambda torch, x, axis=-1, descending=False: x.sort(dim=axis, descending=descending, stable=True).values,
    ),
    Reference(ow.ArgSort, argsort, sort_samples, edges=TIES),
    Reference(
        ow.NthElement,
        lambda x, n, reverse: np.sort(x)[..., ~n if reverse else n],
        nth_samples,
        torch=lambda torch, x, n, reverse: x.kthvalue(x.shape[-1] - n if reverse else n + 1).values,
    ),
    Reference(ow.InTopK, in_top_k, in_top_k_samples),
    Reference(ow.UniqueWithCounts, unique_with_counts, counts_samples, sized_by_data=True, jumps=True),
    Reference(
        ow.ListDiff,
        lambda x, y: (x[~np.isin(x, y)], np.flatnonzero(~np.isin(x, y))),
        listdiff_samples,
        torch=lambda torch, x, y: (x[~torch.isin(x, y)], ~torch.isin(x, y)),
        sized_by_data=True,
        jumps=True,
    ),
    Reference(ow.TopK, top_k, top_k_samples, torch=lambda torch, x, k: x.topk(k)),
    Reference(ow.Unique, unique, unique_samples, sized_by_data=True),
]
