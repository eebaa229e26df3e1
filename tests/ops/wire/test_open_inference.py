"""The protocol's codec. tests/app/open_inference has what a client can see of it."""

import json

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.open_inference.reading import read_query
from opwire_ops.wire.open_inference.writing import Output, write_reply
from tests.ops.wire.bodies import value_of


def test_binary_tensors_are_not_copied():
    x = np.ones(2, np.float32)
    entry = {"name": "x", "datatype": "FP32", "shape": [2], "parameters": {"binary_data_size": x.nbytes}}
    head = value_of(JsonValue, json.dumps({"inputs": [entry]}).encode())
    read = read_query(head.entries(), dtypes.bytes_in(x), most=1).inputs["x"]
    _, written = write_reply({"id": ""}, [Output("y", read, binary=True)], head.allowance.lease)
    assert np.shares_memory(x, np.asarray(written))
