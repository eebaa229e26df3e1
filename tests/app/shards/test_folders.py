"""A shard starts only on its own data."""

import shutil

import pytest

import opwire
from opwire_ops.store.store import Store
from tests.support.shards import LocalShards


@pytest.fixture(scope="module")
def _used(tmp_path_factory):
    with (
        LocalShards(folder := tmp_path_factory.mktemp("used"), 3).serving() as shards,
        opwire.Client(shards.url) as client,
    ):
        client.create_table("items", 1).upsert(range(30), [[1]] * 30)
    return folder


@pytest.fixture
def used(_used, tmp_path):
    return shutil.copytree(_used, tmp_path / "copy")


def test_the_stamp_is_format_1(used):
    assert (used / "shard-2/.opwire/shard.json").read_text() == '{"shard":2,"shards":3,"format":1}'


@pytest.mark.parametrize("count", [2, 4])
def test_another_count_is_refused(used, count):
    with pytest.raises(opwire.InvalidArgument, match=f"one of 3 shards, but the config lists {count}"):
        LocalShards(used, count)


def test_swapped_folders_are_refused(used):
    for old, new in ("shard-1", "aside"), ("shard-2", "shard-1"), ("aside", "shard-2"):
        (used / old).rename(used / new)
    with pytest.raises(opwire.InvalidArgument, match="of shard 1 holds the data of shard 2"):
        LocalShards(used, 3)


def test_one_folder_cannot_be_two_shards(tmp_path):
    (tmp_path / "shard-0").mkdir()
    (tmp_path / "shard-1").symlink_to("shard-0")
    with pytest.raises(opwire.InvalidArgument, match="of shard 1 holds the data of shard 0"):
        LocalShards(tmp_path, 2)


def test_a_volume_that_is_not_mounted_is_refused(used):
    shards = LocalShards(used, 3)
    shutil.rmtree(used / "shard-1")
    with pytest.raises(opwire.InvalidArgument, match="of shard 1 is not a folder on this node"):
        shards.restart(1)
    with pytest.raises(opwire.InvalidArgument, match="shard 1 is empty, but other shards hold tables"):
        LocalShards(used, 3)


def test_a_shard_that_restarts_on_an_empty_folder_serves_nothing(used):
    with LocalShards(used, 3).serving() as shards, opwire.Client(shards.url, timeout=0.9) as client:
        items = client.table("items")
        shutil.rmtree(used / "shard-1")
        (used / "shard-1").mkdir()
        shards.restart(1)
        with pytest.raises(opwire.Overloaded, match=r"shard 1 of 3: .* is its volume mounted"):
            items.lookup(range(30))


def test_one_servers_store_is_refused(tmp_path):
    with Store(tmp_path / "shard-0") as store:
        (store.root / "w.safetensors").touch()
    with pytest.raises(opwire.InvalidArgument, match="holds one server's store"):
        LocalShards(tmp_path, 1)


@pytest.mark.parametrize(("text", "words"), [("{", "damaged"), ('{"shard":0,"shards":3,"format":2}', "later opwire")])
def test_a_stamp_that_cannot_be_read_is_refused(used, text, words):
    (used / "shard-0/.opwire/shard.json").write_text(text)
    with pytest.raises(opwire.InvalidArgument, match=words):
        LocalShards(used, 3)
