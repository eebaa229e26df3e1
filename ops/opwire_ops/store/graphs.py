"""A saved graph's file: the graph as a msgpack body of `/graph`, with a `format` field."""

import mmap
import sys
from dataclasses import dataclass
from typing import Any

import msgspec

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.core.spec import Spec
from opwire_ops.graph import registry
from opwire_ops.runtime.computation import Computation
from opwire_ops.store import FILE_FORMAT
from opwire_ops.wire.graphs import GraphDefinition
from opwire_ops.wire.linking import Node
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Allowance
from opwire_ops.wire.writing import Piece, to_msgpack


@dataclass(frozen=True, eq=False)
class SavedGraph:
    """A graph as it was written, and as ops over placeholders for its open inputs."""

    definition: GraphDefinition
    computation: Computation
    open_inputs: dict[str, Spec]

    @classmethod
    def of(cls, definition: GraphDefinition) -> "SavedGraph":
        open_inputs = {name: x for name, x in definition.inputs.items() if isinstance(x, Spec)}
        return cls(definition, definition.link(), open_inputs)

    def file_contents(self) -> list[Piece]:
        return to_msgpack("inputs", self.definition.inputs, self.definition.without_inputs() | {"format": FILE_FORMAT})


class _Stamp(msgspec.Struct):
    """The one field that every format has."""

    format: Any = None


class _Node(msgspec.Struct):
    """A node in the file. `op` is a descriptor."""

    name: str
    op: dict[str, Any]
    inputs: list[str]


class _File(msgspec.Struct):
    """The file's fields."""

    inputs: dict[str, msgspec.Raw]
    nodes: list[_Node]
    outputs: list[str]
    grad: dict[str, Any] = {}
    backend: str = "auto"
    into: list[str | None] | None = None
    defaults: dict[str, str] = {}


def read_saved_graph(contents: mmap.mmap) -> SavedGraph:
    """The graph in a mapped file. Its arrays stay in the map."""
    unlimited = Allowance(sys.maxsize, Lease(Budget(sys.maxsize)))  # the limits held when it was saved
    try:
        if (version := msgspec.msgpack.decode(contents, type=_Stamp).format) != FILE_FORMAT:
            raise InvalidArgument(f"it has format {show(version)}, and this opwire reads {FILE_FORMAT}")
        file = msgspec.msgpack.decode(contents, type=_File)
        inputs = {name: read_tensor(MsgpackValue(raw, unlimited)) for name, raw in file.inputs.items()}
        nodes = [Node(x.name, registry.find(x.op.pop("name")), x.op, x.inputs) for x in file.nodes]
        definition = GraphDefinition(inputs, nodes, file.outputs, file.grad, file.backend, file.into, file.defaults)
        return SavedGraph.of(definition)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InvalidArgument(str(error)) from None
