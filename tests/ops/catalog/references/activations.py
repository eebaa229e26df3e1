import numpy as np
import scipy.special

import opwire as ow
from tests.support.references import Call, Reference, at, elementwise


def with_and_without(**arguments):
    def samples(random):
        yield from elementwise((-3, 8))(random)
        yield from elementwise((-3, 8), **arguments)(random)

    return samples


def activation(op, function, in_torch, samples=None, corners=()):
    """`in_torch` takes `torch.nn.functional` in place of `torch`."""
    return Reference(
        op,
        function,
        samples or elementwise((-4, 4)),
        edges=[at([0, *corners])],
        torch=lambda torch, *args, **kwargs: in_torch(torch.nn.functional, *args, **kwargs),
    )


def prelu_samples(random):
    for shape, slopes, shared in [
        ((), (), ()),
        ((4,), (1,), ()),
        ((2, 3), (), ()),
        ((2, 3), (3,), ()),
        ((2, 2, 3), (6,), ()),
        ((2, 3, 3), (3,), (-1,)),
        ((2, 2, 3), (1, 3), (1,)),
        ((0, 3), (3,), ()),
    ]:
        yield Call(random.uniform(-3, 3, shape), random.uniform(-1, 1, slopes), shared)


def prelu(library, x, alpha, shared_axes=()):
    shape = [1 if {axis, axis - x.ndim} & {0, *shared_axes} else size for axis, size in enumerate(x.shape)]
    return library.where(x > 0, x, x * (alpha.reshape(shape) if alpha.ndim else alpha))


def tanh_gelu(x):
    return x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


REFERENCES = [
    Reference(
        ow.Relu,
        lambda x, cutoff=0: np.maximum(x, cutoff),
        with_and_without(cutoff=0.5),
        edges=[at([0, -0.0]), at([1], cutoff=1)],
        torch=lambda torch, x, cutoff=0: torch.threshold(x, cutoff, cutoff),
    ),
    Reference(ow.Sigmoid, scipy.special.expit, elementwise((-9, 9)), torch=lambda torch, x: x.sigmoid()),
    Reference(
        ow.Softplus,
        lambda x: np.logaddexp(x, 0),
        elementwise((-9, 9)),
        edges=[at([0])],
        torch=lambda torch, x: torch.nn.functional.softplus(x),
    ),
    activation(
        ow.Relu6,
        lambda x, cutoff=0: np.clip(x, cutoff, 6),
        lambda nn, x, cutoff=0: nn.hardtanh(x, cutoff, 6),
        with_and_without(cutoff=0.5),
        corners=[6],
    ),
    activation(
        ow.ThresholdedRelu,
        lambda x, cutoff=0: x * (x > cutoff),
        lambda nn, x, cutoff=0: nn.threshold(x, cutoff, 0),
        with_and_without(cutoff=-1.5),
    ),
    activation(
        ow.Lrelu,
        lambda x, alpha=0.01: np.maximum(x, alpha * x),
        lambda nn, x, alpha=0.01: nn.leaky_relu(x, alpha),
        with_and_without(alpha=0.3),
    ),
    Reference(
        ow.Prelu,
        lambda *args: prelu(np, *args),
        prelu_samples,
        edges=[at([[0, -1, 0]], [0.5, 0, 0])],
        torch=prelu,
    ),
    activation(
        ow.Elu,
        lambda x, alpha=1: np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)),
        lambda nn, x, alpha=1.0: nn.elu(x, alpha),
        with_and_without(alpha=0.3),
    ),
    activation(
        ow.Selu,
        lambda x: 1.0507009873554805 * np.maximum(x, 0) + 1.7580993408473768 * np.expm1(np.minimum(x, 0)),
        lambda nn, x: nn.selu(x),
    ),
    activation(
        ow.HardSigmoid,
        lambda x: np.interp(x, [-2.5, 2.5], [0, 1]),
        lambda nn, x: nn.hardtanh(x, -2.5, 2.5) / 5 + 0.5,
        corners=[-2.5, 2.5],
    ),
    activation(ow.HardTanh, lambda x: np.clip(x, -1, 1), lambda nn, x: nn.hardtanh(x), corners=[-1, 1]),
    activation(ow.LogSigmoid, scipy.special.log_expit, lambda nn, x: nn.logsigmoid(x)),
    activation(ow.Softsign, lambda x: x / (1 + abs(x)), lambda nn, x: nn.softsign(x)),
    activation(ow.Mish, lambda x: x * np.tanh(np.logaddexp(x, 0)), lambda nn, x: nn.mish(x)),
    activation(ow.Swish, lambda x: x * scipy.special.expit(x), lambda nn, x: nn.silu(x)),
    activation(ow.Gelu, lambda x: x * scipy.special.expit(1.702 * x), lambda nn, x: nn.silu(1.702 * x) / 1.702),
    activation(ow.PreciseGelu, tanh_gelu, lambda nn, x: nn.gelu(x, approximate="tanh")),
]
