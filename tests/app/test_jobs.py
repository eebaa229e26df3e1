import contextlib
import gc
import math
import weakref

import msgpack
import numpy as np
import pytest

import opwire
from opwire_app.server.jobs import Job
from opwire_ops.memory import Budget, Lease
from opwire_ops.wire.requests import read_graph
from opwire_ops.wire.values import Allowance
from tests.support.servers import MSGPACK, packed

MANY = np.zeros(400_000, np.int32)


@pytest.mark.parametrize("ids", [[[0], [0]], [[0], []], packed(MANY), packed(MANY + 9), {"dtype": "?"}], ids=range(5))
def test_a_body_is_freed_without_the_cycle_collector(ids, thread_count):
    """Its lease ends with its request, so a reference cycle would let bodies pile up past the memory limit."""
    thread_count(3)
    request = {
        "inputs": {"table": packed(np.ones(3)), "ids": ids},
        "nodes": [{"name": "rows", "op": {"name": "gather"}, "inputs": ["table", "ids"]}],
        "grad": {"of": "rows", "wrt": ["table"]},
        "outputs": ["rows"],
    }

    def serve():
        body = np.frombuffer(msgpack.packb(request), np.uint8).copy()
        with contextlib.suppress(opwire.OpwireError):
            Job(read_graph, True, body.data, MSGPACK, MSGPACK, Allowance(2**20, Lease(Budget(2**30))), math.inf)()
        return weakref.ref(body)

    serve()  # a compile leaves cycles of Numba's own
    gc.disable()
    try:
        bodies = [serve() for _ in range(5)]
        assert not any(body() is not None for body in bodies)
    finally:
        gc.enable()
