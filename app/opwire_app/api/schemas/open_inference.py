"""The requests and replies of the Open Inference Protocol."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from opwire_app.api.schemas.envelope import Envelope, Fields, Items, Single, left_undecoded, list_of_at_most
from opwire_app.api.schemas.results import Reply
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, Malformed, show, within
from opwire_ops.core.limits import MAX_GRAPH_INPUTS
from opwire_ops.graph.fields import integer
from opwire_ops.wire.open_inference.datatypes import dtype_of
from opwire_ops.wire.tensors import from_bytes, from_numbers, read_shape, whole_shape
from opwire_ops.wire.values import Value, repeated

JSON_LENGTH = "Inference-Header-Content-Length"

# Parameters that clients add for other servers' schedulers and codecs. None of them could change a result of ours.
_IGNORED = {"content_type", "headers", "priority", "sequence_end", "sequence_id", "sequence_start", "timeout"}


def _meaningful(parameters: Fields) -> dict[str, Value]:
    given = {name: value for name, value in parameters.items() if not value.is_null}
    return {name: value for name, value in given.items() if not (name in _IGNORED or name.startswith("triton_"))}


class TensorParameters(Envelope):
    """Any parameter but the one here, such as for shared memory, asks for an extension that we do not have."""

    model_config = {"extra": "allow"}

    @classmethod
    def _select(cls, fields: Fields) -> Fields:
        (known,), fields = cls.model_fields, _meaningful(fields)
        if others := [name for name in fields if name != known]:
            raise InvalidArgument(f"the parameter {show(others[0])} is not supported; the only one here is {known}")
        return fields


class InputParameters(TensorParameters):
    """Says how many of the bytes after the JSON are this input's."""

    binary_data_size: Annotated[int, BeforeValidator(lambda value: integer(value.scalar()))] | None = None


class OutputParameters(TensorParameters):
    """Says whether this output follows the JSON as bytes."""

    binary_data: Single[bool] | None = None


class ModelParameters(Envelope):
    """Also an op's arguments by name, and `backend`, which the model reads."""

    model_config = {"extra": "allow"}

    binary_data_output: Single[bool] | None = None

    @classmethod
    def _select(cls, fields: Fields) -> Fields:
        return _meaningful(fields)


class RequestInput(Envelope):
    """A tensor, with either `data` or the parameter `binary_data_size`."""

    name: Single[str]
    datatype: Single[str] = Field(examples=["FP32"])
    shape: Annotated[Value, left_undecoded(list[int])]
    data: Annotated[Value, left_undecoded(list[Any])] | None = None
    parameters: InputParameters | None = None

    def read(self, unread: memoryview) -> tuple[Array, memoryview]:
        """Its array, and what is left of the bytes that follow the JSON."""
        dtype, shape = dtype_of(self.datatype), whole_shape(read_shape(self.shape))
        size = self.parameters.binary_data_size if self.parameters else None
        if self.data is not None and size is None:
            return from_numbers(self.data, dtype, shape), unread
        if self.data is not None or size is None:
            raise InvalidArgument("expected either 'data' or the parameter 'binary_data_size', and not both")
        with within("binary_data_size"):
            if size < 0:
                raise InvalidArgument(f"{size} is negative")
            if size > len(unread):
                raise Malformed(f"it is {size}, but {len(unread)} byte(s) are left after the JSON ({JSON_LENGTH})")
        return from_bytes(unread[:size], dtypes.NUMPY[dtype], shape), unread[size:]


class RequestOutput(Envelope):
    """An output to send."""

    name: Single[str]
    parameters: OutputParameters | None = None


class InferenceRequest(Envelope):
    """A model's inputs, and optionally the outputs to send."""

    id: Single[str] | None = None
    inputs: Annotated[Items[RequestInput], list_of_at_most(MAX_GRAPH_INPUTS, reserved=True)]
    outputs: Annotated[Items[RequestOutput], list_of_at_most(MAX_GRAPH_INPUTS, reserved=True)] | None = None
    parameters: ModelParameters | None = None
    model_name: Annotated[Value, left_undecoded(str)] | None = None

    @field_validator("inputs", "outputs")
    @classmethod
    def _require_distinct_names(cls, items: list[Any]) -> list[Any]:
        for name, count in Counter(item.name for item in items).items():
            if count > 1:
                raise repeated(name)
        return items

    def read_inputs(self, binary: memoryview) -> dict[str, Array]:
        """Each input's array, by name. `binary` is what follows the JSON."""
        arrays = {}
        for each in self.inputs:
            with within(f"input {show(each.name)}"):
                arrays[each.name], binary = each.read(binary)
        if binary:
            raise Malformed(f"the body ends in {len(binary)} byte(s) that no input's binary_data_size covers")
        return arrays

    def model_parameters(self) -> Fields:
        return (self.parameters and self.parameters.model_extra) or {}

    def binary_outputs(self, names: Iterable[str]) -> dict[str, bool]:
        """Whether each of these outputs is to be binary."""
        default = bool(self.parameters and self.parameters.binary_data_output)
        own = {x.name: x.parameters.binary_data for x in self.outputs or () if x.parameters}
        return {name: default if own.get(name) is None else bool(own[name]) for name in names}


class IndexRequest(Envelope):
    """With `ready`, the models that cannot run are left out."""

    ready: Single[bool] | None = None


class TensorMetadata(Reply):
    """A model's input or output. A dimension of -1 may have any size."""

    name: str
    datatype: str
    shape: list[int]


class ResponseOutput(TensorMetadata):
    """An output, with either `data` or the parameter `binary_data_size`."""

    data: list[float | bool | str] | None = None
    parameters: dict[str, int] | None = None


class InferenceResponse(Reply):
    """A model's outputs. The parameter `backend` says what ran, and `stored` which tensors were written."""

    model_name: str
    model_version: str
    id: str
    parameters: dict[str, str]
    outputs: list[ResponseOutput]


class ModelMetadata(Reply):
    """What a model takes and gives."""

    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class IndexEntry(Reply):
    """One model in the repository's index."""

    name: str
    version: str
    state: Literal["READY", "UNAVAILABLE"]
    reason: str | None = None


class ServerMetadata(Reply):
    """The server, and its extensions to the protocol."""

    name: str
    version: str
    extensions: list[str]


class Live(Reply):
    """A liveness probe's answer."""

    live: bool


class Ready(Reply):
    """A readiness probe's answer, for the server or the model `name`."""

    name: str | None = None
    ready: bool
