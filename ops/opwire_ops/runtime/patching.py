"""The steps that work on changes to a stored tensor, without a copy of it. Each leaves its result on the lease."""

import math
from typing import Any

import numpy as np

from opwire_ops.catalog.gather import RowGather
from opwire_ops.catalog.scatter import TableScatter
from opwire_ops.core.dtypes import Array
from opwire_ops.core.memory import Lease
from opwire_ops.reference.patches import Patched, unchanged
from opwire_ops.runtime.planning import Step

_WHAT = "the rows that it changes"


def patch(step: Step, lease: Lease, table: Array | Patched, *inputs: Array) -> Patched:
    """The result of a scatter or of a `Concat`, as changes to the stored tensor."""
    held, data = lease.held, table if isinstance(table, Patched) else unchanged(table)
    result = (
        _scatter(step, lease, data, *inputs) if isinstance(step.node, TableScatter) else _append(lease, data, inputs)
    )
    lease.reserve(held + result.nbytes - lease.held, _WHAT)
    return result


def gather_through(step: Step, lease: Lease, data: Any, *inputs: Array) -> Array:
    """The result of a gather from a `Patched`, of which it needs only the shape to locate its rows."""
    assert isinstance(step.node, RowGather)
    at = step.node._locate(data, *inputs)
    lease.reserve(step.room, "its output")
    if 0 in at.picked_shape:
        at.check()
        return np.empty(at.picked_shape, data.dtype)
    lease.reserve(scratch := at.scratch(per_position=32), "its working memory")
    gathered: Array = data.take(at.rows(), at.width).reshape(at.picked_shape)
    lease.release(scratch)
    return gathered


def _scatter(step: Step, lease: Lease, data: Any, indices: Array, updates: Array) -> Patched:
    node = step.node
    assert isinstance(node, TableScatter)
    room = 2 * updates.nbytes + 80 * indices.size  # the rows before and after, and the sorts that find them
    room += data.room_to_update(updates.size, node._locate(data, indices).width)
    lease.reserve(room if step.on_numba else room + node._scratch(updates.size, data, indices, updates), _WHAT)
    return node._patch(node._kernel if step.on_numba else node._compute, data, indices, updates)


def _append(lease: Lease, data: Patched, inputs: tuple[Array, ...]) -> Patched:
    elements, width = sum(x.size for x in inputs), math.prod(data.shape[1:])
    lease.reserve(elements * data.dtype.itemsize + 8 * elements // (width or 1), _WHAT)
    lease.reserve(data.room_to_update(elements, width), _WHAT)
    return data.appended(np.concatenate([np.atleast_1d(x) for x in inputs]))
