"""Reading an inference request: a JSON object, and after it the bytes of its binary inputs, in their order."""

from collections.abc import Iterator
from typing import NamedTuple

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, Malformed, show, within
from opwire_ops.graph.fields import integer
from opwire_ops.wire.open_inference.datatypes import dtype_of
from opwire_ops.wire.requests import Fields
from opwire_ops.wire.tensors import fit_numbers, from_bytes, read_shape, whole_shape
from opwire_ops.wire.values import Value, known_fields, repeated

JSON_LENGTH = "Inference-Header-Content-Length"

# Parameters that clients add for other servers' schedulers and codecs. None of them could change a result of ours.
_IGNORED = {"content_type", "headers", "priority", "sequence_end", "sequence_id", "sequence_start", "timeout"}


class Query(NamedTuple):
    id: str | None
    inputs: dict[str, Array]
    parameters: Fields  # that are left for the model
    outputs: dict[str, bool]  # those asked for, if any, and whether each is to be binary
    binary: bool  # whether they are, if none is asked for


def read_query(body: Fields, tail: memoryview, most: int) -> Query:
    """`tail` is what follows the JSON, and `most` bounds the inputs and the outputs."""
    fields = known_fields(body, ("id", "inputs", "outputs", "parameters", "model_name"), "inputs")
    parameters = _read_parameters(fields)
    binary = read_flag(parameters, "binary_data_output", default=False)
    parameters.pop("binary_data_output", None)
    with within("id"):
        query_id = fields["id"].text() if "id" in fields else None
    return Query(query_id, _read_inputs(fields, tail, most), parameters, _read_outputs(fields, binary, most), binary)


def _read_inputs(fields: Fields, tail: memoryview, most: int) -> dict[str, Array]:
    inputs, unread = {}, _Tail(tail)
    for name, entry in _named(fields, "inputs", most):
        with within(f"input {show(name)}"):
            inputs[name] = _read_input(entry, unread)
    unread.finish()
    return inputs


def _read_input(entry: Fields, tail: "_Tail") -> Array:
    fields = known_fields(entry, ("name", "datatype", "shape", "data", "parameters"), "datatype", "shape")
    dtype, shape = dtype_of(fields["datatype"].text()), whole_shape(read_shape(fields["shape"]))
    size = _read_sole_parameter(fields, "binary_data_size").get("binary_data_size")
    if (size is None) != ("data" in fields):
        raise InvalidArgument("expected either 'data' or the parameter 'binary_data_size', and not both")
    if size is None:
        return fit_numbers(fields["data"].numbers(), shape).typed(dtype)
    with within("binary_data_size"):
        data = tail.take(integer(size.scalar()))
    return from_bytes(data, dtypes.NUMPY[dtype], shape)


class _Tail:
    def __init__(self, data: memoryview) -> None:
        self._rest = data

    def take(self, size: int) -> memoryview:
        if size < 0:
            raise InvalidArgument(f"{size} is negative")
        if size > len(self._rest):
            raise Malformed(f"it is {size}, but {len(self._rest)} byte(s) are left after the JSON ({JSON_LENGTH})")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def finish(self) -> None:
        if self._rest:
            raise Malformed(f"the body ends in {len(self._rest)} byte(s) that no input's binary_data_size covers")


def _read_outputs(fields: Fields, binary: bool, most: int) -> dict[str, bool]:
    outputs = {}
    for name, entry in _named(fields, "outputs", most):
        with within(f"output {show(name)}"):
            parameters = _read_sole_parameter(known_fields(entry, ("name", "parameters")), "binary_data")
            outputs[name] = read_flag(parameters, "binary_data", default=binary)
    return outputs


def _named(fields: Fields, key: str, most: int) -> Iterator[tuple[str, Fields]]:
    """The objects in the list under `key`, each with a name of its own."""
    with within(key):
        items = fields[key].items(most) if key in fields else []
    seen = set()
    for position, item in enumerate(items):
        with within(f"{key}[{position}]"):
            entry = item.entries()
            if (name := known_fields(entry, entry, "name")["name"].text()) in seen:
                raise repeated(name)
        seen.add(name)
        yield name, entry


def _read_parameters(fields: Fields) -> dict[str, Value]:
    with within("parameters"):
        entries = fields["parameters"].entries() if "parameters" in fields else {}
    return {
        name: value
        for name, value in entries.items()
        if not (value.is_null or name in _IGNORED or name.startswith("triton_"))
    }


def _read_sole_parameter(fields: Fields, known: str) -> Fields:
    """Any other, such as for shared memory or classification, asks for an extension that we do not have."""
    parameters = _read_parameters(fields)
    for name in parameters:
        if name != known:
            raise InvalidArgument(f"the parameter {show(name)} is not supported; the only one here is {known}")
    return parameters


def read_flag(parameters: Fields, name: str, default: bool) -> bool:
    with within(name):
        if not isinstance(flag := parameters[name].scalar() if name in parameters else default, bool):
            raise InvalidArgument(f"expected true or false, got {show(flag)}")
    return flag
