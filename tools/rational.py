"""Fitting a ratio of polynomials by iterated, reweighted least squares, which tends to the least maximum error."""

from collections.abc import Sequence

import mpmath as mp

Coefficients = tuple[float, ...]


def fit_ratio(
    xs: Sequence[mp.mpf],
    targets: Sequence[mp.mpf],
    effects: Sequence[mp.mpf],
    degrees: tuple[int, int],
    denominators: Sequence[mp.mpf],
    rounds: int = 25,
) -> tuple[Coefficients, Coefficients, float]:
    """P and Q, highest power first, for which P / Q is near `targets` at `xs`, and the largest error that is left.

    The error at each point counts `effects` times. `denominators` is a first guess at the values of Q.
    """
    above, below = degrees
    emphasis = [mp.mpf(1)] * len(xs)
    for _ in range(rounds):
        weights = [mp.sqrt(w) * e / q for w, e, q in zip(emphasis, effects, denominators, strict=True)]
        rows = [
            [w * x**k for k in range(above + 1)] + [-w * y * x**k for k in range(1, below + 1)]
            for x, y, w in zip(xs, targets, weights, strict=True)
        ]
        solution = list(mp.lu_solve(rows, [w * y for w, y in zip(weights, targets, strict=True)]))
        p, q = solution[above::-1], [*solution[:above:-1], 1]
        denominators = [mp.polyval(q, x) for x in xs]
        errors = [
            abs((mp.polyval(p, x) / d - y) * e) for x, y, e, d in zip(xs, targets, effects, denominators, strict=True)
        ]
        emphasis = [w * error / max(errors) for w, error in zip(emphasis, errors, strict=True)]
    return tuple(map(float, p)), tuple(map(float, q)), float(max(errors))
