"""Running ops in this process."""

from collections.abc import Iterable
from typing import Any

from opwire_ops.core.dtypes import Array
from opwire_ops.core.memory import Budget, Lease, default_limit
from opwire_ops.graph.feeds import Feeds
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.kept import prepare
from opwire_ops.runtime.planning import Backend
from opwire_ops.runtime.results import Wanted, deliver, destinations, outputs_of


def run(ops: Wanted, *, feeds: Feeds | None = None, out: Any = None, backend: Backend = "auto") -> Any:
    """Computes ops in this process.

    Args:
        ops: An op, or a list of ops. They may be built from other ops.
        feeds: Data for each placeholder, by its name.
        out: An array, or one for each output, to write the results to.
        backend: `"numpy"`, `"numba"`, or `"auto"`, which is Numba if it is installed, except for dense ops on tensors
            so small that NumPy is quicker. An op that has no kernel for its dtype and shapes always runs on NumPy.

    Returns:
        An array for an op, a tuple of arrays if the op has several outputs, and a list of those for a list of ops.

    Raises:
        OpwireError: The subclass that a server would answer with, such as `ShapeMismatch` or `IndexOutOfRange`.
    """
    plan, data = prepare(outputs_of(ops), feeds, backend)
    targets = destinations(out, len(plan.graph.outputs))
    outputs = execute(plan, Lease(Budget(default_limit())), late=data)
    return deliver(ops, _unshared(outputs, data.values()), targets)


def _unshared(outputs: list[Array], inputs: Iterable[Array]) -> list[Array]:
    """The outputs, with a copy of each that is a view of an input or of an earlier output."""
    taken = set(map(_owner, inputs))
    results = []
    for output in outputs:
        owner = _owner(output)
        results.append(output.copy() if owner in taken or not output.flags.writeable else output)
        taken.add(owner)
    return results


def _owner(array: Any) -> int:
    while getattr(array, "base", None) is not None:
        array = array.base
    return id(array)
