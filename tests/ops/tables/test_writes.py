"""A table's rows and index, held to a dict."""

import numpy as np
import pytest

from opwire_ops.core.errors import InvalidArgument
from opwire_ops.reference import key_index
from opwire_ops.reference.patches import Patched
from opwire_ops.tables import parts
from opwire_ops.tables.initializers import Zeros
from opwire_ops.tables.optimizers import SGD, Adagrad, Adam, RowWiseAdagrad
from opwire_ops.tables.parts import check_parts
from tests.support.tables import BACKENDS, InMemory

AWKWARD_KEYS = np.array([0, -1, 1, 2**63 - 1, -(2**63), *(np.arange(1, 200) << 40)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_table_follows_a_dict_as_it_grows_and_shrinks(backend):
    rng = np.random.default_rng(0)
    universe = np.concatenate([AWKWARD_KEYS, rng.integers(-(2**63), 2**63, 4000)])
    table = InMemory(1, backend, init=Zeros(), optimizer=Adagrad(lr=1, initial_accumulator_value=1))
    model, sizes = {}, []  # each key's value, sum of squares and time
    for turn in range(120):
        table.now = turn
        keys = rng.choice(universe, rng.choice([0, 1, 30, 900]))
        numbers, new = rng.integers(1, 9, len(keys)), len(set(keys.tolist()) - model.keys())
        method = rng.choice(["upsert", "step", "remove"], p=[0.45, 0.45, 0.1] if turn % 60 < 35 else [0.1, 0.1, 0.8])
        if turn % 60 == 59:
            idle = [key for key, (_, _, time) in model.items() if time <= turn - 3]
            assert table.evict(3) == len([model.pop(key) for key in idle]) > 0
        elif method == "remove":
            assert table.remove(keys) == len([model.pop(key) for key in keys.tolist() if key in model])
        elif method == "upsert":
            assert table.upsert(keys, numbers[:, None]) == new
            for key, number in zip(keys.tolist(), numbers.tolist(), strict=True):
                model[key] = number, model.get(key, (0, 1))[1], turn
        else:
            assert table.step(keys, numbers[:, None]) == new
            for key in set(keys.tolist()):
                (value, squares, _), gradient = model.get(key, (0, 1, 0)), int(numbers[keys == key].sum())
                model[key] = value - gradient / (squares + gradient**2) ** 0.5, squares + gradient**2, turn
        check_parts(table.parts)
        assert table.contains(universe).tolist() == [key in model for key in universe.tolist()]
        expected = [model.get(key, [0])[0] for key in universe.tolist()]
        np.testing.assert_allclose(table.lookup(universe)[:, 0], expected, atol=1e-5)
        sizes.append(len(model))
    assert max(sizes) > 2000 > 4 * sizes[-1]


@pytest.mark.parametrize("optimizer", [SGD(), Adam()], ids=lambda each: each.name)
def test_the_parts_take_at_most_twice_the_rows_and_their_state(optimizer):
    table, record = InMemory(16, optimizer=optimizer), 64 * (3 if optimizer == Adam() else 1)
    batches = np.arange(24_000).reshape(-1, 600)
    for change, order in (lambda keys: table.upsert(keys, np.ones((600, 16))), batches), (table.remove, batches):
        for keys in order:
            change(keys)
            assert sum(part.nbytes for part in table.parts.values()) <= max(2 * record * len(table.table.keys), 2**18)


def test_small_writes_change_only_their_rows_and_removed_rows_are_reused():
    table = InMemory(2)
    table.upsert(np.arange(5000), np.ones((5000, 2)))
    shapes, rebuilds = {name: part.shape for name, part in table.parts.items()}, 0
    for first in range(0, 20_000, 100):
        table.remove(np.arange(first, first + 100))
        assert all(len(change.rows) <= 200 for change in table.changes.values())
        table.upsert(np.arange(first + 5000, first + 5100), np.ones((100, 2)))
        rebuilds += not isinstance(table.changes["index"], Patched)
    assert {name: part.shape for name, part in table.parts.items()} == shapes
    assert 1 <= rebuilds <= 8  # which clear the marks of removed keys


@pytest.mark.parametrize("shift", [0, 20, 32, 40, 48])
def test_regular_keys_are_as_near_their_homes_as_random_ones(shift):
    keys, table = np.arange(-15_000, 15_000) << shift, InMemory(1)
    table.upsert(keys, np.ones((len(keys), 1)))
    homes = key_index.homes_of(keys, table.table.counts.salt, len(table.parts["index"]))
    assert (table.table.find(keys)[1] - homes).mean() < 0.5  # Knuth's 0.4 for a load of 4/9


@pytest.mark.parametrize("backend", BACKENDS)
def test_keys_that_overrun_the_index_get_a_new_one(backend, monkeypatch):
    salts = iter([1, 1, 2])
    monkeypatch.setattr(parts.secrets, "randbits", lambda _: next(salts))
    table, candidates = InMemory(1, backend), np.arange(200_000)
    last_home = len(table.parts["index"]) - key_index.TAIL - 1
    keys = candidates[key_index.homes_of(candidates, 1, len(table.parts["index"])) == last_home][:100]
    table.upsert(keys[:65], keys[:65, None])
    assert table.table.counts.salt == 1
    table.upsert(keys[65:], keys[65:, None])
    assert table.table.counts.salt == 2
    assert table.lookup(keys)[:, 0].tolist() == keys.tolist()


@pytest.mark.parametrize(
    "optimizer", [SGD(0.1), Adagrad(0.1, 0.5), RowWiseAdagrad(0.1), Adam(0.1)], ids=lambda x: x.name
)
def test_writes_that_are_made_together_equal_the_same_ones_in_turn(optimizer):
    rng = np.random.default_rng(1)
    together, in_turn = InMemory(3, optimizer=optimizer), InMemory(3, optimizer=optimizer)
    for _ in range(2):
        requests = [
            make(rng.integers(40, size=count), rng.normal(size=(count, 3)))
            for make, count in [(together.a_step, 9), (together.a_step, 0), (together.an_upsert, 9)] * 2
        ]
        assert together.write(*requests) == [in_turn.write(each)[0] for each in requests]
    np.testing.assert_array_equal(together.lookup(range(40)), in_turn.lookup(range(40)))
    assert together.table.counts[:2] == in_turn.table.counts[:2]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("settings", lambda part: part[:-1], "definition cannot be read"),
        ("counts", lambda part: -part, "counts"),
        ("rows", lambda part: part[:5], "rows for only 5"),
        ("state", lambda part: part[:, :1], "state do not fit"),
        ("keys", lambda part: part + 1, "does not lead to the row of key"),
        ("index", lambda part: np.where(part, part, 99).astype(part.dtype), "does not agree"),
        ("index", lambda part: part[:3], "index is not"),
    ],
)
def test_damage_is_named(name, damage, cause):
    table = InMemory(2, optimizer=Adam())
    table.step(range(9), np.ones((9, 2)))
    with pytest.raises(InvalidArgument, match=f"damaged.*{cause}"):
        check_parts(table.parts | {name: damage(table.parts[name])})
