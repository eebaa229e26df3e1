"""Time dense ops on 4M float32 beside PyTorch, and print Markdown tables.

Run from the repository's root: python -m benchmarks.dense
"""

import argparse
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import opwire as ow
from benchmarks.timing import median_milliseconds, print_heading, print_row
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads

HEIGHT, WIDTH = 6250, 640
TABLES = ("main", "more", "scaling")
REPEATS = 3


class Job(NamedTuple):
    """A function of the matrices `x` and `y` and the vector `v`, in each library. PyTorch works in place if it can."""

    ours: Callable[..., Any]
    theirs: Callable[..., torch.Tensor]


MAIN = {
    "softmax": Job(lambda x, y, v: ow.Softmax(x), lambda x, y, v: x.softmax(-1)),
    "layer_norm": Job(
        lambda x, y, v: ow.LayerNorm(x, v, v), lambda x, y, v: functional.layer_norm(x, [WIDTH], v, v, eps=0)
    ),
    "tanh": Job(lambda x, y, v: ow.Tanh(x), lambda x, y, v: x.tanh()),
    "reduce_sum": Job(lambda x, y, v: ow.ReduceSum(x, -1), lambda x, y, v: x.sum(-1)),
    "argmax": Job(lambda x, y, v: ow.ArgMax(x, -1), lambda x, y, v: x.argmax(-1)),
    "top_k, 10": Job(lambda x, y, v: ow.TopK(x, 10)[0], lambda x, y, v: x.topk(10).values),
    "relu(x * y + v) / 2 - x": Job(
        lambda x, y, v: ow.Relu(ow.Multiply(x, y) + v) / 2 - x, lambda x, y, v: (x * y).add_(v).relu_().div_(2).sub_(x)
    ),
}
MORE = {
    "exp": Job(lambda x, y, v: ow.Exp(x), lambda x, y, v: x.exp()),
    "sigmoid": Job(lambda x, y, v: ow.Sigmoid(x), lambda x, y, v: x.sigmoid()),
    "erf": Job(lambda x, y, v: ow.Erf(x), lambda x, y, v: x.erf()),
    "swish": Job(lambda x, y, v: ow.Swish(x), lambda x, y, v: functional.silu(x)),
    "sin": Job(lambda x, y, v: ow.Sin(x), lambda x, y, v: x.sin()),
    "x + y": Job(lambda x, y, v: ow.Add(x, y), lambda x, y, v: x + y),
    "log(x * x + exp(y))": Job(
        lambda x, y, v: ow.Log(ow.Square(x) + ow.Exp(y)), lambda x, y, v: y.exp().addcmul_(x, x).log_()
    ),
    "log_softmax": Job(lambda x, y, v: ow.LogSoftmax(x), lambda x, y, v: x.log_softmax(-1)),
    "softmax, axis 0": Job(lambda x, y, v: ow.Softmax(x, 0), lambda x, y, v: x.softmax(0)),
    "reduce_sum, axis 0": Job(lambda x, y, v: ow.ReduceSum(x, 0), lambda x, y, v: x.sum(0)),
    "reduce_mean, of all": Job(lambda x, y, v: ow.ReduceMean(x), lambda x, y, v: x.mean()),
    "reduce_max": Job(lambda x, y, v: ow.ReduceMax(x, -1), lambda x, y, v: x.amax(-1)),
    "reduce_norm2": Job(lambda x, y, v: ow.ReduceNorm2(x, -1), lambda x, y, v: torch.linalg.vector_norm(x, dim=-1)),
    "argmin, axis 0": Job(lambda x, y, v: ow.ArgMin(x, 0), lambda x, y, v: x.argmin(0)),
    "top_k, 100": Job(lambda x, y, v: ow.TopK(x, 100)[0], lambda x, y, v: x.topk(100).values),
}


def inputs(height: int) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in ((height, WIDTH), (height, WIDTH), WIDTH)]


def run(job: Job, arrays: list[Array]) -> Array:
    return np.asarray(ow.run(job.ours(*arrays)))


def compare(jobs: Mapping[str, Job], rounds: int, height: int = HEIGHT) -> None:
    """Both libraries read the same memory. Each result is first checked against PyTorch's in float64."""
    print_heading("ms", "opwire", "PyTorch", "against PyTorch")
    arrays, speeds = inputs(height), []
    tensors = list(map(torch.from_numpy, arrays))
    for name, job in jobs.items():
        calls = {"opwire": partial(run, job, arrays), "PyTorch": partial(job.theirs, *tensors)}
        exact = job.theirs(*(tensor.double() for tensor in tensors)).numpy()
        if not np.allclose(calls["opwire"](), exact, rtol=1e-5, atol=1e-6):
            raise SystemExit(f"opwire is wrong for {name}")
        times = median_milliseconds(calls, rounds, REPEATS)
        speeds.append(times["PyTorch"] / times["opwire"])
        print_row(name, *(f"{time:.2f}" for time in times.values()), f"{speeds[-1]:.2f}x")
    print(f"\nGeometric mean {statistics.geometric_mean(speeds):.2f}x, lowest {min(speeds):.2f}x")


def scaling(jobs: Mapping[str, Job], rounds: int) -> None:
    """A copy shows what the machine adds, as data outgrows its caches and results need new pages."""
    print_heading("time for ten times the input", "from 0.4M to 4M", "from 4M to 40M", "from 12M to 120M")
    sized = {scale: inputs(int(HEIGHT * scale)) for scale in (0.1, 1, 10, 3, 30)}
    for name, call in {**{name: partial(run, job) for name, job in jobs.items()}, "a copy": _copy}.items():
        times = median_milliseconds({str(scale): partial(call, arrays) for scale, arrays in sized.items()}, rounds)
        steps = ("0.1", "1"), ("1", "10"), ("3", "30")
        print_row(name, *(f"{times[high] / times[low]:.1f}x" for low, high in steps))


def _copy(arrays: list[Array]) -> Array:
    return arrays[0].copy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--rounds", type=int, default=15, help="scaling gets a third as many")
    options = parser.parse_args()
    torch.set_num_threads(threads.count())
    print(f"PyTorch {torch.__version__}, {threads.count()} thread(s) for each contender")
    if "main" in options.tables:
        compare(MAIN, options.rounds)
    if "more" in options.tables:
        compare(MORE, options.rounds)
    if "scaling" in options.tables:
        scaling(MAIN, -(-options.rounds // 3))


if __name__ == "__main__":
    main()
