"""What a table's methods compile and allocate is known before they run."""

import tracemalloc

import numpy as np
import pytest

from opwire_ops.core import dtypes
from opwire_ops.kernels import jit
from opwire_ops.tables import compiling, writes
from opwire_ops.tables.optimizers import SGD, Adam, RowWiseAdagrad
from tests.support.tables import InMemory


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_argument_calls_for_a_kernel_that_was_not_compiled_ahead(dtype, monkeypatch, thread_count):
    thread_count(1)
    called, call = set(), jit.kernel.__call__

    def noting(kernel, *values):
        called.add((kernel, *(getattr(values[i], "dtype", None) for i in kernel._arrays)))
        return call(kernel, *values)

    def assert_covered(prepare, use):
        called.clear()
        prepare(np.ones(1, dtypes.NUMPY[dtype]))
        ahead = set(called)
        called.clear()
        use()
        assert set() < called <= ahead

    monkeypatch.setattr(jit.kernel, "__call__", noting)
    for dim, optimizer, given in (3, SGD(), "int8"), (6, RowWiseAdagrad(), "float16"), (64, Adam(), "float64"):
        table, keys = InMemory(dim, dtype=dtype, optimizer=optimizer), np.arange(9, dtype=np.uint8)
        values, offsets = np.ones((9, dim), given), np.int16([0, 4])
        for prepare, method, *arguments in [
            (compiling.writing, table.upsert, keys[:5], values[:5]),
            (compiling.looking_up, table.lookup, keys),
            (compiling.pooling, table.pool, keys, offsets, values[:, 0], "sqrt_n"),
            (compiling.writing, table.step, keys, values),
            (compiling.pooling, table.pool, keys, offsets, None, "max"),
            (compiling.searching, table.search, values, 3, "cosine", keys[:2]),
            (compiling.searching, table.search, values[0], 3, "l2"),
            (compiling.finding, table.remove, keys[:2]),
        ]:
            assert_covered(prepare, lambda: method(*arguments))  # noqa: B023


@pytest.mark.parametrize(("dim", "dtype", "optimizer"), [(1, "float32", SGD()), (32, "bfloat16", Adam())])
def test_a_write_keeps_to_the_memory_that_is_reserved_for_it(dim, dtype, optimizer):
    table, keys, grads = InMemory(dim, dtype=dtype, optimizer=optimizer), np.arange(30_000), np.ones((30_000, dim))
    table.step(keys[::30], grads[::30])
    before = table.table
    tracemalloc.start()
    writes.write(before, [table.a_step(keys, grads)], now=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= writes.scratch(table.definition, len(keys)) + before.lease.held
