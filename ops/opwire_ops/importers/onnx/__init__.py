"""Importing ONNX models."""

from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING

from opwire_ops.core.errors import missing_extra
from opwire_ops.graph.op import Op

if TYPE_CHECKING:
    from onnx import ModelProto


def from_onnx(model_or_path: "ModelProto | str | PathLike[str]") -> dict[str, Op]:
    """The outputs of an ONNX model by name, as ops over a `Placeholder` for each input that they depend on.

    Weights in external data files are read only when the model is given by its path, and only from its folder.
    """
    if not find_spec("onnx"):
        raise missing_extra("importing an ONNX model", "onnx")
    from opwire_ops.importers.onnx.reading import import_model

    return import_model(model_or_path)
