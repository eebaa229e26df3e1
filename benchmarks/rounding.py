"""Compare each float32 function's kernel with NumPy's float64 result, rounded once, and let mpmath judge the rest.

Run from the repository's root: python -m benchmarks.rounding
With `--every 1` it takes all 2**32 inputs, in about a minute for each function.
"""

import argparse

import mpmath as mp
import numpy as np

import opwire as ow
from benchmarks.timing import print_heading, print_row

FUNCTIONS = {
    ow.Exp: mp.exp,
    ow.Expm1: mp.expm1,
    ow.Log: mp.log,
    ow.Log1p: mp.log1p,
    ow.Tanh: mp.tanh,
    ow.Erf: mp.erf,
    ow.Sigmoid: mp.sigmoid,
    ow.Softplus: lambda x: mp.log1p(mp.exp(x)),
}
BATCH = 1 << 22


def disagreements(op: type[ow.Op], every: int) -> list[tuple[float, float, float]]:
    """Each input at which the backends differ, with the kernel's result and NumPy's."""
    found = []
    for first in range(0, 2**32, BATCH * every):
        x = np.arange(first, min(first + BATCH * every, 2**32), every, np.uint32).view(np.float32)
        ours, theirs = (ow.run(op(x), backend=backend) for backend in ("numba", "numpy"))
        differs = (ours != theirs) & ((ours == ours) | (theirs == theirs))
        found += zip(x[differs].tolist(), ours[differs].tolist(), theirs[differs].tolist(), strict=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=101, help="take one float32 in this many")
    parser.add_argument("--only", nargs="+", choices=[op.op_name for op in FUNCTIONS])
    options = parser.parse_args()
    mp.mp.dps = 50
    print_heading("function", "results that differ", "of which NumPy's is nearer", "our largest error there (ULP)")
    for op, exact in FUNCTIONS.items():
        if not options.only or op.op_name in options.only:
            found = disagreements(op, options.every)
            errors = [abs(ours - exact(mp.mpf(x))) / float(np.spacing(np.float32(abs(ours)))) for x, ours, _ in found]
            worse = sum(abs(ours - exact(mp.mpf(x))) > abs(theirs - exact(mp.mpf(x))) for x, ours, theirs in found)
            print_row(op.op_name, str(len(found)), str(worse), f"{float(max(errors)):.9f}" if found else "")


if __name__ == "__main__":
    main()
