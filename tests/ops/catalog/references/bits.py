import numpy as np

import opwire as ow
from tests.support.references import Call, Reference, elementwise


def integers(*ranges):
    def samples(random):
        for dtype in "int8", "uint16", "int64":
            for call in elementwise(*ranges)(random):
                yield Call(*(x.astype(np.int64).astype(dtype) for x in call.args))

    return samples


def bitcast_samples(random):
    for shape, dtype in ((), "int32"), ((3,), "uint8"), ((), "int16"), ((3, 2), "int64"), ((0, 2), "uint64"):
        yield Call(np.asarray(random.normal(size=shape), np.float32), dtype)


def bitcast(x, dtype):
    values, width = np.frombuffer(x.tobytes(), dtype), np.dtype(dtype).itemsize
    return values.reshape({1: (*x.shape, 4), 2: (*x.shape, 2), 4: x.shape, 8: x.shape[:-1]}[width])


ANY = (-1e9, 1e9)

REFERENCES = [
    Reference(ow.BitwiseAnd, np.bitwise_and, integers(ANY, ANY)),
    Reference(ow.BitwiseOr, np.bitwise_or, integers(ANY, ANY)),
    Reference(ow.BitwiseXor, np.bitwise_xor, integers(ANY, ANY)),
    Reference(ow.ToggleBits, lambda *inputs: [~x for x in inputs], integers(ANY, ANY)),
    Reference(ow.ShiftBits, np.left_shift, integers(ANY, (0, 8))),
    Reference(ow.RshiftBits, np.right_shift, integers(ANY, (0, 8))),
    Reference(ow.BitCast, bitcast, bitcast_samples, rounds_once=False),
]
