"""A table is a dict from keys to rows, through growth, removal, eviction, backup, restore and restart."""

import time
from itertools import count

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import opwire as ow
from tests.support.servers import Server

DIM, LEARNING_RATE, MAX_RESTARTS, GAP_SECONDS = 3, 0.5, 2, 0.05
EDGES = [0, 1, -1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1, 2**32]
KEY = st.sampled_from(EDGES) | st.integers(-8, 8).map(lambda n: n * 2**40) | st.integers(-(2**63), 2**64 - 1)
RUN = st.builds(
    lambda first, length, stride: [n * stride for n in range(first, first + length)],
    st.integers(-100, 100),
    st.integers(0, 600),
    st.sampled_from([1, 2**40]),
)
KEYS = st.lists(KEY, max_size=8) | RUN


def signed(key):
    return (key + 2**63) % 2**64 - 2**63


@pytest.mark.slow
def test_a_table_is_a_dict(tmp_path):
    numbers, restarts = count(), count()

    class Machine(RuleBasedStateMachine):
        """The dict holds each key's row and Adagrad's sums, so a step shows any state that was lost or left over."""

        def __init__(self):
            super().__init__()
            self.rng, self.name = np.random.default_rng(0), f"table-{next(numbers)}."
            options = {"dtype": "float64", "init": ow.Normal(seed=1), "optimizer": ow.Adagrad(LEARNING_RATE)}
            self.table = client.create_table(self.name, DIM, **options)
            self.unwritten = client.create_table("unwritten", DIM, exist_ok=True, **options)
            self.entries, self.checkpoint = {}, None

        def entries_of(self, keys):
            initial = zip(map(signed, keys), self.unwritten.lookup(keys), strict=True)
            return [self.entries.get(key, (row, np.zeros(DIM))) for key, row in initial]

        @rule(keys=KEYS)
        def upsert(self, keys):
            rows, before = self.rng.normal(size=(len(keys), DIM)), len(self.entries)
            for key, row, (_, sums) in zip(keys, rows, self.entries_of(keys), strict=True):
                self.entries[signed(key)] = row, sums
            assert self.table.upsert(keys, rows) == len(self.entries) - before

        @rule(keys=KEYS)
        def step(self, keys):
            grads, totals, before = self.rng.normal(size=(len(keys), DIM)), {}, len(self.entries)
            for key, grad in zip(map(signed, keys), grads, strict=True):
                totals[key] = totals.get(key, 0) + grad
            for (key, grad), (row, sums) in zip(totals.items(), self.entries_of(list(totals)), strict=True):
                sums = sums + grad**2
                self.entries[key] = row - LEARNING_RATE * grad / (np.sqrt(sums) + 1e-10), sums
            as_uint64 = np.array([key % 2**64 for key in keys], np.uint64)
            assert self.table.step(as_uint64, grads) == len(self.entries) - before

        @rule(keys=KEYS, every=st.sampled_from([1, 2, 7, 10**6]))
        def remove(self, keys, every):
            keys = keys + list(self.entries)[::every]
            assert self.table.remove(keys) == sum(self.entries.pop(signed(key), None) is not None for key in keys)

        @rule(keys=KEYS)
        def look_up(self, keys):
            assert self.table.contains(keys).tolist() == [signed(key) in self.entries for key in keys]
            expected = np.reshape([row for row, _ in self.entries_of(keys)], (-1, DIM))
            np.testing.assert_allclose(self.table.lookup(keys), expected, atol=1e-12)

        @rule(keys=KEYS)
        def evict_all_but(self, keys):
            assert self.table.evict(idle_seconds=3600) == 0
            cutoff = time.time()
            time.sleep(GAP_SECONDS)
            self.upsert(keys)
            asked = time.time()
            removed = self.table.evict(idle_seconds=asked - cutoff)
            kept = {signed(key): self.entries[signed(key)] for key in keys}
            if time.time() - asked > GAP_SECONDS and removed == len(self.entries):  # they grew idle on the way too
                kept = {}
            assert removed == len(self.entries) - len(kept)
            self.entries = kept

        @rule()
        def back_up(self):
            self.checkpoint = tmp_path / f"backup-{next(numbers)}", dict(self.entries)
            assert client.backup(self.checkpoint[0], prefix=self.name)["tables"] == [self.name]

        @precondition(lambda self: self.checkpoint)
        @rule()
        def restore(self):
            client.restore(self.checkpoint[0])
            self.entries = dict(self.checkpoint[1])

        @rule()
        def restart(self):
            if len(self.entries) > 100 and next(restarts) < MAX_RESTARTS:  # each takes seconds
                server.kill()
                server.start()

        @invariant()
        def holds_the_same(self):
            keys, rows = self.table.export()
            assert (keys.tolist(), self.table.size()) == (sorted(self.entries), len(self.entries))
            expected = np.reshape([self.entries[key][0] for key in keys.tolist()], (-1, DIM))
            np.testing.assert_allclose(rows, expected, atol=1e-12)
            assert np.array_equal(self.table.lookup(keys), rows)

    with Server(until="live") as server, ow.Client(server.url) as client:
        machine, keys = Machine(), EDGES + [n * 2**40 for n in range(1, 300)]
        tour = [  # of every rule, whichever ones hypothesis then chooses
            (machine.step, keys),
            (machine.back_up,),
            (machine.evict_all_but, keys[::2]),
            (machine.restart,),
            (machine.step, keys[:99]),
            (machine.remove, [], 2),
            (machine.restore,),
            (machine.step, keys),
            (machine.look_up, [*keys, 5]),
        ]
        for action, *arguments in tour:
            action(*arguments)
            machine.holds_the_same()
        run_state_machine_as_test(Machine, settings=settings(max_examples=6, stateful_step_count=30))
