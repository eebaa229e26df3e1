"""How each type of TensorFlow node is lowered, unless it is simply the op that names it.

An attribute's parameter has TensorFlow's name, and gets TensorFlow's default if the graph leaves it out. The node's
`name` is passed as if it were an attribute.
"""

import re
import warnings

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import show
from opwire_ops.core.spec import Shape, concrete
from opwire_ops.importers import named
from opwire_ops.importers.arithmetic import identity, stop_gradient
from opwire_ops.importers.tensorflow import (
    branches,
    elementwise,
    layers,
    layout,
    linalg,
    ordering,
    ragged,
    reductions,
    sparse,
)
from opwire_ops.importers.values import Value, placeholder
from opwire_ops.importers.walk import Lowering


def _input(default: Value | None = None, *, name: str, dtype: str, shape: Shape | None) -> Value:
    """An input with a default, but with no rank, takes that of its default."""
    if default is None:
        return placeholder(name, dtype, shape)
    if (data := _data_of(default)) is None:
        warnings.warn(f"the input {show(name)} takes no feed: its default is not a constant", stacklevel=2)
        return default
    return placeholder(name, dtype, (None,) * default.rank if shape is None else shape, data)


def _data_of(x: Value) -> Array | None:
    """A constant's data. A large one that repeats a value, as `tf.zeros` makes, is an op; a view stands for it."""
    if isinstance(x.tensor, ops.Fill | ops.BroadcastTo) and all(each.is_constant for each in x.operands):
        repeated = x.tensor.value if isinstance(x.tensor, ops.Fill) else x.tensor.x
        return np.broadcast_to(np.asarray(repeated), concrete(x.shape))
    return x.tensor if isinstance(x.tensor, np.ndarray) else None


_WRITTEN: dict[str, Lowering] = {
    **branches.LOWERINGS,
    **elementwise.LOWERINGS,
    **layers.LOWERINGS,
    **layout.LOWERINGS,
    **linalg.LOWERINGS,
    **ordering.LOWERINGS,
    **ragged.LOWERINGS,
    **reductions.LOWERINGS,
    **sparse.LOWERINGS,
    "Const": lambda value: value,
    "DeepCopy": identity,
    "Identity": identity,
    "IdentityN": lambda *inputs: list(inputs),
    "NoOp": lambda *_: [],
    "Placeholder": _input,
    "PlaceholderWithDefault": identity,  # one that can be fed is read as a `Placeholder` with an input
    "ReadVariableOp": identity,  # a variable is a constant here, and so is its handle
    "Snapshot": identity,
    "StopGradient": stop_gradient,
}

USE_SAVED_MODEL = "to import variables with their values, export a SavedModel and import its folder"
ADVICE = {
    **dict.fromkeys(["VarHandleOp", "Variable", "VariableV2"], USE_SAVED_MODEL),
    "Switch": "freezing turns a tf.cond into Switch and Merge, whereas a SavedModel keeps it as an If, which imports",
}

_WRITE = re.compile(r"(Resource)?(Sparse|StridedSlice)?(Assign|Apply|CountUpTo|Scatter(?!Nd$))\w*")


def changes_variable(node_type: str) -> bool:
    return bool(_WRITE.fullmatch(node_type))


def lowerings() -> dict[str, Lowering]:
    """The lowering of each type that imports. Our scatters have the names of some that change a variable in place."""
    return {kind: each for kind, each in named.lowerings("tensorflow", _WRITTEN).items() if not changes_variable(kind)}
