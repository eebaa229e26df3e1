"""Print the constants of `opwire_ops.kernels.digamma`: python -m tools.fit_digamma

With d = x - root, the kernel computes digamma(x) = log1p(d / SCALE) + d P(x) / (x Q(x)) for all x > 0.
"""

import mpmath as mp

from tools.rational import Coefficients, fit_ratio

mp.mp.dps = 60
SCALE = 4
ROOT = mp.findroot(mp.digamma, 1.46)


def fit(degree: int, points: int = 120) -> tuple[Coefficients, Coefficients, float]:
    """P and Q, highest power first, and the largest relative error that they leave in digamma."""
    xs = [3 * mp.tan(mp.pi / 2 * (k + 0.5) / points) ** 2 for k in range(points)]
    targets = [(mp.digamma(x) - mp.log1p((x - ROOT) / SCALE)) * x / (x - ROOT) for x in xs]
    effects = [(x - ROOT) / (x * mp.digamma(x)) for x in xs]
    return fit_ratio(xs, targets, effects, (degree, degree), [(1 + x / 3) ** degree for x in xs])


if __name__ == "__main__":
    print(f"_ROOT, _ROOT_TAIL = {float(ROOT)}, {float(ROOT - float(ROOT))}")
    for name, degree in ("SHORT", 4), ("FULL", 7):
        p, q, error = fit(degree)
        print(f"# relative error {error:.1e}\n_{name}_P = {p}\n_{name}_Q = {q}")
