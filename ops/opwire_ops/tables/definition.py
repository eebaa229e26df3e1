"""What is chosen when a table is created, and never changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show, within
from opwire_ops.core.limits import MAX_TABLE_DIM
from opwire_ops.core.spec import Spec
from opwire_ops.tables.choices import whole_number
from opwire_ops.tables.initializers import Initializer, Normal
from opwire_ops.tables.optimizers import SGD, Optimizer


@dataclass(frozen=True)
class Definition:
    """A table's width, dtype, initial rows and optimizer. `dtype` may be given in any form that names one."""

    dim: int
    dtype: str = "float32"
    init: Initializer = field(default_factory=Normal)
    optimizer: Optimizer = field(default_factory=SGD)

    def __post_init__(self) -> None:
        vars(self).update(dim=whole_number("dim", self.dim, 1, MAX_TABLE_DIM), dtype=dtypes.parse(self.dtype))
        if self.dtype not in dtypes.FLOATS:
            raise DtypeMismatch(f"dtype is {self.dtype}, expected one of {', '.join(dtypes.FLOATS)}")
        if not isinstance(self.init, Initializer):
            raise InvalidArgument(f"init is {show(self.init)}, expected Normal(), Uniform() or Zeros()")
        if self.init._sampling().bound > dtypes.finite_range(self.dtype)[1]:
            raise InvalidArgument(f"init is {self.init}, whose values would overflow {self.dtype}")
        if not isinstance(self.optimizer, Optimizer):
            raise InvalidArgument(
                f"optimizer is {show(self.optimizer)}, expected opwire's SGD(), Adagrad(), RowWiseAdagrad() or Adam()"
            )

    @property
    def spec(self) -> Spec:
        """The table as a graph sees it. The number of rows is open, so that a plan stays good while the table grows."""
        return Spec(self.dtype, (None, self.dim))

    @property
    def wide_dtype(self) -> str:
        """The dtype of the optimizer's state, of gradients and of scores, which is at least float32."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def row_bytes(self) -> int:
        return self.dim * dtypes.NUMPY[self.dtype].itemsize

    @property
    def record_bytes(self) -> int:
        """The bytes of a row with its state, its key and the time of its last write."""
        return self.row_bytes + self.optimizer._state_width(self.dim) * dtypes.NUMPY[self.wide_dtype].itemsize + 16

    def to_dict(self) -> dict[str, Any]:
        """The definition as a request or a file holds it."""
        return vars(self) | {"init": self.init.to_dict(), "optimizer": self.optimizer.to_dict()}

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> Self:
        """Reads what `to_dict` gives, and ignores any other field."""
        with within("init"):
            init = Initializer.from_dict(given["init"])
        with within("optimizer"):
            optimizer = Optimizer.from_dict(given["optimizer"])
        return cls(given["dim"], given["dtype"], init, optimizer)
