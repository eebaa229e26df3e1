"""Time `opwire.run` beside NumPy, PyTorch, JAX and TensorFlow, and print a Markdown table.

Contenders take turns in a shuffled order, so that a noisy machine slows them alike. Each result is checked
against float64 before it is timed.
"""

import argparse
import random
import statistics
import time

import numpy as np
from workloads import Call, Workload, single_ops

LIBRARIES = ("NumPy", "PyTorch", "JAX", "TensorFlow")
SETTLE = 0.02  # seconds for the last contender's spinning threads to go to sleep


def error_of(name: str, call: Call, exact: np.ndarray) -> float:
    """The largest error, relative to max(1, |exact|)."""
    error = float(np.max(np.abs(np.asarray(call()) - exact) / np.maximum(1, np.abs(exact))))
    if not error < 1e-3:
        raise SystemExit(f"{name} is wrong by {error}")
    return error


def median_milliseconds(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name in random.sample(list(calls), len(calls)):
            time.sleep(SETTLE)
            calls[name]()  # wakes its threads and warms its caches, as in a loop of calls
            start = time.perf_counter()
            calls[name]()
            samples[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(times) for name, times in samples.items()}


def report(workload: Workload, rounds: int) -> float:
    """Print the workload's row, and return our speed as a multiple of the fastest peer's."""
    calls, exact = {"opwire": workload.ours, **workload.peers}, workload.exact()
    errors = {name: error_of(name, call, exact) for name, call in calls.items()}
    times = median_milliseconds(calls, rounds)
    best = [min(t for name, t in times.items() if name.startswith(library)) for library in LIBRARIES]
    ratio = min(best) / times["opwire"]
    cells = [workload.name, *(f"{t:.1f}" for t in (times["opwire"], *best)), f"{ratio:.2f}x"]
    print("|", " | ".join(cells), f"| {errors['opwire']:.0e} | {errors['TensorFlow: eager']:.0e} |", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    options = parser.parse_args()
    columns = [
        "workload (ms)",
        "opwire",
        *LIBRARIES,
        "against the fastest",
        "our error",
        "TensorFlow's error",
    ]
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")
    ratios = [report(make(), options.rounds) for make in single_ops() if options.only in make.args[0]]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
