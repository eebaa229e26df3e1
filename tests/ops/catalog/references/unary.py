import numpy as np

import opwire as ow
from tests.support.references import Reference, at, elementwise

REFERENCES = [
    Reference(ow.Neg, np.negative, elementwise((-9, 9)), torch=lambda torch, x: -x),
    Reference(ow.Exp, np.exp, elementwise((-3, 3)), torch=lambda torch, x: x.exp()),
    Reference(ow.Log, np.log, elementwise((0.1, 9)), torch=lambda torch, x: x.log()),
    Reference(ow.Sqrt, np.sqrt, elementwise((0.1, 9)), torch=lambda torch, x: x.sqrt()),
    Reference(ow.Tanh, np.tanh, elementwise((-3, 3)), edges=[at([0, -800, 800])], torch=lambda torch, x: x.tanh()),
    Reference(ow.StopGradient, np.copy, elementwise((-9, 9))),
    Reference(ow.Cast, lambda x, dtype: x.astype(dtype), elementwise((-9, 9), dtype="float64"), rounds_once=False),
]
