import numpy as np
import pandas

import opwire as ow
from tests.support.references import Call, Reference


def top_k_samples(random):
    yield from (Call(random.normal(size=shape), k) for shape, k in [((5,), 5), ((2, 3, 4), 2)])


def top_k(x, k):
    return np.sort(x)[..., ::-1][..., :k], np.argsort(-x, stable=True)[..., :k]


def unique_samples(random):
    yield from (Call(random.integers(4, size=size)) for size in (1, 9))


def unique(x):
    positions, values = pandas.factorize(x)
    return values, positions


REFERENCES = [
    Reference(ow.TopK, top_k, top_k_samples, torch=lambda torch, x, k: x.topk(k)),
    Reference(ow.Unique, unique, unique_samples, sized_by_data=True),
]
