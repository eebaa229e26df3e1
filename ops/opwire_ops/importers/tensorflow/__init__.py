"""Importing frozen TensorFlow graphs."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from opwire_ops.core.errors import missing_extra
from opwire_ops.graph.op import Op


def from_tensorflow(graph_def_or_path: Any, outputs: str | Sequence[str] | None = None) -> dict[str, Op]:
    """Import a frozen TensorFlow graph as ops.

    Args:
        graph_def_or_path: A frozen `GraphDef`, or the path of one. A file is binary, unless its name ends in `.pbtxt`.
        outputs: One or more tensors to import, each a node's name, or `name:1` for a node's second output. The
            default is the nodes that nothing consumes.

    Returns:
        Each of `outputs` by name, as an op over a `Placeholder` for each input that it depends on.

    Raises:
        InvalidArgument: The `[tensorflow]` extra is missing, an output does not exist, or the graph is unreadable,
            malformed, not frozen or has unsupported nodes.
        DtypeMismatch: A tensor has a dtype that opwire lacks, or that its node cannot take.
        ShapeMismatch: The shapes of some node's inputs do not fit together.
    """
    if not find_spec("tensorflow"):
        raise missing_extra("importing a TensorFlow graph", "tensorflow")
    from opwire_ops.importers.tensorflow.reading import import_graph

    return import_graph(graph_def_or_path, outputs)
