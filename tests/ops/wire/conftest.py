import json

import msgpack
import pytest

from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.tensors import read_tensor
from tests.ops.wire.bodies import value_of


@pytest.fixture(params=["compact", "indented", "msgpack"])
def read(request):
    if request.param == "msgpack":
        return lambda value: read_tensor(value_of(MsgpackValue, msgpack.packb(value)))
    indent = 1 if request.param == "indented" else None
    return lambda value: read_tensor(value_of(JsonValue, json.dumps(value, indent=indent).encode()))
