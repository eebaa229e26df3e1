"""What can stand as an op's input: data, or a `Tensor` that has none until its graph runs."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opwire_ops.core import dtypes, untyped
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show, within
from opwire_ops.core.names import check_name, check_reference
from opwire_ops.core.spec import Known, Shape, Spec, agree
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.expression import Expression

if TYPE_CHECKING:
    from opwire_ops.graph.op import Op

Key: TypeAlias = tuple[int | str, int]  # (an object's id or a name, the output's number or -1 if it is stored)


class Tensor(Expression):
    """A value in a graph: an op, an op's output, a placeholder or a stored tensor. Expressions on it build ops."""

    _stands_for: Any = None  # set on the stand-ins that a `_vjp` sees; an op that is given one takes this instead

    # The inference module sets this. That module imports this one, so this one cannot import it.
    _infer_specs: ClassVar[Callable[[Sequence["TensorLike"]], list[Spec]]]

    def infer(self) -> list[Spec]:
        """Find the dtype and shape of each output, without computing anything.

        Returns:
            A `Spec` for each output. A dimension is None if it depends on data or on an open dimension.

        Raises:
            ShapeMismatch: The shapes of some op's inputs do not fit together.
            DtypeMismatch: Some op cannot take the dtype of an input.
            InvalidArgument: An argument is out of range, a rank cannot be inferred, or a `Stored` has only a name.
        """
        return Tensor._infer_specs(self._outputs())

    def _outputs(self) -> list["Tensor"]:
        return [self]


TensorLike: TypeAlias = Tensor | ArrayLike | Untyped


@dataclass(frozen=True, init=False, repr=False)
class Placeholder(Tensor):
    """An input that is fed by name when the graph runs.

    Args:
        name: The key of its data in `feeds`.
        dtype: The dtype that a feed must have, as a name or a NumPy dtype.
        shape: The shape that a feed must have. None allows any size on that axis.
        default: The data, or the `Stored`, that a run uses if it has no feed for the placeholder.

    Raises:
        InvalidArgument: The name, the dtype's name or the shape is not valid.
        DtypeMismatch: The NumPy dtype is not one of opwire's, or `default` has another dtype.
        ShapeMismatch: `default` has another shape.
    """

    name: str
    dtype: str
    shape: Shape
    default: "Array | Stored | None" = field(compare=False)

    def __init__(
        self, name: str, dtype: DTypeLike, shape: Iterable[SupportsIndex | None], *, default: Any = None
    ) -> None:
        spec = Spec(dtype, shape)
        vars(self).update(name=check_name(name), dtype=spec.dtype, shape=spec.shape, default=default)
        if default is not None and not isinstance(default, Stored):
            with within(f"placeholder {show(name)}"):
                vars(self)["default"] = self._read(default, "its default").values

    def _read(self, value: Any, subject: str) -> Known:
        """Data for the placeholder, which errors call `subject`."""
        data = read_data(value)
        known = Known(data.typed(self.dtype) if isinstance(data, Untyped) else data)
        self._check(known, subject)
        return known

    def _check(self, spec: Spec, subject: str) -> None:
        if spec.dtype != self.dtype:
            raise DtypeMismatch(f"{subject} is {spec.dtype}, expected {self.dtype}")
        agree(subject, spec.shape, self.shape, "as declared")

    def __repr__(self) -> str:
        return f"Placeholder({self.name!r}, {self.dtype!r}, {self.shape})"


@dataclass(frozen=True, init=False, repr=False)
class Stored(Tensor):
    """A tensor that a server keeps under `name`, as it is when a request runs.

    `dtype` and `shape` describe the tensor as it was last seen, so that `infer` and `grad` need no server. A gradient
    that was built from them fails if the tensor has another dtype or rank when it runs.

    Args:
        name: The tensor's name on the server.
        dtype: The tensor's dtype, if it is known.
        shape: The tensor's shape, if it is known. Give both `dtype` and `shape`, or neither.

    Raises:
        InvalidArgument: The name, the dtype's name or the shape is not valid, or only one of the last two is given.
        DtypeMismatch: The NumPy dtype is not one of opwire's.
    """

    name: str
    dtype: str | None = field(compare=False)
    shape: Shape | None = field(compare=False)

    def __init__(
        self, name: str, dtype: DTypeLike | None = None, shape: Iterable[SupportsIndex | None] | None = None
    ) -> None:
        if (dtype is None) != (shape is None):
            raise InvalidArgument("give a stored tensor both its dtype and its shape, or neither")
        spec = None if dtype is None or shape is None else Spec(dtype, shape)
        vars(self).update(name=check_reference(name), dtype=spec and spec.dtype, shape=spec and spec.shape)

    @property
    def spec(self) -> Spec | None:
        """The tensor's last seen dtype and shape, or None if only its name is known."""
        return None if self.dtype is None or self.shape is None else Spec(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"Stored({self.name!r}, {self.dtype!r}, {self.shape})" if self.dtype else f"Stored({self.name!r})"


@dataclass(frozen=True, repr=False)
class Output(Tensor):
    """`op[index]`: one output of an op that has several."""

    op: "Op"
    index: int

    def __repr__(self) -> str:
        return f"{self.op!r}[{self.index}]"


class Constant(Tensor):
    """Data as a graph tensor, so that arithmetic on it builds ops. An op that is given one holds the data itself."""

    def __init__(self, data: TensorLike) -> None:
        self._stands_for = data


def actual(tensor: Any) -> Any:
    """What a stand-in stands for. Anything else is itself."""
    return tensor._stands_for if isinstance(tensor, Tensor) and tensor._stands_for is not None else tensor


def key_of(tensor: object) -> Key:
    """A tensor's key in a graph. Placeholders and stored tensors are keyed by name, and all else by identity."""
    if not isinstance(tensor, Tensor):
        return id(tensor), 0
    if isinstance(tensor, Output):
        return id(tensor.op), tensor.index
    if isinstance(tensor, Stored):
        return tensor.name, -1
    return (tensor.name if isinstance(tensor, Placeholder) else id(tensor)), 0


def read_data(value: Any) -> Array | Untyped:
    """A user's data as an array or as untyped numbers. An array is not copied, and keeps its memory layout."""
    if isinstance(value, Untyped) or (type(value) is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8):
        return value
    if isinstance(value, Tensor):
        raise InvalidArgument(f"expected data, got {show(value)}, which has none until it is run")
    if isinstance(value, list | tuple | range | int | float) and not isinstance(value, np.generic):
        return untyped.from_python(value)
    try:
        array = _as_array(value)
    except (TypeError, ValueError, RuntimeError) as error:  # torch raises all three, with good advice
        raise DtypeMismatch(f"NumPy cannot read this {type(value).__name__}: {error}") from None
    if array.dtype.kind in "OUS" and not array.ndim:
        raise DtypeMismatch(f"expected an array, a list or a number, got {show(value)}")
    dtypes.name_of(array.dtype)
    if np.ma.is_masked(value):
        raise DtypeMismatch("some of its elements are masked, and a tensor has no mask: fill them first")
    return array


def _as_array(value: Any) -> Array:
    """`np.asarray`, which by itself refuses a torch tensor that requires grad or holds bfloat16."""
    torch = sys.modules.get("torch")  # a program that has a torch tensor has imported torch
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16)).view(dtypes.NUMPY["bfloat16"])
    return np.asarray(tensor)
