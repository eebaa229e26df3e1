"""Importing frozen TensorFlow graphs."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from opwire_ops.core.errors import missing_extra
from opwire_ops.graph.op import Op


def from_tensorflow(graph_def_or_path: Any, outputs: str | Sequence[str] | None = None) -> dict[str, Op]:
    """Tensors of a frozen GraphDef, as ops over a `Placeholder` for each input that they depend on.

    Each of `outputs` is a node's name, or `name:1` for its second output, and is a key of the result. Left out,
    they are the nodes that nothing consumes. A file is binary, unless its name ends in `.pbtxt`.
    """
    if not find_spec("tensorflow"):
        raise missing_extra("importing a TensorFlow graph", "tensorflow")
    from opwire_ops.importers.tensorflow.reading import import_graph

    return import_graph(graph_def_or_path, outputs)
