"""Pickling and deep-copying a graph of any depth.

`pickle` and `copy.deepcopy` recurse into an op's inputs, but stop at any object that they have already copied. So an
op's state begins with the ops upstream of it, inputs first, and the recursion is never more than two ops deep.
Both keep their own record of what they have copied, so shared ops and arrays stay shared.
"""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opwire_ops.graph.tensors import Output, Placeholder, Stored, Tensor

if TYPE_CHECKING:
    from opwire_ops.graph.op import Op


class _Listed(threading.local):
    """The ids of the ops that this thread's current copy has listed. Listing each op once keeps the time linear."""

    def __init__(self) -> None:
        self.ids: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        # Each pickler or deep copy reduces an object only once, so this call marks the start of a new copy.
        self.ids = set()
        return list, ()


_listed = _Listed()


class _Upstream:
    """An object that is copied as the list of an op's upstream ops that are not listed yet, each after its inputs."""

    def __init__(self, op: "Op") -> None:
        self._op = op

    def __reduce__(self) -> tuple[Any, ...]:
        listed, ordered = _listed.ids, []
        listed.add(id(self._op))
        stack = [(self._op, _input_ops(self._op))]
        while stack:
            op, inputs = stack[-1]
            source = next((each for each in inputs if id(each) not in listed), None)
            if source is None:
                ordered.append(op)
                stack.pop()
            else:
                listed.add(id(source))
                stack.append((source, _input_ops(source)))
        return list, (ordered[:-1],)  # the last is the op itself


def _input_ops(op: "Op") -> Iterator[Any]:
    for operand in op._operands:
        if isinstance(operand.tensor, Output):
            yield operand.tensor.op
        elif isinstance(operand.tensor, Tensor) and not isinstance(operand.tensor, Placeholder | Stored):
            yield operand.tensor


def upstream_of(op: "Op") -> object:
    """The first entry of an op's state. Copying it copies the ops upstream; its own copy is of no use."""
    return _listed, _Upstream(op)
