"""ONNX's own test cases, for every type of node that we import."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import opwire
from opwire_ops.core import dtypes
from opwire_ops.importers import named
from opwire_ops.importers.onnx import from_onnx, nodes

LOWERINGS = named.lowerings("onnx", nodes.LOWERINGS)
OUR_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in dtypes.NUMPY.values()}


def in_our_dtypes(graph):
    return all(each.type.tensor_type.elem_type in OUR_TYPES for each in [*graph.input, *graph.output])


@pytest.fixture(scope="module")
def cases():
    """A fixture, since generating them takes seconds that every other test would wait for at collection."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases() if in_our_dtypes(case.model.graph)]


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def as_given(model, feeds):
    return model


def with_open_dimensions(model, feeds):
    """Of the first input, but for one that is a shape or whose sizes set the rank of the result."""
    node = model.graph.node[0]
    if node.op_type != "ConstantOfShape" and not (node.op_type == "Squeeze" and len(node.input) == 1):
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
    graph = case.model.graph
    for inputs, expected in case.data_sets:
        feeds = {declared.name: array(data) for declared, data in zip(graph.input, inputs, strict=True)}
        outputs = from_onnx(form(onnx.ModelProto.FromString(case.model.SerializeToString()), feeds))
        assert list(outputs) == [declared.name for declared in graph.output]
        results = opwire.run(list(outputs.values()), feeds=feeds, backend="numpy")
        for result, wanted in zip(results, map(array, expected), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.name in dtypes.FLOATS:
                np.testing.assert_allclose(result.astype(float), wanted.astype(float), case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(result, wanted)


def failures(cases, *forms):
    found = {}
    for case in cases:
        for form in forms:
            try:
                check(case, form)
            except (AssertionError, opwire.OpwireError) as error:
                found[case.name, form.__name__] = str(error)
    return found


@pytest.mark.parametrize("kind", LOWERINGS)
def test_single_nodes(cases, kind):
    own = [case for case in cases if [node.op_type for node in case.model.graph.node] == [kind]]
    assert own
    assert failures(own, as_given, with_open_dimensions, with_constant_parameters, with_constant_inputs) == {}


def test_functions_that_expand_into_our_nodes(cases):
    graphs = [case for case in cases if len(case.model.graph.node) > 1]
    ours = [case for case in graphs if all(node.op_type in LOWERINGS for node in case.model.graph.node)]
    # These ask LogSoftmax for digits that its expansion, log(sum(exp(x))), rounds away in any runtime.
    ours = [case for case in ours if "logsoftmax_small_log_probability" not in case.name]
    assert ours
    assert failures(ours, as_given) == {}
