"""Small models for the importers."""

import onnx.parser
import pytest
import typer
from onnx import numpy_helper
from typer.testing import CliRunner

import opwire
from opwire_app.cli import importing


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


def import_model(server, *arguments):
    """What `opwire import` prints. It runs in this process, which has the frameworks loaded already."""
    app = typer.Typer()
    app.command()(importing.import_model)
    result = CliRunner().invoke(app, [*map(str, arguments), "--url", server.url], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
