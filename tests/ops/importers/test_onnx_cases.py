"""ONNX's own test cases for single nodes, and for the functions that define some of them."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import opwire
from opwire import from_onnx
from opwire_ops.core import dtypes
from opwire_ops.importers import named
from opwire_ops.importers.onnx import nodes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:a squeeze of shape")]

TYPES = named.lowerings("onnx", nodes.LOWERINGS).keys() | nodes.BY_BODY
OUR_DTYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in dtypes.NUMPY.values()}

# Their expected values are rounded to float16 at more steps than ours. A test below has the exact ones.
ROUNDED = ["test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded"]


def in_our_dtypes(graph):
    return all(each.type.tensor_type.elem_type in OUR_DTYPES for each in [*graph.input, *graph.output])


@pytest.fixture(scope="module")
def cases():
    """A fixture, since generating them takes seconds that every other test would wait for at collection."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases() if in_our_dtypes(case.model.graph)}


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def as_given(model, feeds):
    return model


def with_open_dimensions(model, feeds):
    """Of the first input, but for one that is a shape or whose sizes set a rank or choose a branch."""
    node = model.graph.node[0]
    needs_sizes = node.op_type in ("ConstantOfShape", "Pack", "Unpack")
    if not needs_sizes and not (node.op_type == "Squeeze" and len(node.input) == 1):
        for declared in model.graph.input[:1]:
            for dim in declared.type.tensor_type.shape.dim:
                dim.dim_param = "any"
    return model


def with_constant_parameters(model, feeds):
    model.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in list(feeds)[1:])
    del model.graph.input[1:]
    return model


def with_constant_inputs(model, feeds):
    model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in feeds.items())
    del model.graph.input[:]
    return model


def check(case, form):
    """Compare as ONNX's own runner does, which gives bfloat16 a tolerance of its own."""
    graph = case.model.graph
    for inputs, expected in case.data_sets:
        feeds = {declared.name: array(data) for declared, data in zip(graph.input, inputs, strict=True)}
        outputs = from_onnx(form(onnx.ModelProto.FromString(case.model.SerializeToString()), feeds))
        assert list(outputs) == [declared.name for declared in graph.output]
        results = opwire.run(list(outputs.values()), feeds=feeds, backend="numpy")
        for result, wanted in zip(results, map(array, expected), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.name in dtypes.FLOATS:
                rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol, case.atol)
            else:
                np.testing.assert_array_equal(result, wanted)


def types_in(graph):
    inner = (types_in(attribute.g) for node in graph.node for attribute in node.attribute)
    return {node.op_type for node in graph.node}.union(*inner)


@pytest.fixture(scope="module")
def outcomes(cases):
    """For each case, the error that it raises, or None if it passes."""
    found = dict.fromkeys(cases)
    for name, case in cases.items():
        try:
            check(case, as_given)
        except (AssertionError, opwire.OpwireError) as error:
            found[name] = error.with_traceback(None)
    return found


def test_no_case_gives_a_wrong_value(outcomes):
    assert [name for name, error in outcomes.items() if isinstance(error, AssertionError)] == ROUNDED


def test_the_page_has_the_number_that_pass(outcomes):
    passed = list(outcomes.values()).count(None)
    assert f"{passed:,} of the {len(outcomes):,}" in (Path(__file__).parents[3] / "docs" / "importing.md").read_text()


def test_a_refusal_names_a_type_of_node_that_does_not_always_import(cases, outcomes):
    refusals = {name: str(error) for name, error in outcomes.items() if isinstance(error, opwire.OpwireError)}
    assert refusals
    for name, message in refusals.items():
        doubtful = types_in(cases[name].model.graph) - TYPES.difference(["Dropout", "Unique"])
        assert any(kind in message for kind in doubtful), (name, message)


def test_attention_in_float16_is_nearer_to_the_exact_result_than_the_expected_one_is(cases):
    case = cases[ROUNDED[0]]
    ((inputs, (expected,)),) = case.data_sets
    result = opwire.run(from_onnx(case.model)["Y"], feeds=dict(zip("QKV", inputs, strict=True)), backend="numpy")
    queries, keys, values = (x.astype(float) for x in inputs)
    weights = np.exp(queries @ keys.swapaxes(-1, -2) / np.sqrt(8)) * np.tri(4, 6)
    exact = weights / weights.sum(-1, keepdims=True) @ values
    assert np.abs(result / exact - 1).max() < np.abs(expected / exact - 1).max() < case.rtol


@pytest.mark.parametrize("kind", sorted(TYPES))
def test_a_node_with_open_dimensions_and_with_constants(cases, outcomes, kind):
    """On up to four of the cases of each type, spread evenly."""
    own = [x for name, x in cases.items() if not outcomes[name] and [n.op_type for n in x.model.graph.node] == [kind]]
    assert own
    for case in own[:: -(-len(own) // 4)]:
        for form in (with_open_dimensions, with_constant_parameters, with_constant_inputs):
            check(case, form)
