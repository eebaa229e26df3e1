"""`backup` and `restore` through both clients."""

import uuid

import httpx
import numpy as np
import pytest

import opwire as ow
from tests.client.proxy import lossy_proxy


def test_a_checkpoint_goes_there_and_back_though_replies_are_lost(connect, server, tmp_path):
    name, weights = uuid.uuid4().hex, np.arange(500_000.0)  # several chunks
    with lossy_proxy(server.port, lambda number: number % 2 == 0) as proxy, connect(proxy.url) as client:
        client.put_graph(name, {"y": -client.put(name, weights)})
        (table := client.create_table(name, 1)).upsert([3], [[4]])
        contents = {"tensors": [name], "graphs": [name], "tables": [name]}
        assert client.backup(str(tmp_path), prefix=name) == contents
        with pytest.raises(ow.InvalidArgument, match="not empty"):
            client.backup(tmp_path)
        client.delete_table(name)
        client.delete_graph(name)
        client.put(name, [0])
        later = client.put(f"{name}.later", [1])
        assert client.restore(tmp_path, prefix=name) == contents
        assert np.array_equal(client.run_graph(name)["y"], -weights)
        assert (table.lookup(3).tolist(), client.get(later).tolist()) == ([4], [1])
        client.delete(name)


@pytest.mark.parametrize(("folder", "prefix"), [(None, ""), (b"backup", ""), ("backup", None), ("backup", "\udcff")])
def test_a_bad_folder_or_prefix_is_named(folder, prefix):
    with ow.Client(transport=httpx.MockTransport(lambda request: pytest.fail(f"{request} was sent"))) as client:
        for method in client.backup, client.restore:
            with pytest.raises(ow.InvalidArgument, match=r"^(folder|prefix) is"):
                method(folder, prefix=prefix)
