import numpy as np
from scipy import special, stats

import opwire as ow
from tests.support.references import Call, Reference, at

MASKED = [at([[1, -np.inf, 2], [-np.inf, 0, -np.inf]]), at([900, -900, 899]), at([2, 2, 2])]


def logits(random):
    for shape, axis in ((5,), -1), ((3, 4), 1), ((3, 4), 0), ((2, 3, 2), -2), ((2, 1), 1), ((0, 3), 1):
        yield Call(random.uniform(-3, 3, shape), axis=axis)


def along(vector, x, axis):
    return vector.reshape([-1 if each == axis % x.ndim else 1 for each in range(x.ndim)])


def channel(channels_first):
    return 1 if channels_first else -1


def biases(random):
    for shape, first in ((3,), False), ((2, 3), True), ((2, 3, 4), True), ((2, 3, 4), False), ((0, 2, 2), True):
        yield Call(random.normal(size=shape), random.normal(size=shape[channel(first)]), channels_first=first)


def bias_add(x, bias, channels_first):
    return x + along(bias, x, channel(channels_first))


def dense_layers(random):
    for rows, features, units in (2, 3, 4), (1, 1, 1), (0, 2, 3), (2, 0, 3):
        x, w, b = (random.normal(size=shape) for shape in ((rows, features), (features, units), units))
        yield from (Call(x, w, b), Call(x, w.T.copy(), b, transpose_w=1))


def dense(x, w, b, transpose_w=0):
    return x @ (w.T if transpose_w else w) + b


def groups(random):
    for shape, axes in ((5,), ()), ((3, 4), ()), ((3, 4), (0,)), ((2, 3, 2), (1, -1)):
        yield Call(random.uniform(-3, 3, shape), axes=axes)


def z_scores(x, axes):
    return stats.zscore(x, axes or -1)


def torch_z_scores(torch, x, axes):
    return (x - x.mean(axes or -1, keepdim=True)) / x.std(axes or -1, correction=0, keepdim=True)


def normalized_layers(random):
    for shape, axes, first in ((3, 4), (), True), ((2, 3, 2), (1, 2), True), ((2, 2, 3), (2,), False):
        x, (gain, bias) = random.normal(size=shape), (random.normal(size=shape[channel(first)]) for _ in "gb")
        yield from (Call(x, gain, each, axes=axes, channels_first=first) for each in (bias, None))


def scaled_and_shifted(z, gain, bias, channels_first):
    z = z * along(gain, z, channel(channels_first))
    return z if bias is None else bias_add(z, bias, channels_first)


def batches(random):
    for shape, axes, each, given in (
        ((3,), (), 3, []),
        ((2, 3), (), 3, ["gamma"]),
        ((1, 3, 2), (1,), 3, ["beta"]),
        ((2, 2, 2), (0, -1), (2, 1, 2), ["gamma", "beta"]),
    ):
        parameters = {name: random.uniform(0.5, 2, each) for name in ("mean", "variance", *given)}
        yield Call(random.normal(size=shape), **parameters, epsilon=0.01, axes=axes)


def batch_norm(x, mean, variance, gamma=None, beta=None, *, epsilon, axes):
    def aligned(p, absent=None):
        return absent if p is None else p if axes[1:] else along(p, x, axes[0] if axes else -1)

    return (x - aligned(mean)) / (aligned(variance) + epsilon) ** 0.5 * aligned(gamma, 1) + aligned(beta, 0)


def attentions(random):
    for batch, scaled, mask in ((2,), 1, None), ((2,), 0, [[1, 0, 1], [0, 0, 1]]), ((1, 2), 1, [[True, True, False]]):
        tensors = (random.normal(size=(*batch, *shape)) for shape in ((2, 2), (2, 3), (1, 3)))
        yield Call(*tensors, mask and np.array(mask), scaled=scaled, with_weights=int(mask is not None))


def attention(softmax, queries, keys, values, mask, scaled, with_weights):
    scores = keys.mT @ queries / (keys.shape[-2] ** 0.5 if scaled else 1)
    if mask is not None:
        scores = scores - 1e9 * (mask == 0).reshape(len(mask), *[1] * (keys.ndim - 3), -1, 1)
    weights = softmax(scores, -2)
    return [values @ weights, weights][: 1 + with_weights]


REFERENCES = [
    Reference(
        ow.Softmax,
        lambda x, axis=-1: special.softmax(x, axis),
        logits,
        edges=MASKED,
        torch=lambda torch, x, axis=-1: x.softmax(axis),
    ),
    Reference(
        ow.LogSoftmax,
        lambda x, axis=-1: special.log_softmax(x, axis),
        logits,
        edges=MASKED,
        torch=lambda torch, x, axis=-1: x.log_softmax(axis),
    ),
    Reference(ow.BiasAdd, bias_add, biases, torch=lambda torch, *args, **kwargs: bias_add(*args, **kwargs)),
    Reference(
        ow.XwPlusB,
        dense,
        dense_layers,
        torch=lambda torch, x, w, b, transpose_w=0: torch.nn.functional.linear(x, w if transpose_w else w.T, b),
        rounds_once=False,
    ),
    Reference(ow.Standardize, z_scores, groups, torch=torch_z_scores, atol=1e-15),
    Reference(
        ow.LayerNorm,
        lambda x, gain, bias, axes, channels_first: scaled_and_shifted(z_scores(x, axes), gain, bias, channels_first),
        normalized_layers,
        torch=lambda torch, x, gain, bias, axes, channels_first: scaled_and_shifted(
            torch_z_scores(torch, x, axes), gain, bias, channels_first
        ),
        atol=1e-15,
    ),
    Reference(
        ow.BatchNorm, batch_norm, batches, torch=lambda torch, *args, **kwargs: batch_norm(*args, **kwargs), atol=1e-15
    ),
    Reference(
        ow.DotProductAttention,
        lambda *args, **kwargs: attention(special.softmax, *args, **kwargs),
        attentions,
        torch=lambda torch, *args, **kwargs: attention(torch.softmax, *args, **kwargs),
    ),
]
