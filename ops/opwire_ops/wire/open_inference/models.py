"""Ops and saved graphs as the protocol's models: tensors by name in, and tensors by name out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, suggest, within
from opwire_ops.core.limits import MAX_INPUTS
from opwire_ops.core.spec import Known, Spec
from opwire_ops.graph.fields import Field, Input
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.op import Op
from opwire_ops.runtime.computation import Computation
from opwire_ops.runtime.planning import check_backend
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.open_inference.datatypes import DATATYPES
from opwire_ops.wire.values import Value, known_fields, repeated

Parameters: TypeAlias = Mapping[str, Value]


@dataclass(frozen=True)
class OpModel:
    """An op as a model: its tensor fields are the inputs, and its arguments are the parameters."""

    platform: ClassVar[str] = "opwire_op"

    op: type[Op]

    def computation(self, inputs: Mapping[str, Array], parameters: Parameters) -> Computation:
        fields = self.op._fields
        arguments = [name for name, field in fields.items() if field.inline or not isinstance(field.role, Input)]
        with within(self.op.op_name):
            given = self._name_inputs(inputs)
            with within("parameters"):
                parameters = known_fields(parameters, (*arguments, "backend"))
            for name in filter(parameters.__contains__, arguments):
                if name in given:
                    raise repeated(name)
                with within(name):
                    given[name] = _read_argument(fields[name], parameters[name])
        return _computation_of(self.op(**given), _read_backend(parameters, "auto"))

    def _name_inputs(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        fields = [field for field in self.op._fields.values() if isinstance(field.role, Input)]
        rest = dict(inputs)
        given: dict[str, Any] = {}
        for field in fields:
            if field.role.many:
                numbered = takewhile(rest.__contains__, (f"{field.name}_{position}" for position in count()))
                given[field.name] = list(map(rest.pop, numbered))
            elif field.name in rest:
                given[field.name] = rest.pop(field.name)
        if rest:
            names = ", ".join(f"{x.name}_0, {x.name}_1 and so on" if x.role.many else x.name for x in fields)
            raise InvalidArgument(f"there is no input {show(next(iter(rest)))}; the inputs are {names}")
        return given

    @cached_property
    def _example(self) -> Op:
        fields = self.op.examples[0].fields
        return self.op(**{name: _in_float32(self.op._fields[name], value) for name, value in fields.items()})

    @property
    def graph(self) -> Graph:
        """The protocol cannot say "any dtype" or "any rank", so an op is described by its first example."""
        return Graph(list(self._example))

    def signature(self, specs: Sequence[Spec]) -> dict[str, Any]:
        """Its `inputs` and `outputs`, given the specs of the outputs of `graph`."""
        operands = self._example._sent_operands
        inputs = {x.label.replace("[", "_").rstrip("]"): Known(np.asarray(x.tensor)) for x in operands}
        outputs = {f"output_{position}": spec for position, spec in enumerate(specs)}
        return {"inputs": _describe(_of_any_size(inputs)), "outputs": _describe(_of_any_size(outputs))}


@dataclass(frozen=True)
class GraphModel:
    """A saved graph as a model: its open inputs in, and the outputs that it does not store out."""

    platform: ClassVar[str] = "opwire_graph"

    saved: Computation
    open_inputs: Mapping[str, Spec]

    def computation(self, inputs: Mapping[str, Array], parameters: Parameters) -> Computation:
        with within("parameters"):
            backend = _read_backend(known_fields(parameters, ("backend",)), self.saved.backend)
        return self.saved._replace(backend=backend).fed(inputs, self.open_inputs)

    @property
    def graph(self) -> Graph:
        return self.saved.graph

    def signature(self, specs: Sequence[Spec]) -> dict[str, Any]:
        outputs = {name: specs[position] for name, position in _returned(self.saved).items()}
        return {"inputs": _describe(self.open_inputs), "outputs": _describe(outputs)}


Model: TypeAlias = OpModel | GraphModel


def choose_outputs(computation: Computation, asked: Sequence[str]) -> dict[str, int]:
    """The name and the position of each output to send: those that are asked for, or else all."""
    returned = _returned(computation)
    for name in asked:
        if name not in returned:
            if name in (computation.names or ()):
                raise InvalidArgument(f"the output {show(name)} is not sent, because the graph's 'into' stores it")
            raise InvalidArgument(f"there is no output {show(name)} in {show(list(returned))}{suggest(name, returned)}")
    return {name: returned[name] for name in asked} or returned


def _returned(computation: Computation) -> dict[str, int]:
    """The position of each output that is not stored. The protocol has no way to refer to one that is."""
    into = computation.into
    return {name: position for position, name in enumerate(computation.names or ()) if not (into and into[position])}


def _read_backend(parameters: Parameters, default: str) -> str:
    with within("backend"):
        backend = parameters["backend"].scalar() if "backend" in parameters else default
    return check_backend(backend)


def _computation_of(op: Op, backend: str) -> Computation:
    outputs = list(op)
    return Computation(Graph(outputs), backend, [f"output_{position}" for position in range(len(outputs))])


def _read_argument(field: Field, value: Value) -> Any:
    """The protocol's parameters are single values, so a list may come as its JSON in a string."""
    if not field.role.many:
        return value.scalar()
    if value.kind == "a single value" and isinstance(text := value.scalar(), str):
        value = JsonValue.root(memoryview(text.encode()), value.allowance)
    return value.scalars(MAX_INPUTS) if value.kind == "a list" else value.scalar()


def _in_float32(field: Field, value: Any) -> Any:
    if not (isinstance(field.role, Input) and field.role.shared and "float32" in field.role.dtypes):
        return value
    return [np.array(x, np.float32) for x in value] if field.role.many else np.array(value, np.float32)


def _of_any_size(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    return {name: Spec(spec.dtype, [None] * len(spec.shape)) for name, spec in specs.items()}


def _describe(specs: Mapping[str, Spec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": DATATYPES[spec.dtype], "shape": [-1 if dim is None else dim for dim in spec.shape]}
        for name, spec in specs.items()
    ]
