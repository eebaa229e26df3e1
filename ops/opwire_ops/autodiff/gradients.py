"""Reverse-mode differentiation. A gradient is more ops, so it can be sent, run and differentiated again."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any, overload

from opwire_ops import catalog as ops
from opwire_ops.autodiff.assumptions import checked, infer_assuming_least
from opwire_ops.autodiff.views import with_graph_tensors
from opwire_ops.catalog.calculus import SpecOf, identity, using_specs, wide
from opwire_ops.catalog.formula import Formula
from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, OpwireError, show, within
from opwire_ops.core.spec import Spec, agree
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.fields import Data, DataList
from opwire_ops.graph.graph import Graph, output_keys, substituted_outputs
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.op import STEM, Op, Operand
from opwire_ops.graph.pending import Pending
from opwire_ops.graph.tensors import Key, Placeholder, Stored, Tensor, TensorLike, actual, key_of, read_data

_NOT_IN_GRAPH_WARNING = (
    "is not in y's graph, so its gradient is zeros. Pass the very object that y was built from: "
    "a slice, a data frame's column and a named() op are new ones each time."
)
_TERMS_PER_SUM = 4  # terms of a gradient that are in memory together; such sums join a running float64 total


class PendingGradients(Pending):
    """A stand-in for gradients over a stored tensor of unknown dtype and rank."""

    op_name = "grad"
    _num_outputs = -1

    wrt: DataList
    y: Data
    seed: Data

    def _expand(self) -> list[Op]:
        return gradients(self.y, self.wrt, self.seed)


@overload
def grad(y: TensorLike, wrt: list[Any] | tuple[Any, ...], seed: TensorLike | None = None) -> list[Op]: ...
@overload
def grad(y: TensorLike, wrt: TensorLike, seed: TensorLike | None = None) -> Op: ...
def grad(y: TensorLike, wrt: Any, seed: TensorLike | None = None) -> Op | list[Op]:
    """Build the gradient of `sum(y * seed)` with respect to each of `wrt`.

    Args:
        y: The float tensor to differentiate.
        wrt: A float op, placeholder, stored tensor or array that `y` was built from, or a list of them.
        seed: A tensor with the dtype and shape of `y`. The default is ones.

    Returns:
        An op for `wrt`, or a list of ops if `wrt` is a list. The gradient of a tensor that `y` does not use is zeros,
        with a warning if the tensor is an op or an array.

    Raises:
        DtypeMismatch: `y` or one of `wrt` is not a float, or `seed` has another dtype than `y`.
        ShapeMismatch: `seed` has another shape than `y`, or the shapes within the graph do not fit together.
        InvalidArgument: One of `wrt` is a plain number, or `y` depends on it through an op that has no gradient.
    """
    graph = Graph([y])
    used = {*graph.leaves, *(key for node in graph.nodes for key in output_keys(node))}
    # A list may itself be an untyped tensor of the graph.
    is_one = not isinstance(wrt, list | tuple) or (len(wrt) > 0 and key_of(wrt) in used)
    tensors = [wrt] if is_one else wrt
    found = gradients(y, tensors, seed)
    for position, x in enumerate(tensors):
        if key_of(x) not in used and not isinstance(x, Placeholder | Stored):
            warnings.warn(f"wrt[{position}] {_NOT_IN_GRAPH_WARNING}", stacklevel=2)
    return found[0] if is_one else found


def gradients(y: TensorLike, wrt: Sequence[TensorLike], seed: TensorLike | None) -> list[Op]:
    """`grad` for a list of tensors, without its warning."""
    if not wrt:
        return []
    graph = Graph([y, *wrt, *([seed] if isinstance(seed, Tensor) else [])])
    if any(leaf.dtype is None for leaf in graph.stored.values()):
        return list(map(identity, PendingGradients(wrt, y, ops.ZerosLike(y) + 1 if seed is None else seed)))
    inference = infer_assuming_least(graph)
    with within("grad"):
        _check(inference, y, wrt)
        pending: defaultdict[Key, list[Tensor]] = defaultdict(list)
        pending[key_of(y)].append(_seed_of(inference, y, seed))

    return list(map(_as_op, _backward(inference, pending, wrt)))


def _backward(
    inference: Inference, pending: defaultdict[Key, list[Tensor]], wrt: Sequence[TensorLike], stem: str | None = None
) -> list[Tensor]:
    """The gradients of `wrt`, given those in `pending`. Errors call the new ops `stem`, or else after their node."""
    active, spec_of = _dependents(inference, wrt), _specs_as_taken(inference)
    with using_specs(spec_of):
        for node in reversed(inference.graph.nodes):
            keys = output_keys(node)
            if any(key in pending and key in active for key in keys):
                seeds = [_summed_gradient(pending, output, spec_of) for output in node]
                before = STEM.set(stem or f"{node._name or node.op_name}.grad")
                try:
                    for key, gradient in _pull_back(node, inference.operands[node], seeds, active):
                        pending[key].append(gradient)
                except OpwireError as error:
                    raise inference.graph.blame(error, node) from None
                finally:
                    STEM.reset(before)
    return [_summed_gradient(pending, x, spec_of) for x in wrt]


def _check(inference: Inference, y: TensorLike, wrt: Sequence[TensorLike]) -> None:
    for position, x in enumerate(wrt):
        if type(x) in (int, float):  # Python shares one object among equal literals
            raise InvalidArgument(f"wrt[{position}] = {show(x)} is a plain number; use an array or a Placeholder")
    labelled = {"y": y} | {f"wrt[{position}]": x for position, x in enumerate(wrt)}
    for label, x in labelled.items():
        if (dtype := inference.spec_of(x).dtype) not in dtypes.FLOATS:
            raise DtypeMismatch(f"{label} is {dtype}, but only floats have gradients")


def _seed_of(inference: Inference, y: TensorLike, seed: TensorLike | None) -> Tensor:
    """The gradient of `y` itself. Every other gradient flows from it, so it carries the checks of stored tensors."""
    watched = Graph([y]).stored.values() if inference.graph.stored else ()
    zeros = checked(ops.ZerosLike(y), watched, inference)
    if seed is None:
        return zeros + 1
    expected = inference.spec_of(y)
    if isinstance(seed, Tensor):
        given = inference.spec_of(seed)
    elif isinstance(data := read_data(seed), Untyped):
        given = Spec(expected.dtype, data.values.shape)
    else:
        given = Spec(data.dtype, data.shape)
    if given.dtype != expected.dtype:
        raise DtypeMismatch(f"y is {expected.dtype} but seed is {given.dtype}; they must agree")
    agree("seed", given.shape, expected.shape, "like y")
    return ops.MergeAddOp(inputs=[zeros, seed])  # checks the dimensions that are not known yet


def _dependents(inference: Inference, wrt: Sequence[TensorLike]) -> set[Key]:
    """The float values that vary with any of `wrt`."""
    active = set(map(key_of, wrt))
    for node in inference.graph.nodes:
        if any(x.key in active and x.role.carries_gradient for x in node._operands):
            outputs = zip(output_keys(node), inference.results[node], strict=True)
            active.update(key for key, spec in outputs if spec.dtype in dtypes.FLOATS)
    return active


def _specs_as_taken(inference: Inference) -> SpecOf:
    """Like `inference.spec_of`, but untyped numbers have the dtype that their op gave them."""
    taken = {
        operand.key: spec
        for node, specs in inference.operands.items()
        for operand, spec in zip(node._operands, specs, strict=True)
        if operand.role.shared
    }
    return lambda tensor: taken.get(key_of(tensor)) or inference.spec_of(tensor)


def _pull_back(node: Op, specs: list[Spec], seeds: list[Tensor], active: set[Key]) -> list[tuple[Key, Tensor]]:
    """The gradient of each active input of `node`, given the gradients of its outputs."""
    wanted = [x for x in node._operands if x.key in active and x.role.carries_gradient]
    if not wanted:
        return []
    if not node._has_gradient():
        raise InvalidArgument("it has no gradient")
    if isinstance(node, Formula) and type(node)._vjp is Op._vjp:
        return _through_formula(node, specs, seeds, wanted)
    by_field = with_graph_tensors(node, specs)._vjp(*seeds)
    by_label: dict[str, Tensor] = {}
    for name, gradient in by_field.items():
        if isinstance(gradient, Tensor):
            by_label[name] = gradient
        else:
            by_label.update((f"{name}[{position}]", each) for position, each in enumerate(gradient))
    for operand in wanted:
        if operand.label not in by_label:
            raise InvalidArgument(
                f"it has a gradient with respect to {' and '.join(by_field)} only, not {operand.label}"
            )
    return [(operand.key, actual(by_label[operand.label])) for operand in wanted]


def _through_formula(
    node: Formula, specs: list[Spec], seeds: list[Tensor], wanted: list[Operand]
) -> list[tuple[Key, Tensor]]:
    """Differentiate the formula's body, and put the node's inputs and seeds in place of its placeholders."""
    body = node._new_body(specs)  # whose ops are named for the gradient
    view = with_graph_tensors(node, specs)
    tensors = {key_of(x): actual(operand.tensor) for x, operand in zip(body.inputs, view._operands, strict=True)}
    pending: defaultdict[Key, list[Tensor]] = defaultdict(list)
    given = dict(body.specs)
    for position, (output, spec, seed) in enumerate(zip(body.outputs, body.results, seeds, strict=True)):
        stand_in = Placeholder(f"seeds[{position}]", spec.dtype, spec.shape)
        pending[key_of(output)].append(stand_in)
        tensors[key_of(stand_in)], given[key_of(stand_in)] = seed, spec
    inputs = {x.name: x for x in body.inputs}
    found = _backward(Inference(body, given=given), pending, [inputs[x.label] for x in wanted], STEM.get())
    gradients: list[Any] = substituted_outputs(Graph(found), tensors)
    return [(operand.key, gradient) for operand, gradient in zip(wanted, gradients, strict=True)]


def _summed_gradient(pending: dict[Key, list[Tensor]], tensor: TensorLike, spec_of: SpecOf) -> Tensor:
    """The sum of the terms that have flowed back to `tensor`. The sum replaces them, so it is built only once."""
    parts = pending.get(key_of(tensor))
    if not parts:
        return ops.ZerosLike(tensor)
    if len(parts) > 1:
        parts[:] = [_sum(parts, spec_of(tensor).dtype)]
    return parts[0]


def _sum(parts: list[Tensor], dtype: str) -> Tensor:
    sums = [
        ops.MergeAddOp(inputs=parts[first : first + _TERMS_PER_SUM]) for first in range(0, len(parts), _TERMS_PER_SUM)
    ]
    return sums[0] if len(sums) == 1 else ops.Cast(reduce(ops.Add, map(wide, sums)), dtype)


def _as_op(tensor: Tensor) -> Op:
    return tensor if isinstance(tensor, Op) else identity(tensor)
