"""What is compiled for a plan is all that it can need."""

import subprocess
import sys

import numpy as np
import pytest

import opwire as ow
from opwire_ops.runtime import warm_up
from opwire_ops.runtime.planning import Plan
from opwire_ops.runtime.results import graph_of
from tests.support.servers import environment

# In a process of its own, since it forgets what is compiled. It notes each variant of a kernel that is called.
PROGRAM = """
import sys, threading
import numpy as np
import opwire as ow
from opwire_ops.graph import registry
from opwire_ops.kernels import jit
from opwire_ops.runtime import warm_up
from opwire_ops.runtime.planning import Plan
from opwire_ops.runtime.results import graph_of
from tests.support.samples import data_dtypes, typed

dtype, called, call = sys.argv[1], set(), jit.kernel.__call__

def noting(kernel, *values):
    if threading.current_thread().name != "opwire-team":
        called.add((kernel._function.__name__, *(getattr(values[i], "dtype", None) for i in kernel._arrays)))
    return call(kernel, *values)

def variants_of(action):
    called.clear()
    action()
    return set(called)

jit.kernel.__call__ = noting
ops = [op for op in registry.all_ops() if "numba" in op.schema["backends"] and dtype in data_dtypes(op)]
samples = [typed(op(**example.fields), dtype, "int16") for op in ops for example in op.examples]
random = np.random.default_rng(0)
for count, height, width in (3, 2, 4), (9000, 9000, 16), (9, 2**20, 2), (9, 2**21, 1), (70_000, 5, 3):
    x, ids = np.ones((count, width), dtype), random.integers(height, size=count)
    samples += [ow.UnsortedSegmentMean(x, ids, height), ow.ScatterNd(ids[:, None], x, [height, width])]
    samples += [ow.UnsortedSegmentSum(ow.Gather(x, ids % count), np.sort(ids), height)]
    samples += [ow.UnsortedSegmentMean(ow.Gather(x, ids % count) * x[:, :1], ids, height)]
prepared = {}
for sample in samples:
    warm_up._compiled.clear()
    ahead = set()
    for kernels in warm_up.kernels_for(Plan(graph_of(sample))):
        if kernels not in prepared:
            prepared[kernels] = variants_of(lambda: warm_up.compile_kernels(kernels))
        ahead |= prepared[kernels]
    assert variants_of(lambda: ow.run(sample)) <= ahead, (sample, called - ahead)
print(len(samples))
"""


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_no_op_calls_a_kernel_that_was_not_compiled_for_its_plan(dtype):
    run = subprocess.run([sys.executable, "-c", PROGRAM, dtype], env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout) > 50


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_warm_up_compiles_the_core_ops(dtype, monkeypatch):
    monkeypatch.setattr(warm_up, "_compiled", set())
    x, ids = np.ones(1, dtype), np.zeros((1, 1), np.int32)
    core = [ow.GatherNd(x, ids), ow.ScatterNd(ids, x, [1]), ow.UnsortedSegmentSqrtN(x, [0], 1)]
    needed = warm_up.kernels_for(Plan(graph_of([*core, ow.MergeAddOp(x, x), ow.Digamma(x)])))
    assert warm_up.uncompiled(needed)
    warm_up.warm_up()
    assert not warm_up.uncompiled(needed)
