"""Time `opwire.run` beside PyTorch, JAX, TensorFlow and FBGEMM, and print Markdown tables.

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
from benchmarks.contest import COPY, OURS, Outcome, contest, copying
from benchmarks.timing import median_milliseconds, print_heading, print_row
from benchmarks.workloads import DIGAMMA, FLOAT64, NEGATIVE, SUMMED_BAGS, TENTH, WORKLOADS, Variant, Workload
from opwire_ops.kernels import threads

Peers = Mapping[str, ModuleType]

TABLES = ("workloads", "tenth", "pooling", "digamma", "variants", "scaling")
VARIANTS = list(dict.fromkeys(each.name for workload in WORKLOADS for each in workload.variants()))
SCALES = ((1, 10), (3, 30))  # at 3 times its size, every workload is past a 32 MiB cache
SAMPLE = 2000  # of digamma's inputs, twice over, that mpmath computes


def headline(
    workloads: Sequence[Workload], variant: Variant, peers: Peers, rounds: int
) -> dict[str, tuple[float, str]]:
    """Prints the table, and returns each workload's speed with the peer that it is against."""
    columns = [OURS, *libraries.MODULES, COPY]
    print_heading(f"workload, {variant.name} (ms)", *columns, "against the fastest")
    speeds = {}
    for workload in workloads:
        outcome = contest(workload.make(variant), peers, rounds, every_peer=True)
        speeds[workload.name] = outcome.speed, outcome.rival
        print_row(workload.name, *_times(outcome, columns), f"{outcome.speed:.2f}x")
    ratios = [ratio for ratio, _ in speeds.values()]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x")
    return speeds


def pooling(workloads: Sequence[Workload], peers: Peers, rounds: int) -> None:
    columns = [OURS, *libraries.POOLERS]
    print_heading("200k ids x 64 into 10k bags (ms)", *columns, *(f"against {peer}" for peer in peers))
    for workload in workloads:
        outcome = contest(workload.make(Variant()), peers, rounds, every_peer=True)
        speeds = (f"{outcome.milliseconds[peer] / outcome.milliseconds[OURS]:.2f}x" for peer in peers)
        print_row(workload.name, *_times(outcome, columns), *speeds)


def _times(outcome: Outcome, columns: Sequence[str]) -> list[str]:
    return [f"{outcome.milliseconds[name]:.2f}" if name in outcome.milliseconds else "missing" for name in columns]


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


def _peers(modules: Mapping[str, str]) -> Peers:
    if not (peers := libraries.load(threads.count(), modules)):
        raise SystemExit("there is no peer to compare with: pip install '.[bench]'")
    return peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--rounds", type=int, default=15, help="variants and scaling get a third as many")
    parser.add_argument("--chart", type=Path, help="draw the workloads table in this SVG file")
    options = parser.parse_args()
    chosen, pools = ([each for each in listed if options.only in each.name] for listed in (WORKLOADS, SUMMED_BAGS))
    if not (chosen or pools):
        parser.error(f"no workload has {options.only!r} in its name")
    print(f"{threads.count()} thread(s) for each contender")
    if "pooling" in options.tables and pools:
        pooling(pools, _peers(libraries.POOLERS), options.rounds)
    if not chosen:
        return
    peers = _peers(libraries.MODULES) if set(options.tables) - {"pooling", "scaling"} else {}
    fewer = -(-options.rounds // 3)
    if "workloads" in options.tables:
        speeds = headline(chosen, Variant(), peers, options.rounds)
        if options.chart:
            from benchmarks.chart import draw

            draw(speeds, options.chart)
    if "tenth" in options.tables:
        headline(chosen, TENTH, peers, options.rounds)
    if "digamma" in options.tables and DIGAMMA in chosen:
        digamma(peers, options.rounds)
    if "variants" in options.tables:
        variants(chosen, options.variants, peers, fewer)
    if "scaling" in options.tables:
        scaling(chosen, fewer)


if __name__ == "__main__":
    main()
