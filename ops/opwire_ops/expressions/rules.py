"""Rules that choose their ops by a tensor's dtype or rank, and that wait for a server if only it knows them."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Annotated, Any, TypeAlias

from opwire_ops import catalog as ops
from opwire_ops.core.spec import Spec
from opwire_ops.graph.expression import RULES
from opwire_ops.graph.fields import Argument, DataList
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import static_spec
from opwire_ops.graph.op import Op
from opwire_ops.graph.pending import Pending
from opwire_ops.graph.tensors import Output, Stored, Tensor, TensorLike, actual

_Rule: TypeAlias = Callable[..., Op]


class _Source(IntEnum):
    """How sure a tensor's spec is, by the least sure of the leaves that it depends on."""

    DECLARED = 0  # data and placeholders
    LAST_SEEN = 1  # a stored tensor with a spec, which may be replaced
    SERVER = 2  # a stored tensor that has only a name


def _source(tensor: TensorLike) -> _Source:
    """Each op keeps its answer, so a chain of such calls takes linear time."""

    def of(x: TensorLike) -> _Source:
        if isinstance(x, Stored):
            return _Source.SERVER if x.dtype is None else _Source.LAST_SEEN
        op = x.op if isinstance(x, Output) else x
        return _Source(vars(op)["_spec_source"]) if isinstance(op, Op) else _Source.DECLARED

    for node in Graph([actual(tensor)], stop=lambda op: "_spec_source" in vars(op)).nodes:
        vars(node)["_spec_source"] = max((of(x.tensor) for x in node._operands), default=_Source.DECLARED)
    return of(actual(tensor))


def _spec_or_none(tensor: TensorLike) -> Spec | None:
    return None if _source(tensor) is _Source.SERVER else static_spec(tensor)


RULES["spec"] = _spec_or_none


class _SpecOnServer(Exception):
    """A rule asked for a spec that only a server knows."""


def needed_spec(tensor: TensorLike) -> Spec:
    """The spec of a tensor, for a rule. If only a server knows it, the rule stops here, and is run again later."""
    if (spec := _spec_or_none(tensor)) is None:
        raise _SpecOnServer
    return spec


def widened(x: Tensor, dtype: str) -> Op:
    """`x` in a dtype that holds all its values. If a stored tensor changes the dtype of `x`, this fails."""
    if _source(x) is _Source.LAST_SEEN:
        spec = static_spec(x)
        x = ops.CheckUnchanged(x, x, spec.dtype, [-1] * len(spec.shape))
    return ops.Cast(x, dtype)


def rule(function: _Rule) -> _Rule:
    """Enter a function in `RULES` under its name. Its tensors may lie within tuples and slices."""

    def apply(*args: Any) -> Op:
        try:
            return function(*args)
        except _SpecOnServer:
            return PendingExpression.of(function, args)

    RULES[function.__name__] = apply
    return function


class PendingExpression(Pending):
    """A call of a rule. `call` is the rule and its arguments, with the class `Tensor` in place of each of `inputs`."""

    op_name = "expression"

    inputs: DataList
    call: Annotated[tuple[_Rule, Any], Argument("s_args", tuple)]

    @classmethod
    def of(cls, function: _Rule, args: tuple[Any, ...]) -> Op:
        inputs = []

        def take(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            inputs.append(value)
            return Tensor

        call = function, _mapped(take, args)
        return cls(inputs, call)

    def _expand(self) -> Iterable[Tensor]:
        (function, args), inputs = self.call, iter(self.inputs)
        op = function(*_mapped(lambda value: next(inputs) if value is Tensor else value, args))
        return [op.named(self._name) if self._name else op]

    def __repr__(self) -> str:
        return f"PendingExpression({self.call[0].__name__})"


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` applied to everything in its tuples and slices."""
    if isinstance(value, slice):
        return slice(*_mapped(change, (value.start, value.stop, value.step)))
    return tuple(_mapped(change, each) for each in value) if isinstance(value, tuple) else change(value)
