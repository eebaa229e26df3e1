"""Importing ONNX models."""

from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING

from opwire_ops.core.errors import missing_extra
from opwire_ops.graph.model import Model
from opwire_ops.graph.op import Op

if TYPE_CHECKING:
    from onnx import ModelProto


def from_onnx(model_or_path: "ModelProto | str | PathLike[str]") -> Model[Op]:
    """Import an ONNX model as ops.

    Args:
        model_or_path: An `onnx.ModelProto`, or the path of one. Weights in external data files are read only when the
            model is given by its path, and only from its folder or its entry in Hugging Face's cache.

    Returns:
        A dict with an op for each of the model's outputs. Its `inputs` has a `Placeholder` for each input.

    Raises:
        InvalidArgument: The `[onnx]` extra is missing, or the model is unreadable, malformed or has unsupported nodes.
        DtypeMismatch: A tensor has a dtype that opwire lacks, or that its node cannot take.
        ShapeMismatch: The shapes of some node's inputs do not fit together.
    """
    if not find_spec("onnx"):
        raise missing_extra("importing an ONNX model", "onnx")
    from opwire_ops.importers.onnx.reading import import_model

    return import_model(model_or_path)
