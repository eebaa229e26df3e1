"""PyTorch modules whose rows are an opwire table's. The backward pass applies the table's optimizer."""

from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional

from opwire._encoding import read_array
from opwire._tables import Mode, Table
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.keys import as_keys
from opwire_ops.tables.arguments import MODES, Bags
from opwire_ops.tables.choices import one_of

__all__ = ["Embedding", "EmbeddingBag"]


class _TableModule(torch.nn.Module):  # type: ignore[misc]
    """A module that has no parameters, since its rows and their optimizer are on the server."""

    def __init__(self, table: Table, *, lr: float | None = None, freeze: bool = False) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise InvalidArgument(f"expected a table from a Client, such as client.table(name), got {show(table)}")
        self.table, self.embedding_dim, self.lr, self.freeze = table, table.dim, lr, freeze
        self._dtype: torch.dtype = getattr(torch, table.dtype)

    def extra_repr(self) -> str:
        return repr(self.table)

    def _learns(self) -> bool:
        return torch.is_grad_enabled() and not self.freeze

    def _fetch(self, keys: Array, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the position of each key among the distinct keys, and their rows, whose gradient takes a step."""
        distinct, positions = np.unique(keys, return_inverse=True)
        # Half precision would lose most of a sum over many repeats of a key.
        rows = _tensor(self.table.lookup(distinct)).to(torch.promote_types(self._dtype, torch.float32))

        def step(grads: torch.Tensor | None) -> None:
            if grads is not None:  # a later op may pass no gradient back
                self.table.step(distinct, grads, self.lr)

        if self._learns():
            rows.requires_grad_().register_hook(step)
        return torch.as_tensor(positions, device=device), rows.to(device)


class Embedding(_TableModule):
    """`torch.nn.Embedding` for any 64-bit keys. Each call's backward pass takes one step of the table's optimizer.

    Args:
        table: The table that holds the rows.
        lr: The learning rate, in place of the optimizer's. A schedule may set the attribute between steps.
        freeze: Whether to leave the table as it is.
    """

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, input: Any) -> torch.Tensor:
        """Returns a row for each key in `input`, a tensor, an array or a list. It raises as `Table.lookup` does."""
        return functional.embedding(*self._fetch(as_keys(_on_cpu(input)), _device_of(input))).to(self._dtype)


class EmbeddingBag(_TableModule):
    """`torch.nn.EmbeddingBag` for any 64-bit keys. It learns as `Embedding` does, and takes the same arguments.

    Args:
        mode: As for `Table.pool`. The default is torch's.
    """

    def __init__(self, table: Table, mode: Mode = "mean", *, lr: float | None = None, freeze: bool = False) -> None:
        super().__init__(table, lr=lr, freeze=freeze)
        self.mode = cast(Mode, one_of("mode", mode, MODES))

    def extra_repr(self) -> str:
        return f"{self.table!r}, mode={self.mode!r}"

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, input: Any, offsets: Any = None, per_sample_weights: Any = None) -> torch.Tensor:
        """Returns a row for each bag. The arguments and errors are those of `Table.pool`, or a jagged tensor."""
        weights, device = per_sample_weights, _device_of(input)
        if getattr(input, "is_nested", False):
            input, offsets = input.values(), input.offsets()[:-1]
            weights = None if weights is None else weights.values()
        arguments = as_keys(_on_cpu(input)), _array(offsets), _array(weights), self.mode
        if not (self._learns() or (torch.is_grad_enabled() and getattr(weights, "requires_grad", False))):
            return _tensor(self.table.pool(*arguments)).to(device)  # with no gradient, the rows need not travel

        bags = Bags.of(*arguments)
        positions, rows = self._fetch(bags.keys, device)
        bounds = torch.as_tensor(bags.bounds, device=device)
        factors = weights if isinstance(weights, torch.Tensor) else bags.weights
        pooled = functional.embedding_bag(
            positions,
            rows,
            bounds,
            mode="max" if self.mode == "max" else "sum",  # torch takes weights only for a sum
            per_sample_weights=None if factors is None else torch.as_tensor(factors).flatten().to(rows),
            include_last_offset=True,
        )
        counts = bounds.diff().clamp(min=1).to(rows.dtype)[:, None]
        return (pooled / counts ** {"mean": 1, "sqrt_n": 0.5}.get(self.mode, 0)).to(self._dtype)


def _tensor(rows: Array) -> torch.Tensor:
    """The same memory as a tensor. It goes through integers, since `from_numpy` does not know bfloat16."""
    return torch.from_numpy(rows.view(f"i{rows.itemsize}")).view(getattr(torch, rows.dtype.name))


def _device_of(data: Any) -> Any:
    return data.device if isinstance(data, torch.Tensor) else "cpu"


def _on_cpu(data: Any) -> Any:
    return data.cpu() if isinstance(data, torch.Tensor) else data


def _array(data: Any) -> Array | None:
    return None if data is None else read_array(_on_cpu(data))
