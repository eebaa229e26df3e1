"""ONNX's dtypes and tensors as ours, with the data that a model keeps in files beside it."""

import math
from pathlib import Path

import numpy as np
from onnx import TensorProto, ValueInfoProto, numpy_helper

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show
from opwire_ops.core.spec import Shape, concrete, parse_shape, text
from opwire_ops.importers.files import data_file
from opwire_ops.importers.values import Value, constant

_RENAMED = {"float": "float32", "double": "float64"}


def read_dtype(code: int) -> str:
    name = TensorProto.DataType.Name(code).lower()
    if (dtype := _RENAMED.get(name, name)) not in dtypes.ALL:
        raise DtypeMismatch(f"dtype {name} is not one of {', '.join(dtypes.ALL)}")
    return dtype


def read_type(declared: ValueInfoProto) -> tuple[str, Shape | None]:
    """A dimension is open if it is a symbol, absent or, as some exporters write it, negative."""
    if (kind := declared.type.WhichOneof("value")) != "tensor_type":
        raise InvalidArgument(f"its type is {kind}, expected a tensor")
    tensor = declared.type.tensor_type
    dims = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    return read_dtype(tensor.elem_type), tuple(dims) if tensor.HasField("shape") else None


class Weights:
    """Reads the tensors of the model at a path, or in memory. Each is read once, however many calls use it."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._read: dict[int, tuple[TensorProto, Value]] = {}  # by identity, which holding the tensor keeps

    def read(self, tensor: TensorProto) -> Value:
        if id(tensor) not in self._read:
            self._read[id(tensor)] = tensor, constant(_read_tensor(tensor, self._model))
        return self._read[id(tensor)][1]


def _read_tensor(tensor: TensorProto, model: Path | None) -> Array:
    dtype, shape = dtypes.NUMPY[read_dtype(tensor.data_type)], concrete(parse_shape(tensor.dims))
    if tensor.data_location == TensorProto.EXTERNAL:
        return _external_bytes(tensor, model, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    try:
        return numpy_helper.to_array(tensor).view(dtype)  # older versions give bfloat16 as its bits
    except ValueError:
        raise InvalidArgument(f"its data does not fill its shape {text(shape)}") from None


def _external_bytes(tensor: TensorProto, model: Path | None, size: int) -> Array:
    """Read a tensor's data file. Some versions of `onnx` would let a model point outside its folder."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    place = f"its data file {show(location)}"
    if model is None:
        raise InvalidArgument(f"{place} is not loaded: give the model's path, so that it can be found")
    try:
        path = data_file(model, location)
        if not path.is_file():
            raise InvalidArgument(f"{place} is missing")
        if (length := int(entries.get("length", size))) != size:
            raise InvalidArgument(f"{place} gives it {length} bytes, expected {size} for its dtype and shape")
        if not 0 <= offset <= path.stat().st_size - size:
            raise InvalidArgument(f"{place} is truncated: it has no {size} bytes at offset {offset}")
        return np.fromfile(path, np.uint8, size, offset=offset)
    except (OSError, RuntimeError) as error:  # a loop of links raises RuntimeError
        raise InvalidArgument(f"cannot read {place}: {show(str(error))}") from None
