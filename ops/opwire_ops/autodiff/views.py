"""The view of an op that its `_vjp` has, in which `2 * self.x` builds an op even if `x` is an array or a list."""

from collections.abc import Sequence

from opwire_ops import catalog as ops
from opwire_ops.core.spec import Known, Spec
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.fields import Input
from opwire_ops.graph.op import STEM, Op, Operand
from opwire_ops.graph.tensors import Constant, Tensor, TensorLike, read_data


def with_graph_tensors(node: Op, specs: Sequence[Spec]) -> Op:
    """A stand-in for `node` whose inputs are all graph tensors, of the dtypes in `specs`.

    It has no name, so `self.replace(...)` gives a new op of the gradient, which can share a graph with `node`.
    """
    operands = tuple(x._replace(tensor=_graph_tensor(x, spec)) for x, spec in zip(node._operands, specs, strict=True))
    tensors = (operand.tensor for operand in operands)
    view = object.__new__(type(node))
    vars(view).update(vars(node), _operands=operands, _stands_for=node, _name=None, _stem=STEM.get())
    for name, field in node._fields.items():
        if isinstance(field.role, Input) and (value := getattr(node, name)) is not None:
            vars(view)[name] = tuple(next(tensors) for _ in value) if field.role.many else next(tensors)
    return view


def _graph_tensor(operand: Operand, spec: Spec) -> TensorLike:
    x = operand.tensor
    if isinstance(x, Tensor) or (operand.role.inline and isinstance(x, int)):
        return x
    if not isinstance(data := read_data(x), Untyped):
        return Constant(x)
    if data.written == "float64" and not isinstance(x, float):  # a later gradient may be with respect to this list
        return ops.Cast(x, spec.dtype)
    assert isinstance(spec, Known)
    return Constant(spec.values)
