import pytest
from tritonclient.http import InferenceServerClient

from tests.app.api.open_inference.calls import bearer, save_graphs
from tests.support.servers import Server


@pytest.fixture(scope="module")
def triton(server):
    with InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


@pytest.fixture(scope="module")
def guarded():
    flags = "--max-request-bytes", "100000", "--max-json-bytes", "1000", "--max-memory-bytes", "4MiB"
    with Server(*flags, until="live", OPWIRE_TOKEN="writer", OPWIRE_READ_TOKEN="reader") as running:
        running.http.headers.update(bearer("reader"))
        yield running


@pytest.fixture
def graphs(client):
    save_graphs(client)
    yield
    for name in ("v2-lookup", "v2-double"):
        client.delete_graph(name)
    client.delete("v2-table")
