import itertools

import numpy as np
from scipy.spatial.distance import cdist

import opwire as ow
from tests.support.references import Call, Reference


def lookup_samples(random):
    yield from (Call(random.normal(size=(4, 3)), random.integers(-1, 6, shape)) for shape in [(), (9,), (2, 3)])


def lookup(table, keys):
    rows = dict(enumerate(table))
    return np.array([rows.get(key, 0 * table[0]) for key in np.ravel(keys)]).reshape(*np.shape(keys), -1)


def pool_samples(random):
    keys, offsets = np.array([3, 0, 3, 9, 1, 2]), np.array([0, 0, 3, 5, 6])
    for mode in "sum", "mean", "sqrt_n":
        yield Call(random.normal(size=(4, 2)), keys, offsets, random.normal(size=6), mode)
    yield from (Call(random.normal(size=(4, 2)), keys, offsets, mode=mode) for mode in ("sum", "max"))


def pool(table, keys, offsets, weights=None, mode="sum"):
    rows = lookup(table, keys) * (1 if weights is None else weights[:, None])
    fold = {"sum": np.sum, "mean": np.mean, "max": np.max, "sqrt_n": lambda x, axis: x.sum(axis) / len(x) ** 0.5}[mode]
    return np.array([fold(bag, axis=0) if len(bag) else 0 * table[0] for bag in np.split(rows, offsets[1:])])


def search_samples(random):
    for metric, (shape, k) in itertools.product(["dot", "cosine", "l2"], [((3,), 9), ((2, 3, 3), 2)]):
        yield Call(random.normal(size=(5, 3)), random.normal(size=shape), k=k, metric=metric)


def search(table, queries, k, metric):
    flat = queries.reshape(-1, table.shape[1])
    scores = {"dot": flat @ table.T, "cosine": 1 - cdist(flat, table, "cosine"), "l2": cdist(flat, table)}[metric]
    scores = scores.reshape(*queries.shape[:-1], -1)
    keys = np.argsort(scores if metric == "l2" else -scores)[..., :k]
    return keys, np.take_along_axis(scores, keys, -1)


REFERENCES = [
    Reference(ow.TableLookup, lookup, lookup_samples),
    Reference(ow.TablePool, pool, pool_samples, atol=1e-15),
    Reference(ow.TableSearch, search, search_samples, atol=1e-15, sized_by_data=True, rounds_once=False),
]
