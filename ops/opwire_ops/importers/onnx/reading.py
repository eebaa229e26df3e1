"""An ONNX model, from a file or in memory, as ops."""

from os import PathLike
from pathlib import Path

from onnx import ModelProto

from opwire_ops.core.errors import InvalidArgument
from opwire_ops.graph.model import Model
from opwire_ops.graph.op import Op
from opwire_ops.importers import named, walk
from opwire_ops.importers.files import not_a, read_message
from opwire_ops.importers.onnx import functions
from opwire_ops.importers.onnx.graphs import Reader, opset_of
from opwire_ops.importers.onnx.nodes import ADVICE, LOWERINGS
from opwire_ops.importers.onnx.tensors import Weights

_KIND = "an ONNX model"


def import_model(source: object) -> Model[Op]:
    model, path = _load(source)
    graph = model.graph
    reader = Reader(named.lowerings("onnx", LOWERINGS), functions.of_model(model), Weights(path), opset_of(model))
    # Before IR version 4 every initializer had to be listed as an input, so that did not make it a default.
    constants = {tensor.name for tensor in graph.initializer if model.ir_version < 4}
    inputs = [declared for declared in graph.input if declared.name not in constants]
    outputs = {output.name: output.name for output in graph.output}
    return walk.lower(reader.graph(graph, inputs), outputs, ADVICE, [declared.name for declared in inputs])


def _load(source: object) -> tuple[ModelProto, Path | None]:
    if isinstance(source, ModelProto):
        if not _is_whole(source):
            raise InvalidArgument("the model has no outputs or no opset")
        return source, None
    if not isinstance(source, str | PathLike):
        raise InvalidArgument(f"expected an onnx.ModelProto or the path of one, got a {type(source).__name__}")
    model, path = ModelProto(), Path(source)
    read_message(path, model, _KIND)
    if not _is_whole(model):
        raise not_a(_KIND, path)
    return model, path


def _is_whole(model: ModelProto) -> bool:
    return bool(model.graph.output and model.opset_import)
