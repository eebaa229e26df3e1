"""The bodies of the `/tables` routes, and their replies."""

import dataclasses
import operator
from collections.abc import Callable
from functools import reduce
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, PlainValidator, ValidationInfo, create_model

from opwire_app.api.schemas.envelope import Envelope, Single
from opwire_app.api.schemas.results import DamagedFile, Reply, ResultTensor
from opwire_app.api.schemas.tensors import TypedTensor
from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch
from opwire_ops.core.limits import MAX_TABLE_DIM
from opwire_ops.tables.arguments import METRICS, MODES, Bags, Queries
from opwire_ops.tables.choices import Choice
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.initializers import Initializer
from opwire_ops.tables.optimizers import Optimizer
from opwire_ops.wire.tables import read_array, read_keys
from opwire_ops.wire.values import Value

_LONGEST_LIST = 16  # that is read as an optimizer's argument


def _read_by(read: Callable[[Value], Any], documented_as: Any) -> PlainValidator:
    """A field that `read` decodes."""

    def validate(value: Value, info: ValidationInfo) -> Any:
        try:
            return read(value)
        except DtypeMismatch as error:  # pydantic says where a ValueError is, but lets a TypeError pass
            raise error._at(str(info.field_name)) from None

    return PlainValidator(validate, json_schema_input_type=documented_as)


def _single(documented_as: Any, **bounds: Any) -> PlainValidator:
    """A single value that the table checks, in the words that it has for the SDK too."""
    return _read_by(Value.scalar, Annotated[documented_as, Field(json_schema_extra=bounds)])


def _models_of(base: type[Choice]) -> Any:
    """A union with a model for each alternative, such as `AdamOptimizer`, made from its class."""
    models = []
    for choice in base._alternatives():
        fields: dict[str, Any] = {"name": Literal[choice.name]}
        for field in dataclasses.fields(choice):
            kind: Any = field.type
            fields[field.name] = kind | None, Field(None, description=f"By default {field.default}.")
        summary = str(choice.__doc__).partition("\n")[0]
        models.append(create_model(choice.__name__ + base.__name__, __doc__=summary, **fields))
    return reduce(operator.or_, models)


def _choice_of(base: type[Choice], models: Any) -> PlainValidator:
    def read(value: Value) -> Choice:
        fields = value.entries().items()
        return base.from_dict({name: each.one_or_many(_LONGEST_LIST) for name, each in fields if not each.is_null})

    return _read_by(read, models)


AnyInitializer: Any = _models_of(Initializer)
AnyOptimizer: Any = _models_of(Optimizer)

_LISTED_KEYS = Annotated[
    list[Any] | int | str, Field(description="Integers of up to 64 bits, or in JSON decimal strings, in nested lists.")
]
Keys: TypeAlias = Annotated[Any, _read_by(read_keys, TypedTensor | _LISTED_KEYS)]
Numbers: TypeAlias = Annotated[Any, _read_by(read_array, TypedTensor | list[Any])]


class TableRequest(Envelope):
    """A table's definition, which never changes."""

    dim: Annotated[Any, _single(int, minimum=1, maximum=MAX_TABLE_DIM)]
    """The length of a row."""
    dtype: Annotated[Any, _single(str, enum=list(dtypes.FLOATS))] | None = None
    """By default float32."""
    init: Annotated[Any, _choice_of(Initializer, AnyInitializer)] | None = None
    """What a key reads as until it is written. By default standard normal values."""
    optimizer: Annotated[Any, _choice_of(Optimizer, AnyOptimizer)] | None = None
    """By default SGD."""
    exist_ok: Single[bool] | None = None
    """Whether a table that has this name and this definition already will do."""

    def definition(self) -> Definition:
        return Definition(**{name: getattr(self, name) for name in self.model_fields_set - {"exist_ok"}})


class NoArguments(Envelope):
    """The body of a method that takes nothing. It may be left out."""


class KeysRequest(Envelope):
    """Keys, in any shape."""

    keys: Keys


class PoolRequest(KeysRequest):
    """Bags of keys: a vector of keys with `offsets`, or a matrix with a bag in each row."""

    offsets: Numbers | None = None
    """The position at which each bag starts."""
    weights: Numbers | None = None
    """A factor for each key's row, in any mode but `max`."""
    mode: Annotated[Single[str], Field(json_schema_extra={"enum": list(MODES)})] | None = None
    """By default `sum`."""

    def checked_bytes(self) -> int:
        """The memory that `bags` takes. A matrix of no keys may still have any number of bags."""
        bags = sum(self.keys.shape[:-1]) if self.offsets is None else self.offsets.size
        return int(24 * bags + (0 if self.weights is None else 8 * self.weights.size))

    def bags(self) -> Bags:
        return Bags.of(**{name: getattr(self, name) for name in self.model_fields_set})


class SearchRequest(Envelope):
    """What to search for."""

    queries: Numbers
    """A vector as long as a row, or an array of them."""
    k: Annotated[Any, _single(int, minimum=0)] | None = None
    """The most rows to give for each query. By default 10."""
    metric: Annotated[Single[str], Field(json_schema_extra={"enum": list(METRICS)})] | None = None
    """By default `dot`. The lowest `l2` distance is best."""
    exclude: Keys | None = None
    """Keys to leave out: one list for all the queries, or one for each."""

    def checked(self) -> Queries:
        return Queries.of(**{name: getattr(self, name) for name in self.model_fields_set})


class StepRequest(KeysRequest):
    """Keys and their gradients. Those of a repeated key are summed."""

    grads: Numbers
    lr: Annotated[Any, _single(float, minimum=0)] | None = None
    """The learning rate of this step, in place of the optimizer's."""


class UpsertRequest(KeysRequest):
    """Keys and their new rows. A repeated key gets its last one."""

    rows: Numbers


class EvictRequest(Envelope):
    """Which rows to remove."""

    idle_seconds: Annotated[Any, _single(float, minimum=0)]
    """How long a row must have gone unwritten."""


class TableSummary(Reply):
    """An embedding table."""

    name: str
    dim: int
    dtype: str
    init: AnyInitializer
    optimizer: AnyOptimizer
    size: int
    """Its rows."""
    steps: int
    """The steps that its optimizer has taken."""
    bytes: int


class TableListing(Reply):
    """Every table."""

    tables: list[TableSummary | DamagedFile]


class TableSize(Reply):
    """The number of a table's rows."""

    size: int


class TableRows(Reply):
    """A row for each key, or for each bag."""

    rows: ResultTensor


class KeysFound(Reply):
    """Whether each key has a row."""

    found: ResultTensor


class BestRows(Reply):
    """The keys of the best rows for each query, best first, and their scores. In JSON the keys are decimal strings."""

    keys: ResultTensor
    scores: ResultTensor


class ExportBlock(Reply):
    """Some keys in order, and their rows. In JSON the keys are decimal strings."""

    keys: ResultTensor
    rows: ResultTensor


class TableExport(Reply):
    """Every row of a table, in the order of the keys as signed integers. The fields come in this order."""

    size: int
    dim: int
    dtype: str
    blocks: list[ExportBlock]


class RowsAdded(Reply):
    """How many of the keys had no row before."""

    added: int


class RowsRemoved(Reply):
    """How many rows were removed."""

    removed: int
