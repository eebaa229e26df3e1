"""The protocol's codec. The other tests here have what a client can see of it."""

import json

import numpy as np

from opwire_app.api.schemas.envelope import validate
from opwire_app.api.schemas.open_inference import InferenceRequest
from opwire_ops.core import dtypes
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.open_inference.writing import NamedOutput, write_reply
from tests.ops.wire.bodies import value_of


def test_binary_tensors_are_not_copied():
    x = np.ones(2, np.float32)
    entry = {"name": "x", "datatype": "FP32", "shape": [2], "parameters": {"binary_data_size": x.nbytes}}
    head = value_of(JsonValue, json.dumps({"inputs": [entry]}).encode())
    read = validate(InferenceRequest, head.entries()).read_inputs(dtypes.bytes_in(x))["x"]
    _, written = write_reply({"id": ""}, [NamedOutput("y", read, binary=True)], head.allowance.lease, False)
    assert np.shares_memory(x, np.asarray(written))
