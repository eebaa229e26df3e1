"""Outputs by name, together with the inputs that were declared for them."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from opwire_ops.graph.tensors import Placeholder, Tensor

T = TypeVar("T", bound=Tensor)


class Model(dict[str, T], Generic[T]):
    """A dict of outputs by name, as the importers return it and `put_graph` takes it.

    Args:
        outputs: An op for each output's name.
        inputs: The placeholders that a caller may feed, whether or not the outputs use them.

    Attributes:
        inputs: Those placeholders, by name.
    """

    def __init__(self, outputs: Mapping[str, T], inputs: Iterable[Placeholder] = ()) -> None:
        super().__init__(outputs)
        self.inputs = {placeholder.name: placeholder for placeholder in inputs}


def declared_inputs(outputs: Mapping[str, Tensor]) -> list[Placeholder]:
    return list(outputs.inputs.values()) if isinstance(outputs, Model) else []
