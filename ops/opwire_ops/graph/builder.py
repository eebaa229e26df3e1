"""An op from ND4J's description of it: a name, the inputs in order, and five lists of arguments."""

from collections.abc import Collection, Sequence
from typing import Any

from numpy.typing import DTypeLike

from opwire_ops.core.errors import InvalidArgument, show, within
from opwire_ops.core.limits import MAX_INPUTS
from opwire_ops.graph import registry
from opwire_ops.graph.fields import ARGUMENT_KINDS, REQUIRED, ArgumentKind, Input, integer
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
) -> Op:
    """Build an op from ND4J's description of it, as `DynamicCustomOp.builder` does.

    Args:
        name: The op's name, one of its synonyms, or its hash.
        inputs: The op's tensors, in order.
        i_args: Its integer arguments.
        t_args: Its floating-point arguments.
        b_args: Its boolean arguments.
        d_args: Its dtype arguments.
        s_args: Its string arguments.

    Returns:
        The op, as its class would have built it.

    Raises:
        UnknownOp: No op has this name or hash.
        InvalidArgument: There are too many or too few inputs or arguments, or an argument is not of its kind.
    """
    op = registry.find(name)
    with within(op.op_name):
        tensors, integers = op._respell(_listed("inputs", inputs), _listed("i_args", i_args))
        fields: dict[str, Any] = {}
        for kind, values in zip(ARGUMENT_KINDS, (integers, t_args, b_args, d_args, s_args), strict=True):
            if (listed := _listed(kind, values)) or kind == "i_args":  # empty iArgs can mean no axes
                fields |= _name_arguments(op, kind, listed)
        fields |= name_inputs(op, tensors)  # last, because an input wins over the iArg that it replaces
    return op(**fields)


def _listed(name: str, values: object) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise InvalidArgument(f"{name} must be a list, got {show(values)}")
    return list(values)


def _name_arguments(op: type[Op], kind: ArgumentKind, values: list[Any]) -> dict[str, Any]:
    fields = [field for field in op._fields.values() if field.travels_in(kind)]
    if fields and fields[-1].role.many and len(values) >= len(fields) - 1:
        values = [*values[: len(fields) - 1], values[len(fields) - 1 :]]
    if len(values) > len(fields):
        takes = f"{len(fields)} ({', '.join(field.name for field in fields)})" if fields else "none"
        raise InvalidArgument(f"got {len(values)} {kind}, but it takes {takes}")
    named = {}
    for field, value in zip(fields, values, strict=False):
        with within(field.name):
            named[field.name] = integer(value) if field.inline else value
    return named


def name_inputs(op: type[Op], tensors: list[Any], without: Collection[str] = ()) -> dict[str, Any]:
    """The op's tensors, given in order, by field name. The fields in `without` are given some other way."""
    fields = [field for field in op._fields.values() if isinstance(field.role, Input) and field.name not in without]
    variadic = any(field.role.many for field in fields)
    least = sum(field.default is REQUIRED and not field.inline for field in fields)
    most = MAX_INPUTS + len(fields) - 1 if variadic else len(fields)
    if not least <= len(tensors) <= most:
        takes = f"{least} to {most}" if least < most else least
        names = ", ".join(field.name for field in fields) or "all are named"
        raise InvalidArgument(f"got {len(tensors)} input(s), but it takes {takes} ({names})")
    if variadic:
        split = len(tensors) - len(fields) + 1
        tensors = [tensors[:split], *tensors[split:]]
    return {field.name: tensor for field, tensor in zip(fields, tensors, strict=False)}
