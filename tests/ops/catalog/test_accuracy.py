"""The elementary functions and the activations against mpmath, from the least arguments to the greatest."""

import mpmath as mp
import numpy as np
import pytest

import opwire as ow
from tests.support.samples import backends


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def saturating(function):
    """For a function that is constant, in float64, long before mpmath overflows or slows down."""
    return lambda x: function(min(max(x, -1000), 1000))


def gated(gate):
    return lambda x: max(x, -1000) * saturating(gate)(x)


def elu(x, alpha=1):
    return x if x > 0 else alpha * saturating(mp.expm1)(x)


def tanh_gate(x):
    with mp.workprec(1200):  # 1 + tanh cancels
        return (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2


# Each op has its exact function, and the relative error in float64 that the op reference states.
FUNCTIONS = {
    ow.Reciprocal: (lambda x: 1 / x, 1e-15),
    ow.Rsqrt: (lambda x: 1 / mp.sqrt(x), 1e-15),
    ow.Cube: (lambda x: x**3, 1e-15),
    ow.Sqrt: (mp.sqrt, 1e-15),
    ow.Exp: (saturating(mp.exp), 1e-15),
    ow.Log: (mp.log, 1e-15),
    ow.Sigmoid: (saturating(sigmoid), 1e-15),
    ow.Softplus: (lambda x: x if x > 1000 else mp.log1p(saturating(mp.exp)(x)), 1e-15),
    ow.Expm1: (saturating(mp.expm1), 1e-15),
    ow.Log1p: (mp.log1p, 1e-15),
    ow.Sin: (mp.sin, 1e-15),
    ow.Cos: (mp.cos, 1e-15),
    ow.Tan: (mp.tan, 1e-15),
    ow.Asin: (mp.asin, 1e-15),
    ow.Acos: (mp.acos, 1e-15),
    ow.Atan: (mp.atan, 1e-15),
    ow.Sinh: (saturating(mp.sinh), 1e-15),
    ow.Cosh: (saturating(mp.cosh), 1e-15),
    ow.Tanh: (saturating(mp.tanh), 1e-15),
    ow.Asinh: (mp.asinh, 1e-15),
    ow.Acosh: (mp.acosh, 1e-15),
    ow.Atanh: (mp.atanh, 1e-15),
    ow.Erf: (saturating(mp.erf), 1e-15),
    ow.Erfc: (saturating(mp.erfc), 1e-13),
    ow.Elu: (elu, 1e-15),
    ow.Selu: (lambda x: mp.mpf("1.05070098735548049342") * elu(x, mp.mpf("1.67326324235437728482")), 1e-15),
    ow.Softsign: (lambda x: x / (1 + abs(x)), 1e-15),
    ow.HardSigmoid: (lambda x: min(max(x / 5 + 0.5, 0), 1), 1e-15),
    ow.LogSigmoid: (lambda x: x if x < -1000 else -mp.log1p(saturating(mp.exp)(-x)), 1e-15),
    ow.Mish: (gated(lambda x: mp.tanh(mp.log1p(mp.exp(x)))), 1e-15),
    ow.Swish: (gated(sigmoid), 1e-15),
    ow.Gelu: (gated(lambda x: sigmoid(mp.mpf("1.702") * x)), 2e-13),
    ow.PreciseGelu: (gated(tanh_gate), 5e-13),
}


def arguments(dtype, count=25):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.concatenate(
        [
            [info.smallest_subnormal, info.tiny, info.max, np.pi / 2, np.pi, 2.5 - 4 * info.eps, 700],
            np.exp(random.uniform(np.log(info.tiny), np.log(info.max), count)),
            np.exp(random.uniform(-20, 6.5, count)),
            random.uniform(0, 27, count),
            1 + np.outer([-1, 1], np.geomspace(info.eps, 0.9, count // 3)).ravel(),
        ]
    )
    return np.concatenate([sizes, -sizes]).astype(dtype)


def exactly(function, *arrays):
    """The values in float64, with NaN outside the real domain."""
    with mp.workprec(120):
        values = [function(*map(mp.mpf, row)) for row in zip(*(x.tolist() for x in arrays), strict=True)]
        return np.array([np.nan if mp.im(value) else float(mp.re(value)) for value in values])


def assert_accurate(got, exact, rtol):
    if got.dtype == np.float64:
        np.testing.assert_allclose(got, exact, rtol=rtol, atol=4 * np.finfo(np.float64).tiny)
    else:
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(got, exact.astype(got.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", FUNCTIONS, ids=lambda op: op.op_name)
def test_functions_of_one_tensor(op, dtype):
    (function, rtol), x = FUNCTIONS[op], arguments(dtype)
    exact = exactly(function, x)
    for backend in backends(op):
        assert_accurate(ow.run(op(x), backend=backend), exact, rtol)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_tensors(dtype):
    random, x = np.random.default_rng(1), arguments(dtype)
    y, powers = random.permutation(x), random.uniform(-4, 4, x.size).astype(dtype)
    assert_accurate(ow.run(ow.TfAtan2(x, y)), exactly(mp.atan2, x, y), 1e-15)
    assert_accurate(ow.run(ow.Pow(x, powers)), exactly(mp.power, x, powers), 1e-15)
