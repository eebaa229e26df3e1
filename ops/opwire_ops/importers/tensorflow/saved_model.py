"""A SavedModel's folder: its graph, its signatures and the values of its variables.

`tf.saved_model.load` would run the model's own nodes, which can read and write any file. Here nothing is run. The
graph's restoring nodes are only read, to learn where in the checkpoint each variable is.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, suggest
from opwire_ops.importers import files
from opwire_ops.importers.tensorflow.functions import Endpoint, Library, Node, Scope, run_for
from opwire_ops.importers.values import Value, constant

_KIND = "a TensorFlow SavedModel"


def meta_graph(path: Path) -> Any:
    """The graph that is tagged for serving, or else the first, with its signatures."""
    model = SavedModel()
    files.read_message(path, model, _KIND, as_text=path.suffix == ".pbtxt")
    if not model.meta_graphs or not model.meta_graphs[0].graph_def.node:
        raise files.not_a(_KIND, path)
    return min(model.meta_graphs, key=lambda each: list(each.meta_info_def.tags) != [tf.saved_model.SERVING])


def signature_of(meta: Any, name: str | None) -> Any:
    """The signature of this name; without a name, the only one or else `serving_default`."""
    names = sorted(each for each in meta.signature_def if not each.startswith("__saved_model_"))
    if not names:
        raise InvalidArgument("the SavedModel has no signature: give signatures= to tf.saved_model.save")
    if name is None:
        name = names[0] if len(names) == 1 else tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
    if name not in names:
        raise InvalidArgument(f"the SavedModel has no signature {show(name)}; choose one of {show(names)}")
    return meta.signature_def[name]


def endpoints(tensors: Mapping[str, Any], keys: list[str] | None = None) -> dict[str, Endpoint]:
    """Where a signature's inputs or outputs are in the graph: those with these keys, or else all of them."""
    found = {}
    for key in keys or sorted(tensors):
        if key not in tensors:
            raise InvalidArgument(f"the signature has no output {show(key)}{suggest(key, tensors)}")
        if not tensors[key].name:
            raise InvalidArgument(f"the signature's {show(key)} is sparse or ragged: export its parts as dense tensors")
        found[key] = Endpoint.parse(tensors[key].name)
    return found


def as_attributes(tensor: Any) -> dict[str, Any]:
    """The dtype and the shape of a signature's input, as a placeholder has them."""
    return {
        "dtype": tf.compat.v1.AttrValue(type=tensor.dtype),
        "shape": tf.compat.v1.AttrValue(shape=tensor.tensor_shape),
    }


def variables(meta: Any, library: Library, path: Path) -> dict[Endpoint, Callable[[], Value]]:
    """For each variable that the model restores, a function that reads its value from the checkpoint."""
    if not meta.saver_def.restore_op_name:
        return {}
    restoring = run_for(meta.graph_def, [meta.saver_def.restore_op_name])
    library.extent(restoring)
    nodes = {node.name: node for node in Scope(library, restoring).inlined()}
    checkpoint = _Checkpoint(path)
    found: dict[Endpoint, Callable[[], Value]] = {}
    for node in nodes.values():
        if node.type in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
            variable, value = node.inputs
            found[_origin(nodes, variable)] = partial(checkpoint.restored, nodes, value)
    return found


def _origin(nodes: Mapping[str, Node], endpoint: Endpoint) -> Endpoint:
    """What an endpoint is a copy of. Exporters put in one or two copies, and a malformed graph could have a cycle."""
    for _ in range(8):
        if (node := nodes.get(endpoint.node)) and node.type == "Identity" and node.inputs:
            endpoint = node.inputs[0]
    return endpoint


class _Checkpoint:
    """The files in a SavedModel's `variables` folder, which are opened when the first value is needed."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._reader = cache(self._open)
        self._whole = cache(self._read)  # which the parts of a partitioned variable share

    def restored(self, nodes: Mapping[str, Node], value: Endpoint) -> Value:
        """An output of a `RestoreV2` node, whose last two inputs list a key and a slice for each."""
        name, position = _origin(nodes, value)
        if nodes[name].type != "RestoreV2":
            raise InvalidArgument(f"its value comes from a {show(nodes[name].type)} node, not from the checkpoint")
        key, part = (
            nodes[_origin(nodes, listed).node].attributes["value"].tensor.string_val[position].decode()
            for listed in nodes[name].inputs[1:]
        )
        return constant(self._whole(key)[_slices(part)])

    def _open(self) -> Any:
        folder = self._model.parent / tf.saved_model.VARIABLES_DIRECTORY
        if set(str(folder)) & set("*?["):
            raise InvalidArgument(
                f"TensorFlow would take {show(str(folder))} for a pattern: rename it without *, ? or ["
            )
        for file in folder.glob("*"):
            files.data_file(self._model, str(file.relative_to(self._model.parent)))
        # Unlike `tf.train.load_checkpoint`, this never follows a `checkpoint` file, which may name any path.
        return tf.compat.v1.train.NewCheckpointReader(str(folder / tf.saved_model.VARIABLES_FILENAME))

    def _read(self, key: str) -> Array:
        try:
            return np.asarray(self._reader().get_tensor(key))
        except (tf.errors.OpError, RuntimeError, IndexError) as error:
            raise InvalidArgument(f"cannot read {show(key)} from the variables folder: {show(str(error))}") from None


def _slices(part: str) -> tuple[slice, ...]:
    """The part of a partitioned variable, such as `9 3 5,4:-`: its whole shape, then `start,size` or `-` by axis."""
    slices = []
    for extent in part.split()[-1].split(":") if part else ():
        start, _, size = extent.partition(",")
        slices.append(slice(None) if extent == "-" else slice(int(start), int(start) + int(size)))
    return tuple(slices)
