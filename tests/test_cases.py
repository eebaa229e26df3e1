"""Cases from ND4J's own tests and from bugs reported in other libraries. They are outside data, kept beside
the checkout and not in it."""

import json
from pathlib import Path

import numpy as np
import pytest

import opwire
from tests.support.servers import JSON, MSGPACK, packed, refusal, unpacked

FILES = sorted((Path(__file__).parents[2] / "shared" / "cases").glob("*.jsonl"))
CASES = [json.loads(line) for file in FILES for line in file.read_text().splitlines()]
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="the folder of outside cases is not beside the checkout"))

pytestmark = pytest.mark.parametrize("case", [pytest.param(case, id=case["id"]) for case in CASES] or [ABSENT])


def check(case, outputs):
    assert len(outputs) >= len(case["outputs"])
    for got, expected in zip(outputs, map(unpacked, case["outputs"]), strict=False):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=case["rtol"], atol=case["atol"])


@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_over_http(server, case, backend, media):
    op = {"name": case["op"], "i_args": case["i_args"], "b_args": case.get("b_args", [])}
    inputs = case["inputs"] if media == JSON else [packed(unpacked(tensor)) for tensor in case["inputs"]]
    body = {"op": op, "inputs": inputs, "backend": backend}
    if "error" in case:
        assert refusal(server.post("/exec", body, media))[1] == case["error"]
        return
    reply = server.ask("/exec", body, media)
    check(case, list(map(unpacked, reply["outputs"])))
    assert reply["shapes"] == [tensor["shape"] for tensor in reply["outputs"]]
    has_kernel = backend in server.http.get(f"/ops/{case['op']}").json()["backends"]
    assert reply["backend"] == (backend if has_kernel else "numpy")


def test_in_process(case, backend):
    inputs = list(map(unpacked, case["inputs"]))
    op = opwire.build(case["op"], inputs, i_args=case["i_args"], b_args=case.get("b_args", []))
    if "error" in case:
        with pytest.raises(opwire.OpwireError) as caught:
            opwire.run(op, backend=backend)
        assert caught.value.code == case["error"]
    else:
        check(case, opwire.run(list(op), backend=backend))
