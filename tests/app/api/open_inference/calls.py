"""What the tests of /v2 send, through NVIDIA's own client or by hand."""

import json

import numpy as np
import pytest
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from opwire import Gather, Placeholder, ReduceSum, ScatterAdd

BINARY, LENGTH = "application/octet-stream", "Inference-Header-Content-Length"
NEG = "/v2/models/neg/infer"
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
X = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}

both_ways = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


def save_graphs(client):
    table, ids = client.put("v2-table", TABLE), Placeholder("ids", "int64", (None,))
    rows = Gather(table, ids)
    client.put_graph("v2-lookup", {"rows": rows, "total": ReduceSum(rows)})
    doubled = ScatterAdd(table, ids, rows)
    client.put_graph("v2-double", {"table": doubled, "rows": Gather(doubled, ids)}, into={"table": table})


def tensor(name, values, binary=True, datatype=None):
    array = np.asarray(values)
    made = InferInput(name, list(array.shape), datatype or np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def wanted(*names, binary):
    return [InferRequestedOutput(name, binary_data=binary) for name in names]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def names_in(result):
    return [output["name"] for output in result.get_response()["outputs"]]


def complaint(call, *args, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*args, **options)
    return int(caught.value.status()), caught.value.message()


def sized(size, **changes):
    return {"name": "x", "datatype": "FP32", "shape": [2], "parameters": {"binary_data_size": size}} | changes


def post_binary(server, head, tail, length=None):
    text = json.dumps(head).encode()
    return server.post(NEG, text + tail, BINARY, **{LENGTH: str(len(text) if length is None else length)})
