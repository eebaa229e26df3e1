"""What a gradient assumes of its stored tensors, which may be replaced between building it and running it.

It assumes each one's dtype and rank. It assumes a size only where that sets another rank: the length of
`gather_nd`'s index tuples, or of a shape. The gradient's ops check every assumption each time they run.
"""

from collections.abc import Iterable
from contextlib import suppress

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Spec
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.tensors import Stored, Tensor, key_of


def infer_assuming_least(graph: Graph) -> Inference:
    """The graph's specs, with every size of a stored tensor left open unless a rank depends on it."""
    with suppress(InvalidArgument):  # some rank is unknown
        return _infer(graph, fixed=set())
    integers = [name for name, stored in graph.stored.items() if stored.dtype in dtypes.INTEGERS and stored.shape]
    fixed = set(integers)
    inference = _infer(graph, fixed)
    for name in integers:
        check_deadline()
        with suppress(InvalidArgument):
            inference = _infer(graph, fixed - {name})
            fixed.remove(name)
    return inference


def _infer(graph: Graph, fixed: set[str]) -> Inference:
    """Inference that knows no size of a stored tensor, except the last dimension of those named in `fixed`."""
    given = {}
    for name, stored in graph.stored.items():
        spec = stored.spec
        assert spec is not None
        known = spec.shape[-1:] if name in fixed else ()
        given[key_of(stored)] = Spec(spec.dtype, (None,) * (len(spec.shape) - len(known)) + known)
    return Inference(graph, given=given)


def checked(x: Tensor, watched: Iterable[Stored], inference: Inference) -> Tensor:
    """`x`, through ops that fail unless each `watched` tensor still has the spec that `inference` assumed."""
    for stored in watched:
        assumed = inference.spec_of(stored)
        x = ops.CheckUnchanged(x, stored, assumed.dtype, [-1 if size is None else size for size in assumed.shape])
    return x
