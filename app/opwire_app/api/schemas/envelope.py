"""The base of the request models, and the types of their fields.

A model is given its body undecoded, and each field decodes only its own part, within a bound. So a hostile body costs
little more than its size, and a tensor's data is never copied into Python objects.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic_core import ErrorDetails

from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.errors import InvalidArgument, OpwireError, show
from opwire_ops.core.limits import MAX_GRAPH_INPUTS
from opwire_ops.wire.values import Value, known_fields, repeated

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

Fields = Mapping[str, Value]
Single = Annotated[T, BeforeValidator(Value.scalar)]
Items = Annotated[list[T], Field(fail_fast=True)]  # or pydantic would describe each bad item of a hostile list

_ITEM_BYTES = 1024  # of Python objects for one item of a list, from here to its plan
_EXPECTED = {"string_type": "a string", "bool_type": "true or false"}


def list_of_at_most(most: int, *, reserved: bool = False) -> BeforeValidator:
    """Splits a list into its undecoded items. With `reserved`, their memory is taken from the request's lease."""

    def split(value: Value) -> list[Value]:
        check_deadline()
        items = value.items(most)
        if reserved:
            value.allowance.lease.reserve(_ITEM_BYTES * len(items), "a list in the body")
        return items

    return BeforeValidator(split)


def left_undecoded(documented_as: Any) -> PlainValidator:
    """Leaves a field as a `Value`, for the reader that knows what it is."""
    return PlainValidator(lambda value: value, json_schema_input_type=documented_as)


class Envelope(BaseModel):
    """An object in a request. A field that is null counts as left out, and an unknown one is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True, defer_build=True)

    _synonyms: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _split(cls, value: Value | Fields) -> Fields:
        fields: dict[str, Value] = {}
        for name, field in (value.entries() if isinstance(value, Value) else value).items():
            if fields.setdefault(name := cls._synonyms.get(name, name), field) is not field:
                raise repeated(name)
        return cls._select(fields)

    @classmethod
    def _select(cls, fields: Fields) -> Fields:
        """The fields that are to be validated."""
        return known_fields(fields, cls.model_fields)


def validate(model: type[M], body: Fields) -> M:
    """The body as `model`. Raises an `OpwireError` for its first fault, which says where in the body that is."""
    try:
        return model.model_validate(body)
    except ValidationError as invalid:
        error, path = _explain(invalid.errors()[0])
    for place in reversed(_places(path, body)):
        error._at(place)
    if title := model.model_config.get("title"):  # an op's model has its name
        error._at(title)
    raise error


def _explain(failure: ErrorDetails) -> tuple[OpwireError, Sequence[int | str]]:
    """pydantic's finding as one of our errors, and the path to the part of the body that it is about."""
    kind, path, context = failure["type"], failure["loc"], failure.get("ctx", {})
    if kind == "missing":
        return InvalidArgument(f"the field {show(path[-1])} is missing"), path[:-1]
    if kind == "literal_error":
        choices = context["expected"].replace("'", "")
        return InvalidArgument(f"{path[-1]} is {show(failure['input'])}, expected {choices}"), path[:-1]
    if kind in _EXPECTED:
        return InvalidArgument(f"expected {_EXPECTED[kind]}, got {show(failure['input'])}"), path
    cause = context.get("error")
    return type(cause)(str(cause)) if isinstance(cause, OpwireError) else InvalidArgument(failure["msg"]), path


def _places(path: Sequence[int | str], body: Fields) -> list[str]:
    """A path in words. An object in a list, such as a node, goes by its name if it has one, or else by its position."""
    places = [part for part in path if isinstance(part, str)]
    if len(path) > 1 and isinstance(position := path[1], int):
        item = body[places[0]].items(MAX_GRAPH_INPUTS)[position]
        if len(path) > 2 and path[2] != "name":
            places[0] = f"{places[0].removesuffix('s')} {show(item.entries()['name'].text())}"
        elif len(path) > 2 or item.kind == "an object" or places[0] in ("nodes", "inputs"):
            places[0] += f"[{position}]"
    return places
