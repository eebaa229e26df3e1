"""ND4J's tensor ops. Build one from its class, and run it on a server with a `Client` or here with `run`."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from typing import TYPE_CHECKING

from opwire._hashing import hash_keys
from opwire_ops.autodiff.gradients import grad
from opwire_ops.catalog import *
from opwire_ops.core.errors import (
    AlreadyApplied,
    AlreadyExists,
    ConnectionFailed,
    DeadlineExceeded,
    DtypeMismatch,
    Forbidden,
    IndexOutOfRange,
    InvalidArgument,
    Malformed,
    MethodNotAllowed,
    NotFound,
    OpwireError,
    Overloaded,
    ShapeMismatch,
    StorageFull,
    TooLarge,
    Unauthorized,
    UnknownOp,
    UnsupportedMediaType,
)
from opwire_ops.core.spec import Spec
from opwire_ops.graph.builder import build
from opwire_ops.graph.model import Model
from opwire_ops.graph.op import Op
from opwire_ops.graph.registry import all_ops as _all_ops
from opwire_ops.graph.registry import is_built_in as _is_built_in
from opwire_ops.graph.tensors import Placeholder, Stored, Tensor
from opwire_ops.importers.onnx import from_onnx
from opwire_ops.importers.tensorflow import from_tensorflow
from opwire_ops.runtime.local import run
from opwire_ops.tables.initializers import Normal, Uniform, Zeros
from opwire_ops.tables.optimizers import SGD, Adagrad, Adam, RowWiseAdagrad

# These names are imported when they are first used, since httpx takes a while to load and `run` does not need it.
_ON_FIRST_USE = {"AsyncClient": "_client", "Client": "_client", "AsyncTable": "_tables", "Table": "_tables"}

if TYPE_CHECKING:
    from opwire._client import AsyncClient, Client
    from opwire._tables import AsyncTable, Table
else:

    def __getattr__(name: str) -> type:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'opwire' has no attribute {name!r}")
        return getattr(_import_module(f"opwire.{_ON_FIRST_USE[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_ON_FIRST_USE]


__version__ = _version("opwire")

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AlreadyApplied",
    "AlreadyExists",
    "AsyncClient",
    "AsyncTable",
    "Client",
    "ConnectionFailed",
    "DeadlineExceeded",
    "DtypeMismatch",
    "Forbidden",
    "IndexOutOfRange",
    "InvalidArgument",
    "Malformed",
    "MethodNotAllowed",
    "Model",
    "Normal",
    "NotFound",
    "Op",
    "OpwireError",
    "Overloaded",
    "Placeholder",
    "RowWiseAdagrad",
    "ShapeMismatch",
    "Spec",
    "StorageFull",
    "Stored",
    "Table",
    "Tensor",
    "TooLarge",
    "Unauthorized",
    "Uniform",
    "UnknownOp",
    "UnsupportedMediaType",
    "Zeros",
    "build",
    "from_onnx",
    "from_tensorflow",
    "grad",
    "hash_keys",
    "run",
]
__all__ += sorted({op.__name__ for op in _all_ops()})
# An op that a user has added to catalog/ is exported under its class's name too.
globals().update((op.__name__, op) for op in _all_ops() if not _is_built_in(op))
