"""Small models for the importers."""

import onnx.parser
import pytest
from onnx import numpy_helper

import opwire


def onnx_model(signature, body, opset=18, **weights):
    """A model from ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> model {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def refusal_of(importer, *arguments):
    """The message of an import that must fail, in one line."""
    with pytest.raises(opwire.OpwireError) as caught:
        importer(*arguments)
    assert "\n" not in str(caught.value)
    return str(caught.value)
