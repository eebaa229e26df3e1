"""Ops as models, as NVIDIA's own client sees them."""

import json

import numpy as np
import pytest
from tritonclient.utils import triton_to_np_dtype

import opwire
from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from tests.app.api.open_inference.calls import (
    BINARY,
    LENGTH,
    NEG,
    TABLE,
    X,
    both_ways,
    complaint,
    names_in,
    tensor,
    wanted,
)
from tests.support.samples import EXAMPLES, assert_same, typed
from tests.support.servers import JSON


def fields_of(op):
    """An op's tensors under the protocol's names, and its parameters as the single values that the protocol has."""
    tensors = {x.label.replace("[", "_").rstrip("]"): x.tensor for x in op._sent_operands}
    parameters = {name: json.dumps(x) if isinstance(x, tuple) else x for name, x in op.properties.items()}
    return tensors, parameters | {"backend": "numpy"}  # so that no kernel needs compiling


def test_the_server_describes_itself(triton):
    assert (triton.is_server_live(), triton.is_server_ready()) == (True, True)
    expected = {"name": "opwire", "version": opwire.__version__, "extensions": ["binary_tensor_data"]}
    assert triton.get_server_metadata() == expected


@pytest.mark.parametrize("op", registry.all_ops(), ids=lambda op: op.op_name)
def test_an_ops_metadata_describes_a_call_that_works(triton, op):
    metadata = triton.get_model_metadata(op.op_name)
    tensors, parameters = fields_of(op(**op.examples[0].fields))
    inputs = [
        tensor(x["name"], np.array(tensors[x["name"]], triton_to_np_dtype(x["datatype"]))) for x in metadata["inputs"]
    ]
    outputs = triton.infer(op.op_name, inputs, parameters=parameters).get_response()["outputs"]
    assert [x["shape"] for x in metadata["inputs"]] == [[-1] * len(x.shape()) for x in inputs]
    assert metadata["outputs"] == [
        {"name": x["name"], "datatype": x["datatype"], "shape": [-1] * len(x["shape"])} for x in outputs
    ]


@both_ways
@pytest.mark.parametrize(("op", "example"), EXAMPLES)
def test_every_example(triton, op, example, binary):
    tensors, parameters = fields_of(typed(op(**example.fields)))
    inputs = [tensor(name, values, binary) for name, values in tensors.items()]
    names = [f"output_{position}" for position in range(len(example.results))]
    result = triton.infer(op.op_name, inputs, outputs=wanted(*names, binary=binary), parameters=parameters)
    for name, expected in zip(names, example.results, strict=True):
        assert ("data" in result.get_output(name)) != binary
        assert result.as_numpy(name).shape == np.shape(expected)
        np.testing.assert_allclose(result.as_numpy(name), expected, rtol=2e-15)


@both_ways
@pytest.mark.parametrize("dtype", sorted(set(dtypes.ALL) - {"bfloat16"}))
def test_every_dtype_comes_back_exactly(triton, dtype, binary):
    values = [False, True] if dtype == "bool" else list(dtypes.finite_range(dtype))
    x = np.array(values + ([np.nan, np.inf, -np.inf, 0.1] if dtype in dtypes.FLOATS else []), dtype)
    result = triton.infer("permute", [tensor("x", x, binary)], outputs=wanted("output_0", binary=binary))
    assert_same(result.as_numpy("output_0"), x)


@both_ways
def test_bfloat16(triton, binary):
    x = tensor("x", np.array([1.5, -3e38], np.float32), datatype="BF16")  # the client keeps each float32's top half
    result = triton.infer("neg", [x], outputs=wanted("output_0", binary=binary))
    assert result.get_output("output_0")["datatype"] == "BF16"
    expected = np.array([-1.5, 3e38], np.float32).view(np.uint32) & 0xFFFF0000
    assert_same(result.as_numpy("output_0"), expected.view(np.float32))


@both_ways
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3, 7000)])
def test_scalar_empty_and_long_tensors(triton, shape, binary):
    x = np.random.default_rng(0).normal(size=shape)
    result = triton.infer("neg", [tensor("x", x, binary)], outputs=wanted("output_0", binary=binary))
    assert_same(result.as_numpy("output_0"), np.asarray(-x))


@pytest.mark.parametrize("padding", range(4))
def test_a_kernel_reads_binary_inputs_at_any_alignment(triton, padding):
    inputs = [tensor("inputs_2", TABLE), tensor("inputs_0", 2 * TABLE, binary=False), tensor("inputs_1", 4 * TABLE)]
    result = triton.infer("add_n", inputs, request_id="r" * (1 + padding), model_version="1")
    assert_same(result.as_numpy("output_0"), 7 * TABLE)
    reply = result.get_response()
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("add_n", "1", "r" * (1 + padding))
    assert reply["parameters"] == {"backend": "numba"}


def test_outputs_come_as_they_are_asked_for(triton):
    def top_two(*outputs):
        return triton.infer("top_k", [tensor("x", [1.0, 7.0, 4.0])], outputs=outputs, parameters={"k": 2})

    result = top_two(*wanted("output_1", binary=False), *wanted("output_0", binary=True))
    assert names_in(result) == ["output_1", "output_0"]
    assert result.get_output("output_1")["data"] == [1, 2]
    assert result.get_output("output_0")["parameters"] == {"binary_data_size": 16}
    assert result.as_numpy("output_0").tolist() == [7, 4]
    assert names_in(top_two(*wanted("output_1", binary=True))) == ["output_1"]
    assert names_in(top_two()) == ["output_0", "output_1"]


@pytest.mark.parametrize(("own", "media"), [({}, BINARY), ({"binary_data": False}, JSON)])
def test_an_outputs_own_parameter_overrules_the_requests(server, own, media):
    outputs = [{"name": "output_0", "parameters": own}]
    reply = server.post(NEG, {"inputs": [X], "outputs": outputs, "parameters": {"binary_data_output": True}})
    assert (reply.status_code, reply.headers["content-type"], LENGTH in reply.headers) == (200, media, media == BINARY)


def test_plain_json_with_nested_data_and_a_list_as_a_parameter(server):
    x = X | {"datatype": "BF16", "shape": [2, 2], "data": [[1, 2], [3, 4]], "parameters": {"content_type": "np"}}
    body = {"model_name": "reduce_sum", "inputs": [x], "parameters": {"axes": [0], "keep_dims": None}}
    reply = server.post("/v2/models/reduce_sum/infer", body)
    assert reply.json()["outputs"] == [{"name": "output_0", "datatype": "BF16", "shape": [2], "data": [4, 6]}]
    assert reply.json()["id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize(("axes", "expected"), [(1, 1), ("1", 1), ("[0, 1]", (0, 1))])
def test_axes_are_a_number_or_json_in_a_string(triton, axes, expected):
    result = triton.infer("reduce_sum", [tensor("x", TABLE)], parameters={"axes": axes})
    assert result.as_numpy("output_0").tolist() == TABLE.sum(expected).tolist()


def test_an_inline_field_is_an_input_or_a_parameter_but_not_both(triton):
    name, inputs = "unsorted_segment_sum", [tensor("data", TABLE), tensor("segment_ids", [0, 1, 1, 0])]
    as_input, as_parameter = [*inputs, tensor("num_segments", [3])], {"num_segments": 3}
    for result in triton.infer(name, as_input), triton.infer(name, inputs, parameters=as_parameter):
        assert result.as_numpy("output_0").tolist() == [[9, 11, 13], [9, 11, 13], [0, 0, 0]]
    assert "given twice" in complaint(triton.infer, name, as_input, parameters=as_parameter)[1]


def test_the_clients_own_parameters_are_ignored(triton):
    result = triton.infer("neg", [tensor("x", [1])], sequence_id=7, sequence_start=True, priority=2, timeout=1)
    assert result.as_numpy("output_0").tolist() == [-1]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_the_client_may_compress_its_request(triton, algorithm):
    x = np.arange(500_000, dtype=np.float32)
    options = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    np.testing.assert_array_equal(triton.infer("neg", [tensor("x", x)], **options).as_numpy("output_0"), -x)
