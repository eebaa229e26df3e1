from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import scipy.special

import opwire as ow
from tests.support.references import Reference, at, elementwise

HALVES = [-2.5, -0.5, 0, 0.49999999999999994, 0.5, 1, 1.5, 2.5]


def unary(op, function, in_torch, bounds=(-3, 3), edges=(0,)):
    """The reference of an op that PyTorch has as the function named `in_torch`."""
    return Reference(
        op, function, elementwise(bounds), edges=[at(edges)], torch=lambda torch, x: getattr(torch, in_torch)(x)
    )


def round_half_away(x):
    return np.vectorize(lambda value: float(Decimal(value).to_integral_value(ROUND_HALF_UP)), otypes=[float])(x)


REFERENCES = [
    unary(ow.Abs, np.abs, "abs"),
    unary(ow.Sign, np.sign, "sign"),
    unary(ow.Square, np.square, "square"),
    Reference(ow.Cube, lambda x: x**3, elementwise((-3, 3)), edges=[at([0])], torch=lambda torch, x: x**3),
    unary(ow.Reciprocal, np.reciprocal, "reciprocal", (0.2, 9), [-1, 1e200]),
    unary(ow.Rsqrt, lambda x: x**-0.5, "rsqrt", (0.2, 9), [1, 1e300]),
    unary(ow.Floor, np.floor, "floor", edges=HALVES),
    unary(ow.Ceil, np.ceil, "ceil", edges=HALVES),
    unary(ow.Rint, np.rint, "round", edges=HALVES),
    Reference(ow.Round, round_half_away, elementwise((-3, 3)), edges=[at(HALVES)], torch=lambda torch, x: x.round()),
    unary(ow.Expm1, np.expm1, "expm1", edges=[0, -800]),
    unary(ow.Log1p, np.log1p, "log1p", (-0.8, 9)),
    unary(ow.Sin, np.sin, "sin"),
    unary(ow.Cos, np.cos, "cos"),
    unary(ow.Tan, np.tan, "tan", (-1.3, 1.3)),
    unary(ow.Asin, np.arcsin, "asin", (-0.9, 0.9)),
    unary(ow.Acos, np.arccos, "acos", (-0.9, 0.9)),
    unary(ow.Atan, np.arctan, "atan", edges=[0, 1e200, -np.inf]),
    unary(ow.Sinh, np.sinh, "sinh"),
    unary(ow.Cosh, np.cosh, "cosh"),
    unary(ow.Asinh, np.arcsinh, "asinh", edges=[0, 1e200]),
    unary(ow.Acosh, np.arccosh, "acosh", (1.1, 9), [1e200]),
    unary(ow.Atanh, np.arctanh, "atanh", (-0.9, 0.9)),
    unary(ow.Erf, scipy.special.erf, "erf", edges=[0, 1e200, -np.inf]),
    unary(ow.Erfc, scipy.special.erfc, "erfc", edges=[0, 1e200, -np.inf]),
    *(
        Reference(op, function, elementwise((-3, 3)), edges=[at([np.nan, np.inf, -np.inf, 0])])
        for op, function in [(ow.IsNan, np.isnan), (ow.IsInf, np.isinf), (ow.IsFinite, np.isfinite)]
    ),
    unary(ow.CheckNumerics, np.asarray_chkfinite, "clone"),
    unary(ow.Identity, np.copy, "clone"),
    Reference(ow.Neg, np.negative, elementwise((-9, 9)), torch=lambda torch, x: -x),
    Reference(ow.Exp, np.exp, elementwise((-3, 3)), torch=lambda torch, x: x.exp()),
    Reference(ow.Log, np.log, elementwise((0.1, 9)), torch=lambda torch, x: x.log()),
    Reference(ow.Sqrt, np.sqrt, elementwise((0.1, 9)), torch=lambda torch, x: x.sqrt()),
    Reference(ow.Tanh, np.tanh, elementwise((-3, 3)), edges=[at([0, -800, 800])], torch=lambda torch, x: x.tanh()),
    Reference(ow.StopGradient, np.copy, elementwise((-9, 9))),
    Reference(ow.Cast, lambda x, dtype: x.astype(dtype), elementwise((-9, 9), dtype="float64"), rounds_once=False),
]
