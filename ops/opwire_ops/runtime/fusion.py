"""Pooling without building the rows: a gather, perhaps times weights, that only a segment reduction reads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from opwire_ops.catalog.arithmetic import Multiply
from opwire_ops.catalog.gather import RowGather
from opwire_ops.catalog.segment import SegmentReduction
from opwire_ops.core import dtypes
from opwire_ops.core.spec import Spec, bytes_of
from opwire_ops.graph.tensors import Key
from opwire_ops.reference.reductions import Fold

if TYPE_CHECKING:
    from opwire_ops.runtime.planning import Step

_ROW_NUMBER_BYTES = 8


def fuse_pooling(steps: Sequence["Step"], outputs: Iterable[Key]) -> None:
    """Mark the gathers and the products that are to be fused. `outputs` are the values that are wanted of the steps."""
    pools = [step for step in steps if step.on_numba and isinstance(step.node, SegmentReduction)]
    if not pools:
        return
    uses = Counter([*outputs, *(key for step in steps for key in step.reads)])
    patched = {step.writes[0] for step in steps if step.patches}
    used_once: dict[Key | None, Step] = {step.writes[0]: step for step in steps if uses[step.writes[0]] == 1}
    for pool in pools:
        gather, product = used_once.get(pool.reads[0]), None
        if gather and isinstance(gather.node, Multiply):
            product = gather
            rows = [key for side, key in enumerate(product.reads) if _weighs(product, side, pool)]
            gather = used_once.get(rows[0]) if rows else None
        if gather and _pays_to_fuse(gather, *pool.specs[:2]) and gather.reads[0] not in patched:
            gather.fused = True
            if product:
                product.fused = product.on_numba = True


def _weighs(product: "Step", side: int, pool: "Step") -> bool:
    """Whether the product's input on this `side` is float rows to be summed, and the other has a weight for each."""
    assert isinstance(pool.node, SegmentReduction)
    rows, weights, ids = product.specs[side], product.specs[1 - side], pool.specs[1]
    one_each = weights.shape == ids.shape + (1,) * (len(rows.shape) - len(ids.shape))
    sums_floats = pool.node._reduction.fold is Fold.ADD and rows.dtype in dtypes.FLOATS
    return sums_floats and one_each and product.settled and rows.shape == product.results[0].shape


def _pays_to_fuse(gather: "Step", rows: Spec, segment_ids: Spec) -> bool:
    """Whether it gathers a row for each segment id, and a row is larger than the number that would stand for it."""
    if not isinstance(gather.node, RowGather):
        return False
    row = Spec(rows.dtype, rows.shape[len(segment_ids.shape) :])
    size = bytes_of(row)
    return gather.node._row_rank(*gather.specs) == len(row.shape) and (size is None or size > _ROW_NUMBER_BYTES)
