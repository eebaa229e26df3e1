"""Time `opwire.run` beside PyTorch, JAX and TensorFlow, and print Markdown tables.

Run from the repository's root: python -m benchmarks.kernels
"""

import argparse
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

import mpmath
import numpy as np

from benchmarks import libraries
from benchmarks.contest import COPY, OURS, contest, copying
from benchmarks.timing import median_milliseconds, print_heading, print_row
from benchmarks.workloads import DIGAMMA, FLOAT64, NEGATIVE, WORKLOADS, Variant, Workload
from opwire_ops.kernels import threads

Peers = Mapping[str, ModuleType]

TABLES = ("workloads", "digamma", "variants", "scaling")
VARIANTS = list(dict.fromkeys(each.name for workload in WORKLOADS for each in workload.variants()))
SCALES = ((1, 10), (3, 30))  # at 3 times its size, every workload is past a 32 MiB cache
SAMPLE = 2000  # of digamma's inputs, twice over, that mpmath computes


def headline(workloads: Sequence[Workload], peers: Peers, rounds: int, chart: Path | None) -> None:
    columns = [OURS, *libraries.MODULES, COPY]
    print_heading("workload (ms)", *columns, "against the fastest")
    speeds = {}
    for workload in workloads:
        outcome = contest(workload.make(Variant()), peers, rounds, every_peer=True)
        speeds[workload.name] = outcome.speed, outcome.rival
        times = (f"{outcome.milliseconds[name]:.1f}" if name in outcome.milliseconds else "missing" for name in columns)
        print_row(workload.name, *times, f"{outcome.speed:.2f}x")
    ratios = [ratio for ratio, _ in speeds.values()]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x")
    if chart:
        from benchmarks.chart import draw

        draw(speeds, chart)


def digamma(peers: Peers, rounds: int) -> None:
    """Errors are against mpmath, on the inputs nearest to a root and as many others."""
    columns = [OURS, *libraries.MODULES]
    print_heading("digamma (ms, and the largest error in ULP)", *columns, "against the fastest")
    for variant in Variant("float32"), NEGATIVE, FLOAT64:
        job = DIGAMMA.make(variant)
        outcome, (x,) = contest(job, peers, rounds, every_peer=True), job.arguments
        sample = np.r_[:SAMPLE, np.abs(job.exact()).argpartition(SAMPLE)[:SAMPLE]]
        cells = dict.fromkeys(columns, "missing")
        with mpmath.workdps(30):
            true = np.array([mpmath.digamma(value) for value in x[sample].tolist()])
            for name, result in outcome.results.items():
                ulps = np.abs(result[sample].astype(float) - true).astype(float) / np.spacing(abs(true).astype(x.dtype))
                cells[name] = f"{outcome.milliseconds[name]:.1f} ({ulps.max():,.{int(ulps.max() < 100)}f})"
        print_row(variant.name, *cells.values(), f"{outcome.speed:.2f}x")


def variants(workloads: Sequence[Workload], columns: Sequence[str], peers: Peers, rounds: int) -> None:
    print_heading("against the fastest (our ms)", *columns)
    for workload in workloads:
        cells = dict.fromkeys(columns, "")
        for variant in workload.variants():
            if variant.name in cells:
                outcome = contest(workload.make(variant), peers, rounds, every_peer=False)
                cell = f"{outcome.speed:.2f}x ({outcome.milliseconds[OURS]:.1f})"
                cells[variant.name] = cell if outcome.speed >= 1 else f"**{cell}**"
        print_row(workload.name, *cells.values())


def scaling(workloads: Sequence[Workload], rounds: int) -> None:
    print_heading("time for ten times the input (a copy's)", *(f"from {low}x to {high}x" for low, high in SCALES))
    for workload in workloads:
        print_row(workload.name, *(_growth(workload, low, high, rounds) for low, high in SCALES))


def _growth(workload: Workload, low: int, high: int, rounds: int) -> str:
    calls = {}
    for scale in low, high:
        job = workload.make(Variant(scale=scale))
        calls |= {f"{OURS} {scale}": job.run, f"{COPY} {scale}": copying(job, job.run())}
    times = median_milliseconds(calls, rounds)
    ours, copy = (times[f"{name} {high}"] / times[f"{name} {low}"] for name in (OURS, COPY))
    return f"{ours:.1f}x ({copy:.1f}x)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--rounds", type=int, default=15, help="variants and scaling get a third as many")
    parser.add_argument("--chart", type=Path, help="draw the first table in this SVG file")
    options = parser.parse_args()
    chosen, fewer = [workload for workload in WORKLOADS if options.only in workload.name], -(-options.rounds // 3)
    if not chosen:
        parser.error(f"no workload has {options.only!r} in its name")
    print(f"{threads.count()} thread(s) for each contender")
    needs_peers = set(options.tables) != {"scaling"}
    peers = libraries.load(threads.count()) if needs_peers else {}
    if needs_peers and not peers:
        raise SystemExit("there is no peer to compare with: pip install '.[bench]'")
    if "workloads" in options.tables:
        headline(chosen, peers, options.rounds, options.chart)
    if "digamma" in options.tables and DIGAMMA in chosen:
        digamma(peers, options.rounds)
    if "variants" in options.tables:
        variants(chosen, options.variants, peers, fewer)
    if "scaling" in options.tables:
        scaling(chosen, fewer)


if __name__ == "__main__":
    main()
