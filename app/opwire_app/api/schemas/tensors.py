"""The forms of a tensor. These models describe them; `opwire_ops.wire.tensors` reads them, without copying data."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from opwire_app.api.schemas.envelope import left_undecoded
from opwire_ops.core import dtypes
from opwire_ops.core.names import STORED_NAME, TABLE_PREFIX
from opwire_ops.wire.values import Value

Dtype = Annotated[str, Field(examples=list(dtypes.ALL))]
Shape = list[NonNegativeInt | None]
StoredName = Annotated[str, Field(pattern=f"^{STORED_NAME}$")]


class TypedTensor(BaseModel):
    """A tensor with its dtype. Only `/infer` and a saved graph take one without `data`, or with a null dimension."""

    dtype: Dtype
    shape: Shape | None = None
    data: Any = Field(
        default=None,
        examples=[[0]],
        description="A flat or nested list; in msgpack, also little-endian bytes in C order.",
    )


class StoredTensor(BaseModel):
    """A tensor that the server keeps, or for a table's op, `tables/` and the name of an embedding table."""

    ref: Annotated[str, Field(pattern=f"^(?:{TABLE_PREFIX})?{STORED_NAME}$")]


UntypedTensor = Annotated[
    list[Any] | float | bool | Literal["NaN", "Infinity", "-Infinity"],
    Field(description="A number or nested lists of them, which takes the dtype that the op needs."),
]
Tensor = Annotated[Value, left_undecoded(TypedTensor | StoredTensor | UntypedTensor)]
TableOrTensor = Annotated[Value, left_undecoded(StoredName | TypedTensor | StoredTensor | UntypedTensor)]
