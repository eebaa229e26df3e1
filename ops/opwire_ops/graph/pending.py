"""The base of the stand-ins for ops that can be built only once a server has told its stored tensors' specs."""

from collections.abc import Iterable

from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Tensor


class Pending(Op):
    """A node that is never sent or run, because `deferred.resolve` puts other ops in its place first."""

    def _expand(self) -> Iterable[Tensor]:
        """What stands for each output, now that every stored tensor upstream has its spec."""
        raise NotImplementedError
