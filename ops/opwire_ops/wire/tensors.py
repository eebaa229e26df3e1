"""Reading a tensor in any of its wire forms."""

import math
import re
from typing import Any

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, ShapeMismatch, show, within
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.spec import Shape, Spec, concrete, parse_shape, text
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.tensors import Placeholder, Stored, TensorLike
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.values import Value, known_fields
from opwire_ops.wire.writing import Payload

_NUMPY_TYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


def read_input(label: str, value: Value, *, specs: bool = False) -> Payload:
    """An op's or a graph's input, whose errors are placed at `label`. With `specs`, it may lack its data."""
    with within(label):
        tensor = read_tensor(value)
        if isinstance(tensor, Spec) and not specs:
            raise InvalidArgument("the field 'data' is missing; only /infer and a saved graph take a tensor without it")
    return tensor


def as_input(name: str, tensor: Payload) -> TensorLike:
    """The tensor as an op takes it: one without data becomes a placeholder."""
    return Placeholder(name, tensor.dtype, tensor.shape) if isinstance(tensor, Spec) else tensor


def read_tensor(value: Value) -> Payload:
    """A typed tensor, an untyped one, a stored one, or the spec of one that has no `data`."""
    if value.kind == "binary data":
        raise InvalidArgument("bare binary data has no dtype or shape: send it as the data of a tensor object")
    if value.kind != "an object":
        return value.numbers()
    if "nd" in (entries := value.entries()):
        return _read_msgpack_numpy(known_fields(entries, ("nd", "type", "kind", "shape", "data"), "type", "data"))
    if "ref" in entries and not entries["ref"].is_null:
        if others := [name for name, other in entries.items() if name != "ref" and not other.is_null]:
            raise InvalidArgument(f"a stored tensor is given by 'ref' alone, without {show(others[0])}")
        return Stored(entries["ref"].scalar())
    fields = known_fields(entries, ("dtype", "shape", "data", "ref"), "dtype")
    dtype = dtypes.parse(fields["dtype"].scalar())
    shape = read_shape(fields["shape"]) if "shape" in fields else None
    if (data := fields.get("data")) is not None and data.kind != "binary data":
        if data.kind == "a single value" and math.prod(filter(None, shape or ())) > 1:
            raise ShapeMismatch(f"data is {show(data.scalar())}, expected a list of numbers or, in msgpack, bin")
        return from_numbers(data, dtype, shape)
    if shape is None:
        raise InvalidArgument("the field 'shape' is missing, and only a list as data could tell it")
    if isinstance(data, MsgpackValue):
        return from_bytes(data.binary(), dtypes.NUMPY[dtype], whole_shape(shape))
    return Spec(dtype, shape)


def read_shape(value: Value) -> Shape:
    with within("shape"):
        return parse_shape(value.scalars(2 * MAX_RANK))


def whole_shape(shape: Shape) -> tuple[int, ...]:
    if None in shape:
        raise InvalidArgument(f"shape {text(shape)} has an unknown dimension, but the tensor has data")
    return concrete(shape)


def from_numbers(data: Value, dtype: str, shape: Shape | None) -> Array:
    """A typed tensor's list of numbers. JSON may quote 64-bit integers, since JavaScript would round them."""
    if dtype in ("int64", "uint64") and isinstance(data, JsonValue):
        data = data.with_quoted_integers()
    return _fit_numbers(data.numbers(), shape).typed(dtype)


def _fit_numbers(numbers: Untyped, shape: Shape | None) -> Untyped:
    """Numbers that are flat, or nested as `shape` says; lists end at an axis of size 0."""
    if shape is None:
        return numbers
    dims, given = whole_shape(shape), numbers.values.shape
    if numbers.values.size != math.prod(dims):
        raise ShapeMismatch(f"data has {numbers.values.size} value(s), but shape {text(dims)} needs {math.prod(dims)}")
    if len(given) > 1 and given != (dims[: len(given)] if 0 in given else dims):
        raise ShapeMismatch(f"data is nested in shape {text(given)}, expected {text(dims)} or a flat list")
    return numbers.reshape(dims)


def from_bytes(data: memoryview, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """A view of `data`, which may be misaligned."""
    if len(data) != (size := math.prod(shape) * dtype.itemsize):
        raise ShapeMismatch(f"data has {len(data)} bytes, but {dtype.name} of shape {text(shape)} needs {size}")
    array = np.frombuffer(data, dtype).reshape(shape)
    if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:  # some languages write true as 0xFF
        return array.view(np.uint8).astype(bool)
    return array


def _read_msgpack_numpy(fields: dict[str, Value]) -> Array:
    """An array as msgpack-numpy writes it. Only numeric types get through, since its object arrays are pickles."""
    code = fields["type"].scalar() if fields["type"].kind == "a single value" else fields["type"].kind
    if not isinstance(code, str) or not _NUMPY_TYPE.fullmatch(code):
        raise DtypeMismatch(f"a msgpack-numpy array's type is {show(code)}, expected a numeric one such as '<f4'")
    if not isinstance(data := fields["data"], MsgpackValue):
        raise InvalidArgument("a msgpack-numpy array needs a msgpack body")
    shape = read_shape(fields["shape"]) if "shape" in fields else ()
    return from_bytes(data.binary(), np.dtype(code), whole_shape(shape))
