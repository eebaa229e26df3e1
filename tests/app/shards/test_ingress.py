"""Three shards behind an ingress give what one server gives."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import opwire
from opwire import SGD, Adagrad, Adam, RowWiseAdagrad, Zeros
from opwire_app.shards.splitting import shards_of
from opwire_ops.core.errors import ConnectionFailed, StorageFull
from opwire_ops.store.check import check
from tests.support.servers import refusal
from tests.support.shards import LocalShards, assert_same_methods

KEYS = np.arange(30)
ONES = np.ones((30, 2))
STEP = {"keys": KEYS.tolist(), "grads": ONES.tolist()}


def keys_of(shard):
    return KEYS[shards_of(KEYS, 3) == shard]


def failing(shards, which, method=None, *, after=False, error=ConnectionFailed):
    """Has a shard fail at every call of a method, or else of any: `after` it has done the work, or before."""

    async def intercept(shard, called, answer):
        if shard != which or method not in (None, called):
            return await answer()
        if after:
            await answer()
        if error is ConnectionFailed:
            raise error("it does not answer")
        return error("it cannot")

    shards.intercept = intercept


@pytest.fixture
def http(shards):
    with httpx.Client(base_url=shards.url) as connected:
        yield connected


@pytest.fixture
def counter(ingress, name):
    """A table whose rows count the steps of `STEP`."""
    return ingress.create_table(name, 2, init=Zeros(), optimizer=SGD(1, maximize=True))


def test_keys_never_move_and_are_spread_evenly():
    def splitmix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    keys = [0, 1, 2, 12345, -1, -(2**63), 2**63 - 1]
    for count in 1, 3, 16, 300:
        assert shards_of(np.array(keys), count).tolist() == [splitmix(key % 2**64) % count for key in keys]
    for count, stride in (3, 1), (16, 1), (16, 2**32):
        np.testing.assert_allclose(np.bincount(shards_of(stride * np.arange(10**6), count)), 10**6 / count, rtol=0.05)


@pytest.mark.parametrize(
    ("dtype", "optimizer"), [("float32", Adam(0.1)), ("float16", RowWiseAdagrad(0.1, lr_decay=0.5))], ids=str
)
def test_every_method_gives_what_one_server_gives(ingress, client, name, dtype, optimizer):
    tables = [each.create_table(name, 5, dtype=dtype, optimizer=optimizer) for each in (ingress, client)]
    assert_same_methods(*tables, seed=0, rounds=4)
    ours, theirs = ([x | {"bytes": 0} for x in each.tables() if x["name"] == name] for each in (ingress, client))
    assert ours == theirs != []


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("step", {"keys": KEYS.tolist(), "grads": [[1, 2, 3]] * 30}),
        ("step", {"keys": KEYS.tolist(), "grads": [[1, 2]] * 29 + [[1, 1e300]]}),
        ("upsert", {"keys": KEYS.tolist(), "rows": [[1, 2]] * 29 + [[1e300, 1]]}),
        ("pool", {"keys": [1, 2], "offsets": [0, 3]}),
        ("search", {"queries": [1, 2, 3]}),
    ],
)
def test_bad_input_gets_one_servers_error_and_changes_no_shard(http, server, client, counter, method, body):
    client.create_table(counter.name, 2)
    ours, theirs = (each.post(f"/tables/{counter.name}/{method}", json=body) for each in (http, server.http))
    assert (ours.status_code, ours.json()) == (422, theirs.json())
    assert [http.get(f"/tables/{counter.name}").json()[count] for count in ("size", "steps")] == [0, 0]


@pytest.mark.parametrize(
    ("dtype", "optimizer", "row", "gradient"),
    [
        ("float16", SGD(1), 65504, -16),
        ("float16", Adam(20), 65504, -1),
        ("float32", Adagrad(), 0, 1e20),
        ("float32", Adagrad(eps=0), 0, 0),
    ],
    ids=str,
)
def test_a_step_that_overflows_on_one_shard_changes_none(ingress, name, dtype, optimizer, row, gradient):
    table = ingress.create_table(name, 1, dtype=dtype, optimizer=optimizer)
    table.upsert(7, [row])
    with pytest.raises(opwire.InvalidArgument, match="of key 7 non-finite"):
        table.step(KEYS, np.where(KEYS == 7, gradient, 1e-3)[:, None])
    assert table.size() == 1


def test_a_pool_sends_sums_and_not_rows(shards, ingress, name):
    table, before = ingress.create_table(name, 64), shards.received.total()
    table.pool(np.arange(4000).reshape(10, 400))
    assert 3 * 10 * 256 < shards.received.total() - before < 3 * (10 * 256 + 500)


def test_only_calls_that_need_a_shard_that_is_down_get_503(shards, http, counter):
    failing(shards, 1)
    for method, body in ("lookup", {"keys": keys_of(1).tolist()}), ("size", {}), ("step", STEP):
        response = http.post(f"/tables/{counter.name}/{method}", json=body)
        assert refusal(response) == (503, "overloaded")
        assert "shard 1 of 3" in response.text
    assert refusal(http.get("/health/ready")) == (503, "overloaded")
    assert counter.upsert(keys_of(2), ONES[keys_of(2)]) == len(keys_of(2))
    assert not counter.lookup(keys_of(0)).any()
    shards.intercept = None
    assert http.get("/health/ready").is_success


@pytest.mark.parametrize("fault", [{}, {"after": True}, {"error": StorageFull}], ids=["unsent", "unanswered", "full"])
def test_a_repeat_finishes_a_write_once_and_has_its_counts(shards, http, counter, fault):
    def step(body=STEP):
        return http.post(f"/tables/{counter.name}/step", json=body, headers={"idempotency-key": counter.name})

    failing(shards, 1, "step", **fault)
    assert refusal(step()) == (503, "unfinished")
    shards.intercept = None
    shards.restart(1)
    assert step().json() == step().json() == {"added": 30}
    assert step().headers["idempotent-replayed"] == "true"
    assert refusal(step(STEP | {"lr": 2})) == (422, "invalid_argument")
    np.testing.assert_array_equal(counter.lookup(KEYS), ONES)
    assert http.get(f"/tables/{counter.name}").json()["steps"] == 1
    http.delete(f"/tables/{counter.name}")
    assert step().json() == {"added": 30}


def test_an_unfinished_create_is_finished_by_its_repeat(shards, http, ingress, name):
    def create():
        return http.put(f"/tables/{name}", json={"dim": 2}, headers={"idempotency-key": name})

    failing(shards, 2, "create")
    assert refusal(create()) == (503, "unfinished")
    assert "is not on shard 2" in next(x for x in ingress.tables() if x["name"] == name)["error"]
    shards.intercept = None
    assert create().json() == create().json() == http.get(f"/tables/{name}").json()


def test_a_table_that_is_half_deleted_cannot_pass_for_a_whole_one(shards, http, ingress, counter):
    def delete(key):
        return http.delete(f"/tables/{counter.name}", headers={"idempotency-key": counter.name + key})

    counter.step(KEYS, ONES)
    failing(shards, 2, "_delete")
    assert refusal(delete("a")) == (503, "unfinished")
    shards.intercept = None
    with pytest.raises(opwire.NotFound, match="shard 1 of 3"):
        ingress.create_table(counter.name, 2, init=counter.init, optimizer=counter.optimizer, exist_ok=True)
    assert [delete(key).status_code for key in "aab"] == [204, 204, 404]
    assert ingress.create_table(counter.name, 3).size() == 0


def test_of_creates_that_race_one_wins_on_every_shard(http, name):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda dim: http.put(f"/tables/{name}", json={"dim": dim}), range(1, 5)))
    assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
    assert http.get(f"/tables/{name}").json() in [reply.json() for reply in replies]


def test_it_serves_only_tables(http, ingress):
    assert (http.get("/tensors").json(), http.get("/graphs").json()) == ({"tensors": []}, {"graphs": []})
    for call in lambda: ingress.put("w", ONES), lambda: ingress.run(opwire.Digamma(ONES)):
        with pytest.raises(opwire.NotFound, match="serves only tables"):
            call()
    subjects = {path.split("/")[1] for path in http.get("/openapi.json").json()["paths"]}
    assert subjects == {"tables", "backup", "restore", "health", "metrics"}


def test_the_read_token_writes_to_no_shard(tmp_path):
    with LocalShards(tmp_path, 2, token="write", read_token="read").serving() as shards:
        writer, reader = (opwire.Client(shards.url, token=token) for token in ("write", "read"))
        writer.create_table("items", 2)
        items = reader.table("items")
        reader.backup(tmp_path / "backup")
        for write in (
            lambda: items.step(KEYS, ONES),
            lambda: items.upsert(KEYS, ONES),
            lambda: items.remove(KEYS),
            lambda: items.evict(0),
            lambda: reader.restore(tmp_path / "backup"),
            lambda: reader.delete_table("items"),
        ):
            with pytest.raises(opwire.Forbidden):
                write()
        assert refusal(httpx.get(f"{shards.url}/tables")) == (401, "unauthorized")


def test_a_table_goes_from_shards_to_one_server_and_back(shards, ingress, client, name, tmp_path):
    """Its columns take several blocks. The steps at the end differ unless Adam's state and count came along."""
    random = np.random.default_rng(0)
    keys, grads = random.integers(-(2**63), 2**63, 7000), random.standard_normal((2, 7000, 256), np.float32)
    original = ingress.create_table(name, 256, optimizer=Adam(0.1))
    original.step(keys, grads[0])
    original.remove(keys[:100])
    ingress.create_table(f"{name}.empty", 1)
    ingress.backup(tmp_path / "three", prefix=name)
    report = check(tmp_path / "three")
    assert (report.checked, report.has_checksums, report.faults) == (2, True, [])
    client.restore(tmp_path / "three")
    client.put(f"{name}.dense", ONES)
    client.backup(tmp_path / "one", prefix=name)

    with LocalShards(tmp_path, 2).serving() as two, opwire.Client(two.url) as resharded:
        assert resharded.restore(tmp_path / "one") == {"tensors": [], "graphs": [], "tables": [name, f"{name}.empty"]}
        tables = [original, client.table(name), resharded.table(name)]
        assert [table.step(keys[:500], grads[1, :500]) for table in tables] == [100] * 3
        assert [table.evict(3600) for table in tables] == [0] * 3
        exports = [table.export() for table in tables]
    for export in exports[::2]:
        np.testing.assert_equal(export, exports[1])
    assert not any(check(folder).faults for folder in two.folders)
    assert not [path for folder in (two.scratch, *two.folders) for path in folder.glob(".opwire/staging/*")]


def test_a_restore_that_fails_before_its_commit_changes_no_shard(shards, ingress, counter, tmp_path):
    counter.step(KEYS, ONES)
    ingress.backup(tmp_path / "backup", prefix=counter.name)
    counter.step(KEYS, ONES)
    failing(shards, 2, "finish", error=StorageFull)
    with pytest.raises(opwire.StorageFull, match="shard 2 of 3"):
        ingress.restore(tmp_path / "backup")
    shards.intercept = None
    (rows,) = (tmp_path / "backup").glob("tables/*.rows.*")
    rows.write_bytes(rows.read_bytes()[:-1] + b"\0")
    with pytest.raises(opwire.InvalidArgument, match="checksum is wrong"):
        ingress.restore(tmp_path / "backup")
    np.testing.assert_array_equal(counter.lookup(KEYS), 2 * ONES)


def test_a_shard_closes_what_an_ingress_has_left_open(shards, counter, monkeypatch):
    def reserved():
        return shards.shards[0].service.budget.used

    counter.step(KEYS, ONES)
    failing(shards, 0, "release")
    counter.export()
    asyncio.run(shards.shards[0].check_health())
    assert reserved()
    monkeypatch.setattr("opwire_app.shards.shard.HOLD_SECONDS", 0)
    asyncio.run(shards.shards[0].check_health())
    assert not reserved()
