"""What a key reads as before it is first written. That row depends on the seed and the key, and on nothing else."""

from dataclasses import dataclass
from typing import Any

from opwire_ops.reference.initial_rows import Distribution, Sampling
from opwire_ops.tables.choices import Choice, number, whole_number

_MAX_SEED = 2**63 - 1


class Initializer(Choice):
    """The base of `Zeros`, `Normal` and `Uniform`."""

    @classmethod
    def _alternatives(cls) -> list[type["Initializer"]]:
        return [Zeros, Normal, Uniform]

    def _sampling(self) -> Sampling:
        raise NotImplementedError


@dataclass(frozen=True)
class Zeros(Initializer):
    """Rows that start as zeros."""

    name = "zeros"

    def _sampling(self) -> Sampling:
        return Sampling(Distribution.UNIFORM, 0.0, 0.0, 0)


@dataclass(frozen=True, kw_only=True)
class Normal(Initializer):
    """Rows that start as normally distributed values.

    Args:
        mean: The values' mean.
        std: Their standard deviation.
        seed: Tables with the same seed give a key the same row.

    Raises:
        InvalidArgument: A number is not finite, or `std` or `seed` is negative.
    """

    name = "normal"

    mean: float = 0.0
    std: float = 1.0
    seed: int = 0

    def _checked(self) -> dict[str, Any]:
        return {
            "mean": number("mean", self.mean),
            "std": number("std", self.std, 0),
            "seed": whole_number("seed", self.seed, 0, _MAX_SEED),
        }

    def _sampling(self) -> Sampling:
        return Sampling(Distribution.NORMAL, self.mean, self.std, self.seed)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Rows that start as evenly distributed values.

    Args:
        low: The values' lower bound.
        high: Their upper bound.
        seed: Tables with the same seed give a key the same row.

    Raises:
        InvalidArgument: A bound is not finite, `high` is less than `low`, or `seed` is negative.
    """

    name = "uniform"

    low: float = 0.0
    high: float = 1.0
    seed: int = 0

    def _checked(self) -> dict[str, Any]:
        low = number("low", self.low)
        return {
            "low": low,
            "high": number("high", self.high, low),
            "seed": whole_number("seed", self.seed, 0, _MAX_SEED),
        }

    def _sampling(self) -> Sampling:
        return Sampling(Distribution.UNIFORM, self.low, self.high - self.low, self.seed)
