"""Importing TensorFlow's SavedModels and frozen graphs.

`reading` turns either into nodes, with the help of `saved_model`, `functions` and `attributes`. `nodes` has the table
of lowerings, to which each of the other modules gives one family.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opwire_ops.core.errors import missing_extra
from opwire_ops.graph.model import Model
from opwire_ops.graph.op import Op

KERAS_SUFFIXES = (".h5", ".keras")  # of files that hold layers and weights, but no graph


def from_tensorflow(
    graph_def_or_path: Any, outputs: str | Sequence[str] | None = None, *, signature: str | None = None
) -> Model[Op]:
    """Import a TensorFlow SavedModel, or a frozen graph, as ops.

    Args:
        graph_def_or_path: The folder of a SavedModel, a frozen `GraphDef`, or the path of one. A file is binary, unless
            its name ends in `.pbtxt`.
        outputs: One or more outputs to import. For a SavedModel they are keys of its signature, and by default all of
            them. For a graph each is a node's name, or `name:1` for a node's second output, and the default is the
            nodes that nothing consumes.
        signature: The signature of a SavedModel to import. The default is its only one, or else `serving_default`.

    Returns:
        Each of `outputs` by name, as an op over a `Placeholder` for each input that it depends on. The result's
        `inputs` has every input of the model.

    Raises:
        InvalidArgument: The `[tensorflow]` extra is missing, an output or the signature does not exist, or the model
            is unreadable, malformed, past a limit or has unsupported nodes.
        DtypeMismatch: A tensor has a dtype that opwire lacks, or that its node cannot take.
        ShapeMismatch: The shapes of some node's inputs do not fit together.
    """
    if not find_spec("tensorflow"):
        raise missing_extra("importing a TensorFlow graph", "tensorflow")
    from opwire_ops.importers.tensorflow.reading import import_graph

    return import_graph(graph_def_or_path, outputs, signature)


def saved_model_file(path: Path) -> Path | None:
    """The file that holds a SavedModel's graph, if `path` is that file or its folder."""
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if path.name == name:
            return path
        if (path / name).is_file():
            return path / name
    return None
