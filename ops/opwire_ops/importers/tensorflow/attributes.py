"""The attributes of TensorFlow's nodes as Python values."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument
from opwire_ops.core.spec import Shape, concrete, parse_shape, text
from opwire_ops.importers import indexing, shapes
from opwire_ops.importers.tensorflow.nodes import USE_SAVED_MODEL
from opwire_ops.importers.values import Value, constant


def decoded(attribute: Any) -> Any:
    """A list of dtypes or shapes is empty, since no lowering reads one."""
    match kind := attribute.WhichOneof("value"):
        case "s":
            return attribute.s.decode()
        case "type":
            return _dtype(attribute.type)
        case "shape":
            return _shape(attribute.shape)
        case "tensor":
            return _constant(attribute.tensor)
        case "list":
            return [*attribute.list.i, *attribute.list.f, *(each.decode() for each in attribute.list.s)]
        case _:
            return getattr(attribute, kind)


def _dtype(code: int) -> str:
    name: str = tf.as_dtype(code).name
    if name == "resource":
        raise InvalidArgument(f"it is a variable or another resource; {USE_SAVED_MODEL}")
    if name not in dtypes.ALL:
        raise DtypeMismatch(f"dtype {name} is not one of {', '.join(dtypes.ALL)}")
    return name


def _shape(shape: Any) -> Shape | None:
    return None if shape.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in shape.dim)


def _constant(tensor: Any) -> Value:
    """A tensor may list fewer elements than it has: its last one, or else zero, fills the rest.

    That filling is left to an op, which is only folded if it is small.
    """
    dtype, shape = _dtype(tensor.dtype), concrete(parse_shape([x.size for x in tensor.tensor_shape.dim]))
    size = math.prod(shape)
    listed = max((len(values) for field, values in tensor.ListFields() if field.name.endswith("_val")), default=0)
    if tensor.tensor_content or listed >= size:
        try:
            return constant(tf.make_ndarray(tensor))
        except ValueError:
            raise InvalidArgument(f"its data does not fill its shape {text(shape)}") from None
    head = type(tensor)()
    head.CopyFrom(tensor)
    head.tensor_shape.CopyFrom(tf.TensorShape([max(listed, 1)]).as_proto())
    elements = constant(np.asarray(tf.make_ndarray(head), dtypes.NUMPY[dtype]))
    if listed <= 1:
        return shapes.broadcast_to(shapes.scalar(elements), shape)
    rest = shapes.broadcast_to(indexing.gather(elements, shapes.integers(-1)), size - listed)
    return shapes.reshape(shapes.concat([elements, rest]), shape)
