"""A tensor of a graph that is being imported, and the one way to apply an op to such tensors."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core import untyped
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Known, Shape, Spec
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Placeholder, Tensor, key_of
from opwire_ops.importers import folding


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the model that is being imported. `tensor` is its data if it is a constant, and otherwise its op.

    `spec` is what the importer knows of it, and `inferred` is what `infer` will find. The importer knows more,
    because it follows sizes through the arithmetic that models do on shapes.
    """

    tensor: Tensor | Array
    spec: Spec
    inferred: Spec
    operands: tuple["Value", ...] = field(default=(), repr=False)  # of its op

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def rank(self) -> int:
        return len(self.spec.shape)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.tensor, np.ndarray)

    @property
    def literal(self) -> Any:
        """A constant as a Python number or list, or else None."""
        return self.tensor.tolist() if isinstance(self.tensor, np.ndarray) else None

    def required(self, name: str) -> Any:
        """The `literal` of an input that we cannot leave until the graph runs."""
        if (literal := self.literal) is None:
            raise InvalidArgument(f"{name} must be a constant, but it is only known when the graph runs")
        return literal

    def __add__(self, other: "Term") -> "Value":
        return apply(ops.Add, self, other)

    def __sub__(self, other: "Term") -> "Value":
        return apply(ops.Subtract, self, other)

    def __rsub__(self, other: "Term") -> "Value":
        return apply(ops.Subtract, other, self)

    def __mul__(self, other: "Term") -> "Value":
        return apply(ops.Multiply, self, other)

    def __truediv__(self, other: "Term") -> "Value":
        return apply(ops.Divide, self, other)

    def __lt__(self, other: "Term") -> "Value":
        return apply(ops.Less, self, other)

    def __le__(self, other: "Term") -> "Value":
        return apply(ops.LessEqual, self, other)

    def __gt__(self, other: "Term") -> "Value":
        return apply(ops.Greater, self, other)

    def __ge__(self, other: "Term") -> "Value":
        return apply(ops.GreaterEqual, self, other)

    def __and__(self, other: "Value") -> "Value":
        return apply(ops.BooleanAnd, self, other)

    def __or__(self, other: "Value") -> "Value":
        return apply(ops.BooleanOr, self, other)

    def __invert__(self) -> "Value":
        return apply(ops.BooleanNot, self)

    def __neg__(self) -> "Value":
        return apply(ops.Neg, self)


Term: TypeAlias = Value | float  # a plain number takes its siblings' dtype, as in any op


def constant(data: Any) -> Value:
    known = Known(np.asarray(data))
    return Value(known.values, known, known)


def typed(term: Any, dtype: str | None) -> Value:
    """A number or a list of them as a constant of this dtype, or else of the one it is written in. A value stays."""
    if isinstance(term, Value):
        return term
    data = untyped.from_python(term)
    return constant(data.typed(dtype or data.written or "int64"))


def placeholder(name: str, dtype: str, shape: Shape | None, default: Tensor | Array | None = None) -> Value:
    if shape is None:
        raise InvalidArgument("its rank is not declared: give it a shape, in which any dimension may be left open")
    spec = Spec(dtype, shape)
    return Value(Placeholder(name, dtype, shape, default=default), spec, spec)


def apply(kind: type[Op], /, *inputs: Any, **arguments: Any) -> Value:
    """The output of an op that has one. Its inputs are values, or numbers and lists of them."""
    (output,) = apply_all(kind, *inputs, **arguments)
    return output


def apply_all(kind: type[Op], /, *inputs: Any, **arguments: Any) -> list[Value]:
    """Each output of an op, as a constant if it can be computed now."""
    op = kind(*map(_tensor_of, inputs), **arguments)
    listed = (x for each in inputs for x in (each if isinstance(each, tuple) else [each]))
    operands = _operands(op, [x for x in listed if isinstance(x, Value)])
    specs = [x.spec for x in operands]
    results = folding.deduce(op, specs, op._infer(*op._for_hooks(specs)))
    if len(deduced := [spec.values for spec in results if _is_whole(spec)]) == len(results):
        return list(map(constant, deduced))
    if all(isinstance(x.tensor, np.ndarray) for x in operands) and (arrays := folding.fold(op, specs, results)):
        return list(map(constant, arrays))
    inferred = op._infer(*op._for_hooks([x.inferred for x in operands]))
    return [
        constant(spec.values) if _is_whole(spec) else Value(tensor, spec, seen, tuple(operands))
        for tensor, spec, seen in zip(op, results, inferred, strict=True)
    ]


def _tensor_of(x: Any) -> Any:
    """A tuple is for a field that takes several tensors."""
    return tuple(map(_tensor_of, x)) if isinstance(x, tuple) else x.tensor if isinstance(x, Value) else x


def _is_whole(spec: Spec) -> TypeGuard[Known]:
    return isinstance(spec, Known) and spec.values.dtype != object


def _operands(op: Op, given: list[Value]) -> list[Value]:
    values = {key_of(value.tensor): value for value in given}
    shared = next((values[x.key].dtype for x in op._operands if x.role.shared and x.key in values), None)
    return [values.get(x.key) or typed(x.tensor, shared if x.role.shared else None) for x in op._operands]


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else apply(ops.Cast, x, dtype=dtype)


def operands_of(x: Value, *kinds: type[Op]) -> tuple[Value, ...]:
    """The inputs of the op that made `x`, if it is of one of these kinds, and otherwise none."""
    return x.operands if type(x.tensor) in kinds else ()
