"""Print the constants of `opwire_ops.kernels.digamma`.

With d = x - root, the kernel computes digamma(x) = log1p(d / SCALE) + d P(x) / (x Q(x)) for all x > 0.
This fits P / Q by iterated, reweighted least squares, which tends to the least maximum relative error.
"""

import mpmath as mp

mp.mp.dps = 60
SCALE = 4
ROOT = mp.findroot(mp.digamma, 1.46)


def fit(degree: int, points: int = 120, rounds: int = 25) -> tuple[list[float], list[float], float]:
    """P and Q, highest power first, and the largest relative error that they leave in digamma."""
    xs = [3 * mp.tan(mp.pi / 2 * (k + 0.5) / points) ** 2 for k in range(points)]
    targets = [(mp.digamma(x) - mp.log1p((x - ROOT) / SCALE)) * x / (x - ROOT) for x in xs]
    effects = [(x - ROOT) / (x * mp.digamma(x)) for x in xs]
    emphasis = [mp.mpf(1)] * points
    denominators = [(1 + x / 3) ** degree for x in xs]
    for _ in range(rounds):
        weights = [mp.sqrt(w) * e / q for w, e, q in zip(emphasis, effects, denominators, strict=True)]
        rows = [
            [w * x**k for k in range(degree + 1)] + [-w * y * x**k for k in range(1, degree + 1)]
            for x, y, w in zip(xs, targets, weights, strict=True)
        ]
        solution = list(mp.lu_solve(rows, [w * y for w, y in zip(weights, targets, strict=True)]))
        p, q = solution[degree::-1], [*solution[:degree:-1], 1]
        denominators = [mp.polyval(q, x) for x in xs]
        errors = [
            abs((mp.polyval(p, x) / d - y) * e) for x, y, e, d in zip(xs, targets, effects, denominators, strict=True)
        ]
        emphasis = [w * error / max(errors) for w, error in zip(emphasis, errors, strict=True)]
    return [float(c) for c in p], [float(c) for c in q], float(max(errors))


if __name__ == "__main__":
    print(f"_ROOT, _ROOT_TAIL = {float(ROOT)}, {float(ROOT - float(ROOT))}")
    for name, degree in ("SHORT", 4), ("FULL", 7):
        p, q, error = fit(degree)
        print(f"# relative error {error:.1e}\n_{name}_P = {tuple(p)}\n_{name}_Q = {tuple(q)}")
