"""Print the constants of `opwire_ops.kernels.elementary`: python -m tools.fit_elementary"""

from collections.abc import Callable

import mpmath as mp

from tools.rational import Coefficients, fit_ratio

mp.mp.dps = 60
POINTS = 60


def fit(
    function: Callable[[mp.mpf], mp.mpf], low: float, high: float, degrees: tuple[int, int]
) -> tuple[Coefficients, Coefficients, float]:
    """P and Q, and the largest relative error of P / Q from `low` to `high`."""
    xs = [low + (high - low) * mp.sin(mp.pi / 2 * (k + 0.5) / POINTS) ** 2 for k in range(POINTS)]
    targets = [function(x) for x in xs]
    return fit_ratio(xs, targets, [1 / y for y in targets], degrees, [1] * POINTS)


if __name__ == "__main__":
    p, _, error = fit(lambda r: (mp.expm1(r) - r) / r**2, -mp.ln2 / 2, mp.ln2 / 2, (9, 0))
    print(f"# relative error {error:.1e}\n_EXP = {p}")
    p, q, error = fit(lambda square: mp.erf(mp.sqrt(square)) / mp.sqrt(square), 0, 16, (10, 10))
    print(f"# relative error {error:.1e}\n_ERF_P = {p}\n_ERF_Q = {q}")
