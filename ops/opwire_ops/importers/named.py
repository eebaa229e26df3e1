"""Lowerings that follow from the catalogue: an op imports the types of node that its `onnx` or `tensorflow` names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from opwire_ops.graph import registry
from opwire_ops.graph.fields import Argument, Field
from opwire_ops.graph.op import Op
from opwire_ops.importers import shapes
from opwire_ops.importers.values import Value, apply_all
from opwire_ops.importers.walk import Lowering


@dataclass(frozen=True)
class OneToOne:
    """The lowering of a node that means the same as the op `kind`.

    The node's inputs are the op's first fields, in order. An attribute sets the op's argument of the same name.
    """

    kind: type[Op]

    @property
    def arguments(self) -> set[str]:
        """The names of the attributes that it reads."""
        return {name for name, field in self.kind._fields.items() if isinstance(field.role, Argument)}

    def __call__(self, *inputs: Value | None, **attributes: Any) -> list[Value]:
        arguments = {name: attributes[name] for name in self.arguments & attributes.keys()}
        if self.kind._spreads_inputs:
            return apply_all(self.kind, *inputs, **arguments)
        fields = list(self.kind._fields.values())
        return apply_all(self.kind, *(_for_field(fields[at], x) for at, x in enumerate(inputs)), **arguments)


def _for_field(field: Field, x: Value | None) -> Any:
    if x is None:
        return None
    if isinstance(field.role, Argument):
        return x.required(field.name)
    return shapes.pinned(x) if field.role.kind == "shape" else x


def lowerings(framework: Literal["onnx", "tensorflow"], written: Mapping[str, Lowering]) -> dict[str, Lowering]:
    """The lowering of each type of node that imports: the `written` one, or else that of the op that names the type.

    A user's op imports the types that no built-in op or written lowering does.
    """
    users_first = sorted(registry.all_ops(), key=registry.is_built_in)
    named: dict[str, Lowering] = {
        name: OneToOne(kind)
        for kind in users_first
        for name in (kind.onnx_names if framework == "onnx" else kind.tensorflow_names)
    }
    return named | dict(written)
