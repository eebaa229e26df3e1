"""An op from ND4J's description of it: a name, the inputs in order, and five lists of arguments."""

from collections.abc import Collection, Sequence
from typing import Any

from numpy.typing import DTypeLike

from opwire_ops.core.errors import InvalidArgument, show, unknown_field, within
from opwire_ops.graph import registry
from opwire_ops.graph.fields import ARGUMENT_KINDS, REQUIRED, Input
from opwire_ops.graph.forms import PLACES, deal, read, wrong_input_count
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import TensorLike


def build(
    name: str | int,
    inputs: Sequence[TensorLike],
    *,
    i_args: Sequence[int] = (),
    t_args: Sequence[float] = (),
    b_args: Sequence[bool] = (),
    d_args: Sequence[DTypeLike] = (),
    s_args: Sequence[str] = (),
    **arguments: Any,
) -> Op:
    """Build an op from ND4J's description of it, as `DynamicCustomOp.builder` does.

    Args:
        name: The op's name, its lower-case form or a synonym, or the hash of one of those.
        inputs: The op's tensors, in order.
        i_args: Its integer arguments.
        t_args: Its floating-point arguments.
        b_args: Its boolean arguments.
        d_args: Its dtype arguments.
        s_args: Its string arguments.
        **arguments: Arguments by name, in place of their values in those lists.

    Returns:
        The op, as its class would have built it.

    Raises:
        UnknownOp: No op has this name or hash.
        InvalidArgument: There are too many or too few inputs or arguments, or an argument is not of its kind.
    """
    op = registry.find(name)
    with within(op.op_name):
        given = zip(PLACES, (i_args, t_args, b_args, d_args, s_args, inputs), strict=True)
        fields = read(op._complete_forms(), op._fields, {place: _listed(place, values) for place, values in given})
        for key, value in arguments.items():
            if key not in argument_names(op):
                raise unknown_field(key, [*ARGUMENT_KINDS, *argument_names(op)])
            if _is_given(key, fields, op):
                raise InvalidArgument(f"{key} is given twice: by name, and in the descriptor's lists or inputs")
            fields[key] = value
    return op(**fields)


def argument_names(op: type[Op]) -> list[str]:
    """The fields that may be plain values, and not tensors."""
    return [name for name, field in op._fields.items() if field.inline or not isinstance(field.role, Input)]


def _is_given(name: str, fields: dict[str, Any], op: type[Op]) -> bool:
    """Whether a descriptor set the field, which an empty list or a form's own default does not."""
    value = fields.get(name)
    implied = any(form.defaults.get(name) is value for form in op._complete_forms())
    return not (value is None or implied or (isinstance(value, list) and not value))


def _listed(name: str, values: object) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise InvalidArgument(f"{name} must be a list, got {show(values)}")
    return list(values)


def name_inputs(op: type[Op], tensors: list[Any], without: Collection[str] = ()) -> dict[str, Any]:
    """The op's tensors, given in order, by field name. The fields in `without` are given some other way."""
    fields = [field for field in op._fields.values() if isinstance(field.role, Input) and field.name not in without]
    named = deal(["*" * field.role.many + field.name for field in fields], tensors)
    required = [field.name for field in fields if field.default is REQUIRED and not field.inline]
    if named is None or len(tensors) < len(required):
        raise InvalidArgument(wrong_input_count(len(tensors), fields))
    return named
