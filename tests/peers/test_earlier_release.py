"""This SDK and command with a server of the last release, which has no tables and does not honour keys."""

import os
import subprocess
from pathlib import Path

import pytest

import opwire as ow
from tests.client.proxy import lossy_proxy
from tests.support.servers import COMMAND, Server, environment

RELEASE = "3a6930a"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    tree, roots = tmp_path_factory.mktemp(RELEASE), ["app", "client", "ops"]
    archived = subprocess.run(["git", "archive", RELEASE, *roots], cwd=Path(__file__).parents[2], capture_output=True)
    if archived.returncode:
        pytest.skip(f"this checkout does not have the commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", tree], input=archived.stdout, check=True)
    with Server(until="live", PYTHONPATH=os.pathsep.join(str(tree / root) for root in roots)) as server:
        assert server.http.get("/tables").status_code == 404
        yield server


def test_what_it_had_still_works(old, server, tmp_path):
    with ow.Client(old.url, backend="numpy") as client:
        counts, ids = client.put("released.counts", [1, 2]), ow.Placeholder("ids", "int64", [None])
        client.run(ow.ScatterAdd(counts, [0], [10]), into=counts)
        client.put_graph("released.rows", {"rows": ow.Gather(counts, ids)})
        assert client.run_graph("released.rows", {"ids": [0]})["rows"].tolist() == [11]
        assert client.infer(-counts) == [counts.spec]
        listed = subprocess.check_output([COMMAND, "ls"], env=environment(OPWIRE_URL=old.url), text=True)
        assert [line.split()[0] for line in listed.splitlines()] == ["tensor", "graph"]
        contents = client.backup(tmp_path)
        with pytest.raises(ow.InvalidArgument, match="too old"):
            client.backup(tmp_path / "part", prefix="released.c")
        with pytest.raises(ow.NotFound):
            client.create_table("items", 2)
        client.delete_graph("released.rows")
        client.delete(counts)
    with ow.Client(server.url) as client:
        assert client.restore(tmp_path) == contents
        assert client.run_graph("released.rows", {"ids": [0, 1]})["rows"].tolist() == [11, 2]


def test_it_gets_a_read_again_but_never_a_write(old):
    with (
        lossy_proxy(old.port, lambda number: number % 2 == 0) as proxy,
        ow.Client(proxy.url, backend="numpy") as client,
    ):
        count = client.put("count", [0])
        with pytest.raises(ow.ConnectionFailed, match="may or may not"):
            client.run(count + 1, into=count)
        client.put_graph("count", {"count": count + 1}, into=count)
        with pytest.raises(ow.ConnectionFailed, match="may or may not"):
            client.run_graph("count")
        assert client.get(count).tolist() == [2]
        assert len(proxy.requests) == 7
