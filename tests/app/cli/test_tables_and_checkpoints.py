"""Embedding tables in `opwire ls` and `rm`, and `opwire backup --prefix`, `restore` and `check`."""

import json
import shutil
from pathlib import Path

import pytest

from tests.app.cli.running import Refused, files


@pytest.fixture
def table(client, name):
    table = client.create_table(name, 2)
    table.upsert([5, 6, 7], [[1, 2]] * 3)
    return table


def test_ls_and_rm(command, table, name):
    (line,) = (line.split() for line in command("ls").splitlines() if name in line)
    assert (line[:4], line[-1]) == (["table", name, "float32[3,", "2]"], "sgd")
    assert [entry["size"] for entry in json.loads(command("ls", "--json"))["tables"] if entry["name"] == name] == [3]
    with pytest.raises(Refused, match="is a table, not a stored tensor; add --table"):
        command("rm", name)
    with pytest.raises(Refused, match="not both"):
        command("rm", name, "--table", "--graph")
    with pytest.raises(Refused, match="absent"):
        command("rm", "absent", name, "--table")
    assert name not in command("ls")


@pytest.mark.parametrize("source", ["--url", "--store"])
def test_a_checkpoint_of_one_prefix(command, server, client, table, name, source):
    bias, where = client.put(f"{name}.bias", [1]), server.url if source == "--url" else str(server.store)
    assert command("backup", "copy", "--prefix", name, source, where) == "copy: 1 tensor(s), 0 graph(s), 1 table(s)\n"
    assert "no damage in 2 " in command("check", "copy")
    table.remove([5])
    client.put(bias, [2])
    assert command("restore", "copy", "--prefix", bias.name) == "restored 1 tensor(s), 0 graph(s)\n"
    assert (client.get(bias).tolist(), table.size()) == ([1], 2)
    assert command("restore", "copy") == "restored 1 tensor(s), 0 graph(s), 1 table(s)\n"
    assert table.size() == 3


def test_a_changed_number_is_named_and_not_restored(command, table, name):
    command("backup", "copy", "--prefix", name)
    path = Path("copy", "tables", f"{name}.rows.safetensors")
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    table.remove([5])
    with pytest.raises(Refused, match="1 fault") as caught:
        command("check", "copy")
    assert path.name in caught.value.args[1]
    with pytest.raises(Refused, match=path.name):
        command("restore", "copy")
    assert table.size() == 2


def test_neither_a_part_of_a_backup_nor_its_tar_is_taken_for_one(command, table, name):
    command("backup", "copy", "--prefix", name)
    shutil.make_archive("copy", "tar", "copy")
    for verb in "check", "restore":
        for path, message in ("copy/tables", "only a part"), ("copy.tar", "unpack"):
            with pytest.raises(Refused, match=message):
                command(verb, path)


def test_run_reads_a_table(command, table, name):
    assert json.loads(command("run", "table_lookup", json.dumps({"ref": f"tables/{name}"}), "5"))["data"] == [1, 2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "absent"], "absent"),
        (["restore", "absent"], "absent"),
        (["restore", "."], "backup"),
        (["backup", "copy", "--prefix", "no such&prefix=/.."], "no such&prefix=/.."),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(command, words, message):
    with pytest.raises(Refused, match=message):
        command(*words)
    assert files() == []
