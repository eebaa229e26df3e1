"""The body of `POST /ops/<name>`: a model for each op, made from its fields."""

from functools import cache, partial
from typing import Annotated, Any, ClassVar

import pydantic
from pydantic import PlainValidator

from opwire_app.api.schemas.envelope import Fields, Items, list_of_at_most
from opwire_app.api.schemas.requests import Options
from opwire_app.api.schemas.tensors import TableOrTensor, Tensor
from opwire_ops.core.errors import InvalidArgument, within
from opwire_ops.core.limits import MAX_INPUTS
from opwire_ops.graph import registry
from opwire_ops.graph.describe import field_summary
from opwire_ops.graph.fields import REQUIRED, Field, Input
from opwire_ops.graph.op import Op
from opwire_ops.runtime.computation import Computation
from opwire_ops.wire.tensors import read_input
from opwire_ops.wire.values import Value

_ARGUMENT_TYPES = {"i_args": int, "t_args": float, "b_args": bool, "d_args": str, "s_args": str}


class OpRequest(Options):
    """An op's fields by name."""

    op_class: ClassVar[type[Op]]

    @classmethod
    def _select(cls, fields: Fields) -> Fields:
        given = super()._select(fields)
        for name, field in cls.op_class._fields.items():
            if field.default is REQUIRED and name not in given:
                raise InvalidArgument(f"{name} is missing (the fields are {', '.join(cls.op_class._fields)})")
        return given

    def build(self) -> Computation:
        op = self.op_class
        with within(op.op_name):
            given = {name: _read(op._fields[name], value) for name, value in self if name in op._fields}
        return self._of_one_op(op(**given))


@cache
def model_of(op_name: str) -> type[OpRequest]:
    """The model of the op's body, which has the name of the op's class."""
    op = registry.find(op_name)
    fields: dict[str, Any] = {name: _model_field(field) for name, field in op._fields.items()}
    config = {"title": op.op_name, "use_attribute_docstrings": False}  # it has no source to search for them
    model = pydantic.create_model(op.__name__, __base__=OpRequest, __cls_kwargs__=config, **fields)
    model.op_class = op
    return model


def _model_field(field: Field) -> tuple[Any, Any]:
    role = field.role
    annotation: Any
    if role.kind == "table":
        annotation = TableOrTensor
    elif isinstance(role, Input):
        annotation = Annotated[Items[Tensor], list_of_at_most(MAX_INPUTS)] if role.many else Tensor
    else:
        single: Any = _ARGUMENT_TYPES[role.kind]
        documented = list[single] | single if role.many else single | bool if role.switch else single
        decode = partial(Value.one_or_many, most=MAX_INPUTS) if role.many else Value.scalar
        annotation = Annotated[Any, PlainValidator(decode, json_schema_input_type=documented)]
    return annotation, pydantic.Field(... if field.default is REQUIRED else None, description=field_summary(field))


def _read(field: Field, value: Any) -> Any:
    """A field as the op's constructor takes it, which checks the arguments."""
    if value is None or not isinstance(field.role, Input):
        return value
    if field.role.many:
        return [read_input(f"{field.name}[{position}]", item) for position, item in enumerate(value)]
    if (field.inline or field.role.kind == "table") and value.kind == "a single value":
        with within(field.name):
            return value.scalar()
    return read_input(field.name, value)
