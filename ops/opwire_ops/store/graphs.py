"""A saved graph's file: the graph as a msgpack body of `/graph`, with a `format` field."""

import mmap
import sys
from dataclasses import dataclass
from typing import Any

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.core.spec import Spec
from opwire_ops.store import FORMAT
from opwire_ops.wire.graphs import GraphText, read_graph_text
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.requests import Request
from opwire_ops.wire.values import Allowance
from opwire_ops.wire.writing import Piece, to_msgpack


@dataclass(frozen=True, eq=False)
class SavedGraph:
    text: GraphText
    request: Request  # over placeholders
    inputs: dict[str, Spec]  # that are open

    @classmethod
    def of(cls, text: GraphText) -> "SavedGraph":
        return cls(text, text.link(), {name: x for name, x in text.inputs.items() if isinstance(x, Spec)})

    def summary(self, name: str) -> dict[str, Any]:
        inputs = {key: {"dtype": spec.dtype, "shape": spec.shape} for key, spec in self.inputs.items()}
        return {"name": name, "inputs": inputs, "outputs": self.request.names}

    def file_contents(self) -> list[Piece]:
        return to_msgpack("inputs", self.text.inputs, self.text.without_inputs() | {"format": FORMAT})


def read_saved_graph(contents: mmap.mmap) -> SavedGraph:
    unlimited = Allowance(sys.maxsize, Lease(Budget(sys.maxsize)))  # the limits held when it was saved
    fields = MsgpackValue.root(memoryview(contents), unlimited).entries()
    if (version := fields.pop("format").scalar() if "format" in fields else None) != FORMAT:
        raise InvalidArgument(f"it has format {show(version)}, and this opwire reads {FORMAT}")
    return SavedGraph.of(read_graph_text(fields, specs=True))
