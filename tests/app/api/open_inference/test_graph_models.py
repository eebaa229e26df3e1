"""Saved graphs as models."""

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient

import opwire
from opwire_ops.graph import registry
from tests.app.api.open_inference.calls import (
    TABLE,
    bearer,
    both_ways,
    complaint,
    names_in,
    save_graphs,
    tensor,
    wanted,
)
from tests.support.samples import assert_same


@both_ways
@pytest.mark.usefixtures("graphs")
def test_a_saved_graph(triton, binary):
    result = triton.infer("v2-lookup", [tensor("ids", [3, 0], binary)], outputs=wanted("total", "rows", binary=binary))
    assert_same(result.as_numpy("rows"), TABLE[[3, 0]])
    assert result.as_numpy("total") == 33


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("version", ["", "1"])
def test_a_saved_graphs_metadata_is_exact(triton, version):
    assert triton.get_model_metadata("v2-lookup", version) == {
        "name": "v2-lookup",
        "versions": ["1"],
        "platform": "opwire_graph",
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1]}],
        "outputs": [
            {"name": "rows", "datatype": "FP32", "shape": [-1, 3]},
            {"name": "total", "datatype": "FP32", "shape": []},
        ],
    }


@pytest.mark.usefixtures("graphs")
def test_a_graph_stores_its_into_outputs_and_sends_the_rest(triton, client):
    ids = [tensor("ids", [1])]
    assert [x["name"] for x in triton.get_model_metadata("v2-double")["outputs"]] == ["rows"]
    assert "stores it" in complaint(triton.infer, "v2-double", ids, outputs=wanted("table", binary=True))[1]
    result = triton.infer("v2-double", ids, parameters={"backend": "numpy"})
    assert names_in(result) == ["rows"]
    assert result.get_response()["parameters"] == {"backend": "numpy", "stored": "v2-table"}
    assert_same(result.as_numpy("rows"), 2 * TABLE[1:2])
    assert client.get("v2-table").tolist() == (TABLE * [[1], [2], [1], [1]]).tolist()


@pytest.mark.usefixtures("graphs")
def test_a_model_is_ready_if_it_could_run(triton, client):
    assert all(triton.is_model_ready(name, version) for name in ("neg", "v2-lookup") for version in ("", "1"))
    assert not any(triton.is_model_ready(*model) for model in [("neg", "2"), ("v2-nothing",), (".hidden",)])
    client.put("v2-table", np.float32(1))  # which has no rows to gather
    assert not triton.is_model_ready("v2-lookup")


def test_the_index_lists_ops_and_graphs_and_marks_a_damaged_one(guarded):
    with opwire.Client(guarded.url, token="writer") as client:
        save_graphs(client)
    (guarded.store / "graphs" / "broken.msgpack").write_bytes(b"\xc1")
    with InferenceServerClient(f"127.0.0.1:{guarded.port}") as triton:
        states = {x["name"]: x["state"] for x in triton.get_model_repository_index(bearer("reader"))}
    ready = [*(op.op_name for op in registry.all_ops()), "v2-double", "v2-lookup"]
    assert states == dict.fromkeys(ready, "READY") | {"broken": "UNAVAILABLE"}
    assert [x["name"] for x in guarded.ask("/v2/repository/index", {"ready": True})] == ready
