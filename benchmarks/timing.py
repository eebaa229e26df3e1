"""Timing contenders in turns, so that a noisy machine slows them alike, and printing Markdown tables."""

import random
import statistics
import time
from collections.abc import Callable, Mapping

SETTLE = 0.02  # seconds for the last contender's spinning threads to go to sleep


def median_milliseconds(
    calls: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1, settle: float = SETTLE
) -> dict[str, float]:
    """Each call's median time. In every round each gets one untimed go, as in a loop, and then `repeats` timed ones."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name in random.sample(list(calls), len(calls)):
            time.sleep(settle)
            calls[name]()
            for _ in range(repeats):
                start = time.perf_counter()
                calls[name]()
                samples[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(times) for name, times in samples.items()}


def print_heading(*columns: str) -> None:
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
