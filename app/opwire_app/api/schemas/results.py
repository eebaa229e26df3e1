"""The replies."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from opwire_app.api.schemas.tensors import Dtype, Shape, StoredTensor


class Reply(BaseModel):
    """The base of the replies. A later server may add fields to any of them."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Error(Reply):
    """A failure, after which nothing has been written."""

    error: str
    code: str = Field(examples=["shape_mismatch"])


class ResultTensor(Reply):
    """A tensor in a reply."""

    dtype: Dtype
    shape: list[int]
    data: list[float | bool | str] | bytes
    """In JSON a flat list, with strings for non-finite values; in msgpack, little-endian bytes in C order."""


class Result(Reply):
    """What a computation gave."""

    outputs: SkipValidation[list[ResultTensor | StoredTensor]]
    shapes: list[list[int]]
    dtypes: list[Dtype]
    backend: Literal["numpy", "numba", "mixed"]
    """What ran."""
    names: list[str] | None = None
    """The outputs' names, if it was a graph."""


class Inferred(Reply):
    """The specs of a computation's outputs. A dimension is null if it depends on the data."""

    shapes: list[Shape]
    dtypes: list[Dtype]
    names: list[str] | None = None


class FieldSchema(Reply):
    """One input or argument of an op."""

    name: str
    kind: str
    variadic: bool
    default: Any = None
    dtypes: list[Dtype] | None = None


class OpSchema(Reply):
    """An op's names, fields and properties. A count of -1 means any number."""

    name: str
    synonyms: list[str]
    family: str
    hash: str
    """ND4J's hash of the name, as a decimal string because it exceeds 2^53."""
    num_inputs: int
    num_outputs: int
    num_i_args: int
    num_t_args: int
    allows_inplace: bool
    inputs: list[FieldSchema]
    arguments: list[FieldSchema]
    onnx_names: list[str]
    tensorflow_names: list[str]
    backends: list[str]
    differentiable: bool
    forms: list[str]
    """The layouts of its descriptor."""
    unlike_nd4j: str
    """How it differs from ND4J's op, if it does."""


class OpListing(Reply):
    """Every op."""

    ops: list[OpSchema]


class TensorSummary(Reply):
    """A stored tensor."""

    name: str
    dtype: Dtype
    shape: list[int]
    bytes: int


class OpenInput(Reply):
    """An input that each run of a saved graph gives."""

    dtype: Dtype
    shape: Shape


class GraphSummary(Reply):
    """A saved graph."""

    name: str
    inputs: dict[str, OpenInput]
    outputs: list[str]


class DamagedFile(Reply):
    """A stored tensor or a saved graph that cannot be read."""

    name: str
    error: str


class TensorListing(Reply):
    """Every stored tensor."""

    tensors: list[TensorSummary | DamagedFile]


class GraphListing(Reply):
    """Every saved graph."""

    graphs: list[GraphSummary | DamagedFile]


class Health(Reply):
    """A probe's answer."""

    status: Literal["live", "ready"]


class Restored(Reply):
    """The names that a restore has put in place."""

    tensors: list[str]
    graphs: list[str]
    tables: list[str]
