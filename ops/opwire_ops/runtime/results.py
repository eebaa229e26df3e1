"""The caller's side of `run`: from the ops that it names to a graph, and from outputs back to its result."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, ShapeMismatch, show
from opwire_ops.core.spec import text
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.tensors import Tensor

Wanted: TypeAlias = Tensor | Sequence[Tensor]


def outputs_of(wanted: Wanted) -> list[Tensor]:
    """Every output of one op, or of a list of ops."""
    return [output for tensor in _listed(wanted) for output in tensor._outputs()]


def graph_of(wanted: Wanted) -> Graph:
    return Graph(outputs_of(wanted))


def _listed(wanted: Wanted) -> Sequence[Tensor]:
    tensors: Sequence[Any] = wanted if isinstance(wanted, list | tuple) else [wanted]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise InvalidArgument(f"expected an op or a list of ops, got {show(tensor)}")
    return tensors


def destinations(out: Any, count: int) -> list[Array | None]:
    """`out` as one array, or None, for each output."""
    if out is None:
        return [None] * count
    targets = list(_flatten(out))
    if len(targets) != count:
        raise InvalidArgument(f"out has {len(targets)} array(s), expected one for each of {count} output(s)")
    for target in targets:
        if target is not None and not (isinstance(target, np.ndarray) and target.flags.writeable):
            raise InvalidArgument(f"out must hold writable NumPy arrays, got {show(target)}")
    return targets


def _flatten(out: Any) -> Iterator[Any]:
    for item in out if isinstance(out, list | tuple) else [out]:
        yield from item if isinstance(item, list | tuple) else [item]


def deliver(wanted: Wanted, outputs: Sequence[Array], targets: Sequence[Array | None]) -> Any:
    """The outputs, arranged as `wanted` is. No target is written unless all of them fit."""
    pairs = [(output, target) for output, target in zip(outputs, targets, strict=True) if target is not None]
    for output, target in pairs:
        if (dtype := dtypes.name_of(target.dtype)) != dtypes.name_of(output.dtype):
            raise DtypeMismatch(f"out is {dtype} but the result is {output.dtype}; they must agree")
        if target.shape != output.shape:
            raise ShapeMismatch(f"out has shape {text(target.shape)}, expected {text(output.shape)} like the result")
    for output, target in pairs:
        target[...] = output
    arrays = iter([output if target is None else target for output, target in zip(outputs, targets, strict=True)])
    if isinstance(wanted, Tensor):
        return _result_of(wanted, arrays)
    return [_result_of(tensor, arrays) for tensor in wanted]


def _result_of(tensor: Tensor, arrays: Iterator[Array]) -> Array | tuple[Array, ...]:
    count = len(tensor._outputs())
    return next(arrays) if count == 1 else tuple(islice(arrays, count))
